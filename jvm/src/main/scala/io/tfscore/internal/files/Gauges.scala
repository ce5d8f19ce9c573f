package io.tfscore
package internal
package files

import org.apache.spark.SparkContext
import org.apache.spark.util.LongAccumulator

import bridge.Counters

/** A job's figures in Spark's UI. Reports are summed from the tasks' results instead. */
private[files] final class Gauges(@transient private val context: SparkContext)
    extends Serializable {

  // Heartbeats carry these two to the driver while a task runs.
  val rowsRead: LongAccumulator = named("rows read")
  val bytesRead: LongAccumulator = named("bytes read")

  private val counts = Seq(
    "rows" -> named("rows written"),
    "nullRows" -> named("null rows"),
    "failedRows" -> named("failed rows"),
    "truncatedRows" -> named("rows with truncated text"),
    "tensorflowRows" -> named("rows scored by TensorFlow"),
    "onnxruntimeRows" -> named("rows scored by ONNX Runtime"),
    "servedRows" -> named("rows scored by TensorFlow Serving"),
    "gpuRows" -> named("rows scored on a GPU"),
    "batches" -> named("batches")
  )

  private val times = Seq("read", "decode", "model", "encode", "write").map { stage =>
    s"${stage}Nanos" -> named(s"$stage time (ms)")
  }

  /** Takes a task's totals so far, and returns by how much they grew. */
  def advanceTo(rows: Long, bytes: Long): (Long, Long) = {
    val growth = (rows - rowsRead.sum, bytes - bytesRead.sum)
    rowsRead.add(growth._1)
    bytesRead.add(growth._2)
    growth
  }

  def finish(counters: Counters): Unit = {
    for ((name, gauge) <- counts) gauge.add(counters(name))
    for ((name, gauge) <- times) gauge.add(counters(name) / 1000000)
  }

  private def named(name: String): LongAccumulator = context.longAccumulator(s"tfscore $name")
}
