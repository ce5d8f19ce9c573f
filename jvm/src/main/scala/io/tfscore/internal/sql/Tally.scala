package io.tfscore
package internal
package sql

import org.apache.spark.{SparkContext, TaskContext}

import bridge.{Counters, Plan, Request}
import hadoop.Environment

/** Sums what one `predict` did, whatever writer or stream runs it, and counts each row once. */
private[tfscore] final class Tally(@transient private val context: SparkContext)
    extends Serializable {
  import Tally.Entry

  private val entries = context.collectionAccumulator[Entry]
  @transient private var plan: Option[Plan] = None

  def follow(planned: Plan): Unit = plan = Some(planned)

  /** Takes the counters of a partition, in its task. */
  def add(counters: Counters): Unit = {
    val task = TaskContext.get()
    val batch = task.getLocalProperty("streaming.sql.batchId")
    entries.add(Entry(batch, task.stageId(), task.partitionId(), task.taskAttemptId(), counters))
  }

  /** A writer may sample its rows in an earlier stage, and a task may run again. */
  def total: Counters = {
    def last(all: Seq[Entry])(key: Entry => Long) = {
      val most = all.map(key).max
      all.filter(key(_) == most)
    }
    val counted = for {
      batch <- entries.value.toArray(Array.empty[Entry]).toSeq.groupBy(_.batch).values
      partition <- last(batch)(_.stage.toLong).groupBy(_.partition).values
      entry <- last(partition)(_.attempt)
    } yield entry.counters
    counted.foldLeft(Counters.zero)(_ + _)
  }

  /** Fails if there were too many bad rows, or no good one. */
  def check(env: Environment): Unit =
    for (planned <- plan) Request.checkTotals(planned, total).send(env.process())
}

private object Tally {
  final case class Entry(
      batch: String,
      stage: Int,
      partition: Int,
      attempt: Long,
      counters: Counters)
}
