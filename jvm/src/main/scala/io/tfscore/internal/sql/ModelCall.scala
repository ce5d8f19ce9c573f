package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{
  Attribute,
  CreateNamedStruct,
  Expression,
  Literal,
  NamedArgumentExpression
}
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenFallback
import org.apache.spark.sql.types.{DataType, StructField, StructType}

/**
 * A model as an expression. [[ExtractCalls]] turns it into a [[TfPredict]]; where it cannot, the
 * expression scores a row at a time.
 *
 * @param children the fed arguments, in the plan's order. Spark does not evaluate a named
 *                 argument, which keeps it from scoring a local table on the driver.
 * @param isBatched whether the plan node fits this Spark
 */
private[tfscore] final case class ModelCall(
    scorer: Scorer,
    children: Seq[Expression],
    isBatched: Boolean)(override val prettyName: String)
    extends Expression
    with CodegenFallback {

  @transient private lazy val rowScorer = new RowScorer(scorer, arguments.map(_.dataType))

  def arguments: Seq[Expression] = children.flatMap(_.children)

  /** The same value, from the columns of a [[TfPredict]]. */
  def valueOf(fetched: Seq[Attribute]): Expression =
    if (!isStruct) fetched.head
    else CreateNamedStruct(fetched.flatMap(column => Seq(Literal(column.name), column)))

  override def dataType: DataType =
    if (!isStruct) scorer.plan.outputs.head.dataType
    else StructType(scorer.plan.outputs.map(field => StructField(field.name, field.dataType)))

  override def nullable: Boolean = !isStruct

  override lazy val deterministic: Boolean =
    scorer.plan.deterministic && children.forall(_.deterministic)

  override def eval(input: InternalRow): Any = {
    val scored = rowScorer(InternalRow.fromSeq(arguments.map(_.eval(input))))
    if (isStruct) scored else scored.get(0, dataType)
  }

  override def sql: String = shown(_.sql)

  override def toString: String = shown(_.toString)

  override protected def otherCopyArgs: Seq[AnyRef] = Seq(prettyName)

  override protected def withNewChildrenInternal(changed: IndexedSeq[Expression]): ModelCall =
    copy(children = changed)(prettyName)

  private def isStruct: Boolean = scorer.plan.outputs.size > 1

  private def shown(text: Expression => String): String = children
    .collect { case NamedArgumentExpression(name, value) => s"$name => ${text(value)}" }
    .mkString(s"$prettyName(", ", ", ")")
}
