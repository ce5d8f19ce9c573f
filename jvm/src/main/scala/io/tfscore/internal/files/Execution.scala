package io.tfscore
package internal
package files

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.{DataFrame, Row}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.{CommandExecutionMode, SparkPlan, SQLExecution}
import org.apache.spark.sql.execution.metric.SQLMetrics
import org.slf4j.LoggerFactory

/** Runs a job as a SQL execution, which Spark's UI, listeners and observations follow. */
private[files] object Execution {

  /** Takes the rows of the input, which a job that reads files by itself never asks for. */
  type Job = (() => RDD[InternalRow]) => JobResult

  /** @param name what a `QueryExecutionListener` is told has run */
  def apply(name: String, output: String, model: String, input: => DataFrame)(
      job: Job): JobResult = {
    var (hasBegun, result) = (false, Option.empty[JobResult])
    try {
      val query = input.queryExecution
      val command = TfScoreWrite(output, model, query.analyzed) { rows =>
        hasBegun = true
        result = Some(job(rows))
        result.get
      }
      val execution =
        query.sparkSession.sessionState.executePlan(command, CommandExecutionMode.SKIP)
      SQLExecution.withNewExecutionId(execution, Some(name))(
        execution.executedPlan.executeCollect())
      result.get.copy(observed = execution.observedMetrics)
    } catch {
      case e: LinkageError if !hasBegun || result.nonEmpty =>
        LoggerFactory.getLogger("io.tfscore").warn(
          s"tfscore's command does not fit this build of Spark ($e), so observations and query " +
            "listeners may not see this job.")
        result.getOrElse(job(() => input.queryExecution.toRdd))
    }
  }
}

/** Scores `query` into part files. */
private[files] final case class TfScoreWrite(folder: String, model: String, query: LogicalPlan)(
    @transient private val job: Execution.Job)
    extends WritingCommand {

  override def outputColumnNames: Seq[String] = query.output.map(_.name)

  override protected def write(child: SparkPlan): Seq[Row] = {
    val result = job(() => child.execute())
    val figures = Map(
      "numOutputRows" -> result.thisRun.rows,
      "numFiles" -> (result.files.size - result.resumedParts).toLong)
    for ((name, value) <- figures) metrics.get(name).foreach(_.set(value))
    val context = child.session.sparkContext
    val id = context.getLocalProperty(SQLExecution.EXECUTION_ID_KEY)
    SQLMetrics.postDriverMetricUpdates(context, id, metrics.values.toSeq)
    Nil
  }

  override protected def otherCopyArgs: Seq[AnyRef] = Seq(job)

  override protected def withNewChildInternal(newChild: LogicalPlan): TfScoreWrite =
    copy(query = newChild)(job)
}
