package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.{ColumnarRule, ColumnarToRowExec, SparkPlan}
import org.apache.spark.sql.types.ArrayType

import arrow.RowCursor

/** Lets a [[TfPredictExec]] over a columnar scan take its arrays of numbers in bulk. */
private[tfscore] object ReadBatches extends ColumnarRule {
  override val postColumnarTransitions: Rule[SparkPlan] = new Rule[SparkPlan] {
    override def apply(plan: SparkPlan): SparkPlan = plan.transformUp {
      case node @ TfPredictExec(_, _, _, _, rows: ColumnarToRowExec, _) if gains(node) =>
        node.copy(child = rows.child, readsBatches = true)
    }
  }

  private def gains(node: TfPredictExec): Boolean =
    node.child.output.forall(column => RowCursor.isPlain(column.dataType)) &&
      node.inputs.map(_.dataType).exists {
        case ArrayType(element, _) => RowCursor.isNumber(element)
        case _ => false
      }
}
