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
  @transient private var followed: Option[Plan] = None

  def follow(planned: Plan): Unit = followed = Some(planned)

  def plan: Plan = followed.get

  def reset(): Unit = entries.reset()

  /** Takes the counters of a partition, in its task. */
  def add(counters: Counters): Unit = {
    val task = TaskContext.get()
    entries.add(((task.stageId(), task.partitionId()), task.taskAttemptId(), counters.values))
  }

  /** A writer may sample its rows in an earlier stage, and a task may run again. */
  def total: Counters = {
    val all = entries.value.toArray(Array.empty[Entry]).toSeq
    val lastStage = all.map(_._1._1).foldLeft(0)(_.max(_))
    val attempts = all.filter(_._1._1 == lastStage).groupBy(_._1).values.map(_.maxBy(_._2))
    attempts.map(entry => Counters(entry._3)).foldLeft(Counters.zero)(_ + _)
  }

  /** Fails if there were too many bad rows, or no good one. */
  def check(env: Environment): Unit = Request.checkTotals(plan, total).send(env.process())
}

private object Tally {

  /**
   * A stage and a partition, an attempt, and its counters. The driver reads this without the classes
   * of a jar that a Spark Connect session has uploaded.
   */
  type Entry = ((Int, Int), Long, Map[String, Long])
}
