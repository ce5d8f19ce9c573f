package io.tfscore
package internal
package sql

import org.apache.spark.TaskContext
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection
import org.apache.spark.sql.types.{DataType, StructField, StructType}

import arrow.{BatchReader, BatchWriter}
import bridge.NativeTask

/** Scores one row a call, for a [[ModelCall]] that stays an expression. */
private final class RowScorer(scorer: Scorer, types: Seq[DataType]) {
  private[this] val fed =
    new BatchWriter(StructType(types.map(StructField("", _))), types.indices.toArray)
  private[this] val fetched = new BatchReader(scorer.plan.outputs)
  private[this] val toUnsafe = UnsafeProjection.create(scorer.plan.outputs)
  private[this] var task: Option[NativeTask] = None

  def apply(arguments: InternalRow): InternalRow = synchronized {
    val context = Option(TaskContext.get())
    val running = task.getOrElse {
      val opened = scorer.open()
      task = Some(opened)
      context.foreach(_.addTaskCompletionListener[Unit](_ => close()))
      opened
    }
    try {
      fed.append(arguments)
      fetched.load(running.push(fed.finish()))
      toUnsafe(fetched.row(0)).copy()
      // The driver evaluates filters on partition columns, and no task's end would close this.
    } finally if (context.isEmpty) close()
  }

  private def close(): Unit = synchronized {
    task.foreach(_.close())
    task = None
  }
}
