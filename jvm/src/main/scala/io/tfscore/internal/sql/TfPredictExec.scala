package io.tfscore
package internal
package sql

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet, SortOrder}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy, UnaryExecNode}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.tfscoreinternal.Unrepeatable

import bridge.Counters

/**
 * Runs [[TfPredict]], keeping the partitions of its child and the order of their rows.
 *
 * @param readsBatches whether the child gives columnar batches; see [[ReadBatches]]
 */
private[tfscore] final case class TfPredictExec(
    scorer: Scorer,
    inputs: Seq[Attribute],
    carried: Seq[Attribute],
    fetched: Seq[Attribute],
    child: SparkPlan,
    readsBatches: Boolean = false)
    extends UnaryExecNode {

  override def output: Seq[Attribute] = carried ++ fetched

  override def producedAttributes: AttributeSet = AttributeSet(fetched)

  override def outputPartitioning: Partitioning = child.outputPartitioning

  override def outputOrdering: Seq[SortOrder] =
    child.outputOrdering.takeWhile(_.references.subsetOf(outputSet))

  /** Keyed by the names of the counters. */
  override lazy val metrics: Map[String, SQLMetric] = {
    val counts = Map(
      "inputRows" -> "number of input rows",
      "rows" -> "number of output rows",
      "nullRows" -> "number of null rows",
      "failedRows" -> "number of failed rows",
      "truncatedRows" -> "number of rows with truncated text",
      "tensorflowRows" -> "number of rows scored by TensorFlow",
      "onnxruntimeRows" -> "number of rows scored by ONNX Runtime",
      "servedRows" -> "number of rows scored by TensorFlow Serving",
      "gpuRows" -> "number of rows scored on a GPU",
      "batches" -> "number of batches"
    )
    val steps = Seq("read", "decode", "model", "encode")
    counts.map { case (key, label) => key -> SQLMetrics.createMetric(sparkContext, label) } ++
      steps.map(s => s"${s}Nanos" -> SQLMetrics.createNanoTimingMetric(sparkContext, s"$s time"))
  }

  override protected def doExecute(): RDD[InternalRow] = {
    def ordinals(columns: Seq[Attribute]) =
      columns.map(column => child.output.indexWhere(_.exprId == column.exprId)).toVector
    // Copied out, so that tasks do not carry the whole plan.
    val (job, meters, rowType) = (scorer, metrics, child.schema)
    val (fed, kept) = (ordinals(inputs), ordinals(carried))
    val score: Incoming => Iterator[InternalRow] = { rows =>
      var reported = Counters.zero
      val report = (counters: Counters) => {
        for ((name, meter) <- meters) meter.add(counters(name) - reported(name))
        reported = counters
      }
      ScoredRows(job, rows, report)
    }
    val scored =
      if (!readsBatches)
        child.execute().mapPartitions(rows => score(new IncomingRows(rows, rowType, fed, kept)))
      else child.executeColumnar().mapPartitions(batches =>
        score(new IncomingBatches(batches, rowType, fed, kept)))
    scored.setName(Results.RddName)
    if (scorer.isUnrepeatable) new Unrepeatable(scored) else scored
  }

  override protected def stringArgs: Iterator[Any] = Iterator(scorer, inputs, output)

  override protected def withNewChildInternal(newChild: SparkPlan): TfPredictExec =
    copy(child = newChild)
}

private[tfscore] object TfPredictStrategy extends SparkStrategy {
  override def apply(plan: LogicalPlan): Seq[SparkPlan] = plan match {
    case node: TfPredict =>
      Seq(TfPredictExec(
        node.scorer,
        node.inputs,
        node.carried,
        node.fetched,
        planLater(node.child)))
    case Rerun(rows) => Seq(RerunExec(planLater(rows)))
    case _ => Nil
  }
}
