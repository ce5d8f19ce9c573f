package io.tfscore
package internal
package datasource

import org.apache.hadoop.fs.Path
import org.apache.hadoop.mapreduce.TaskAttemptContext
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.datasources.{OutputWriter, OutputWriterFactory}
import org.apache.spark.sql.types.StructType

import arrow.BatchWriter
import internal.io.HadoopHost

/** Writes rows to the TFRecord files that Spark names. */
private final class RecordWriters(env: Environment, plan: Plan) extends OutputWriterFactory {
  override def getFileExtension(context: TaskAttemptContext): String = plan.extension

  override def newInstance(
      file: String,
      schema: StructType,
      context: TaskAttemptContext): OutputWriter = new OutputWriter {
    private val batch = new BatchWriter(StructType(plan.inputs.map(schema(_))), plan.inputs.toArray)
    private val host = new HadoopHost(context.getConfiguration, _ => new Path(file))
    private val task = NativeTask.owning(host)(plan, env, None, None)
    private var wanted = task.rowsWanted
    // Spark closes a writer after a failure too, when there is nothing left to finish.
    private var canFinish = true

    override def path(): String = file

    override def write(row: InternalRow): Unit = {
      canFinish = false
      batch.append(row)
      if (batch.rows >= wanted || batch.bytes >= plan.batchBytes) {
        task.push(batch)
        wanted = task.rowsWanted
      }
      canFinish = true
    }

    override def close(): Unit =
      try {
        if (canFinish) {
          canFinish = false
          if (batch.rows > 0) task.push(batch)
          task.finish()
          host.finishOutputs()
        }
      } finally task.close()
  }
}
