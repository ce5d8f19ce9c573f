package io.tfscore
package internal
package datasource

import org.apache.hadoop.fs.Path
import org.apache.hadoop.mapreduce.TaskAttemptContext
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.datasources.{OutputWriter, OutputWriterFactory}
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.vectorized.ColumnarBatch

import arrow.BatchWriter
import bridge.{NativeTask, Plan}
import hadoop.{Environment, HadoopHost}

/** Writes rows to the TFRecord files that Spark names. */
private final class RecordWriters(env: Environment, plan: Plan) extends OutputWriterFactory {
  override def getFileExtension(context: TaskAttemptContext): String = plan.extension

  override def newInstance(
      file: String,
      schema: StructType,
      context: TaskAttemptContext): OutputWriter =
    new RecordWriter(env, plan, file, schema, context)
}

private final class RecordWriter(
    env: Environment,
    plan: Plan,
    file: String,
    schema: StructType,
    context: TaskAttemptContext)
    extends OutputWriter {

  private[this] val batch =
    new BatchWriter(StructType(plan.inputs.map(schema(_))), plan.inputs.toArray)
  private[this] val host = new HadoopHost(context.getConfiguration, _ => new Path(file))
  private[this] val task = NativeTask.owning(host)(plan, env.process(), None)
  private[this] var wanted = task.rowsWanted
  // Spark closes a writer after a failure too, when there is nothing left to finish.
  private[this] var canFinish = true
  // Consecutive rows of a scan's batch that were given, and are not yet copied.
  private[this] var scanned: ColumnarBatch = _
  private[this] var runStart, runRows = 0

  override def path(): String = file

  override def write(row: InternalRow): Unit = {
    canFinish = false
    row match {
      case row: BatchRow => extendRun(row)
      case _ =>
        copyRun()
        batch.append(row)
        pushIfFull()
    }
    canFinish = true
  }

  override def close(): Unit =
    try {
      if (canFinish) {
        canFinish = false
        copyRun()
        if (batch.rows > 0) task.push(batch.finish())
        task.finish()
        host.finishOutputs()
      }
    } finally task.close()

  private def extendRun(row: BatchRow): Unit = {
    if ((row.batch ne scanned) || row.index != runStart + runRows) {
      copyRun()
      scanned = row.batch
      runStart = row.index
    }
    runRows += 1
    if (row.isLast || runRows >= BatchWriter.StepRows.min(wanted - batch.rows)) {
      copyRun()
      pushIfFull()
    }
  }

  private def copyRun(): Unit = if (runRows > 0) {
    batch.append(scanned, runStart, runRows)
    runStart += runRows
    runRows = 0
  }

  private def pushIfFull(): Unit = if (batch.rows >= wanted || batch.bytes >= plan.batchBytes) {
    task.push(batch.finish())
    wanted = task.rowsWanted
  }
}
