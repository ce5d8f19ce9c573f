package io.tfscore
package internal
package sql

import java.util.Locale

import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.expressions.{
  Expression,
  FunctionTableSubqueryArgumentExpression,
  NamedArgumentExpression
}
import org.apache.spark.sql.catalyst.plans.logical.{LocalRelation, LogicalPlan}
import org.apache.spark.sql.catalyst.util.{ArrayData, MapData}
import org.apache.spark.sql.types._

import bridge.{OptionValues, Usage}
import datasource.{Frames, SampledScans}

/**
 * The SQL function `tf_predict`.
 *
 * @param predict scores a frame with the model at a path
 */
private[tfscore] final class TableFunction(predict: (DataFrame, String, OptionValues) => DataFrame)
    extends (Seq[Expression] => LogicalPlan) {
  import TableFunction.{Example, Syntax}

  override def apply(arguments: Seq[Expression]): LogicalPlan = QueryMistake.in("tf_predict") {
    val named = arguments.collect { case NamedArgumentExpression(name, value) =>
      name.toLowerCase(Locale.ROOT) -> value
    }
    for (name <- named.map(_._1).diff(named.map(_._1).distinct)) {
      throw Usage(s"It was given '$name' twice.")
    }
    val (paths, settings) = named.partition(_._1 == "path")
    arguments.filterNot(_.isInstanceOf[NamedArgumentExpression]) ++ paths.map(_._2) match {
      case Seq(table: FunctionTableSubqueryArgumentExpression, path) if isText(path) =>
        if (table.children.nonEmpty || Shims.isRepartitioned(table)) {
          throw Usage(
            "It takes a plain TABLE(...), with no PARTITION BY, no ORDER BY and no " +
              "column of an outer query. Put those inside it.")
        }
        val options = settings.map { case (name, value) => name -> read(name, value) }
        score(table.plan, path.eval().toString, OptionValues.of(options: _*))
      case _ => throw Usage(s"It takes a table, a model's path, then options: $Example")
    }
  }

  private def score(table: LogicalPlan, path: String, options: OptionValues): LogicalPlan = {
    // The table may name the query's CTEs, so it cannot be analysed alone: a stand-in is scored.
    val standIn = Frames.of(SparkSession.active, LocalRelation(table.output))
    def graft(plan: LogicalPlan): LogicalPlan = plan match {
      case node: TfPredict => node.copy(child = SampledScans.checkedFor(node.scorer.plan, table))
      case _ if plan.children.isEmpty => table
      case _ => plan.withNewChildren(plan.children.map(graft))
    }
    val checked = options.checkedFor("tf_predict")
    try graft(predict(standIn, path, checked).queryExecution.analyzed)
    catch {
      case Usage(e) => throw Usage(s"${e.getMessage}\n$Syntax")
    }
  }

  private def isText(value: Expression): Boolean =
    value.foldable && value.dataType.isInstanceOf[StringType] && value.eval() != null

  private def read(name: String, argument: Expression): Any = {
    def refuse() = Usage(
      s"The option '$name' must be a constant string, integer, boolean, array or " +
        s"map, as in $Example")
    def plain(value: Any, dataType: DataType): Any = (value, dataType) match {
      case (null, _) => None
      case (_, _: StringType) => value.toString
      case (_, BooleanType) => value
      case (number: Number, ByteType | ShortType | IntegerType | LongType) => number.longValue
      case (array: ArrayData, ArrayType(element, _)) => all(array, element)
      case (map: MapData, MapType(keyType, valueType, _)) =>
        all(map.keyArray(), keyType).zip(all(map.valueArray(), valueType))
      case _ => throw refuse()
    }
    def all(array: ArrayData, element: DataType): Seq[Any] =
      array.toObjectArray(element).toVector.map(plain(_, element))
    if (!argument.foldable) throw refuse()
    plain(argument.eval(), argument.dataType)
  }
}

private[tfscore] object TableFunction {
  private val Example =
    "tf_predict(TABLE(events), '/models/m', feed => map('x', 'pixels'), fetch => map('p', 'y'))"

  private val Syntax =
    "In SQL, write a feed a=b as feed => map('a', 'b'), a fetch as fetch => map('a', 'b'), and " +
      "any other option as on_error => 'keep'."

  val Description: String =
    s"$Example - Appends a model's outputs to each row of a table. The named arguments are " +
      "constants: feed and fetch (maps), tags and op_libraries (arrays), and the other options " +
      "of load and predict."
}
