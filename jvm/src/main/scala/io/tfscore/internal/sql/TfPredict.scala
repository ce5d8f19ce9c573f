package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet}
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, UnaryNode}

/**
 * Appends a model's outputs to each row of its child, and drops those that `on_error` skips.
 *
 * @param inputs the fed columns, in the plan's order
 * @param fetched the plan's outputs
 * @param consumed the positions in `inputs` of the columns that nothing above needs
 */
private[tfscore] final case class TfPredict(
    scorer: Scorer,
    inputs: Seq[Attribute],
    fetched: Seq[Attribute],
    consumed: Set[Int],
    child: LogicalPlan)
    extends UnaryNode {

  /** The child's columns that pass through. */
  def carried: Seq[Attribute] = {
    val dropped = consumed.map(inputs(_).exprId)
    child.output.filterNot(column => dropped(column.exprId))
  }

  override def output: Seq[Attribute] = carried ++ fetched

  override def producedAttributes: AttributeSet = AttributeSet(fetched)

  override lazy val deterministic: Boolean = scorer.plan.deterministic && child.deterministic

  override protected def stringArgs: Iterator[Any] = Iterator(scorer, inputs, fetched)

  override protected def withNewChildInternal(newChild: LogicalPlan): TfPredict =
    copy(child = newChild)
}
