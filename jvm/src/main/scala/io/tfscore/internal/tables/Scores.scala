package io.tfscore
package internal
package tables

import java.util.UUID
import java.util.concurrent.{Executors, TimeUnit}

import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.storage.StorageLevel

import bridge.Counters
import files.{Progress, Watch}
import hadoop.Environment
import sql.Tally

/** Counts a job's rows, and lets no table take rows that would fail the job afterwards. */
private[tables] final class Scores(spark: SparkSession, env: Environment, watch: Watch) {
  import Scores._

  private val context = spark.sparkContext
  val tally = new Tally(context)
  @volatile private var written = Counters.zero
  @volatile private var heldRowsPassed = false

  def total: Counters = written

  /**
   * Fails if the rows that were last scored fail the job. Held rows are checked only once, since
   * the tally of a write that computes some of them again has only those.
   */
  def check(): Unit = if (!heldRowsPassed) tally.check(env)

  /**
   * Only a whole run shows that there are too many bad rows, or no good one. So unless the first
   * rows rule that out, or the writer checks before it commits, all are scored and held on the
   * executors' disks before `write` runs.
   */
  def checked(rows: DataFrame, writer: Writer, mustHold: Boolean)(write: => Unit): Unit = {
    val holds =
      mustHold || !writer.checksFirst && (tally.plan.onError != "fail" || startsWithNulls(rows))
    tally.reset()
    heldRowsPassed = false
    try {
      if (holds) {
        showingProgress(rows.persist(StorageLevel.DISK_ONLY).count())
        check()
        heldRowsPassed = true
      }
      val held = tally.total
      watch.stopIfCancelled()
      showingProgress(write)
      if (!holds && !writer.checksFirst) check()
      written += (if (holds) held else tally.total)
    } finally if (holds) rows.unpersist(): Unit
  }

  private def startsWithNulls(rows: DataFrame): Boolean = {
    tally.reset()
    rows.take(FirstRows).nonEmpty && tally.total.nullRows >= tally.total.inputRows
  }

  private def showingProgress(action: => Any): Unit = {
    val (tag, tracker) = (s"tfscore-${UUID.randomUUID}", context.statusTracker)
    val tick: Runnable = () => {
      val stages = tracker.getJobIdsForTag(tag).toSeq.flatMap(tracker.getJobInfo)
        .flatMap(_.stageIds.toSeq).flatMap(tracker.getStageInfo).filter(_.numActiveTasks > 0)
      for (stage <- stages.sortBy(_.numTasks).lastOption) {
        val (done, all) = (stage.numCompletedTasks.min(stage.numTasks), stage.numTasks)
        watch.show(Progress(
          written.inputRows + tally.total.inputRows,
          done.toDouble / all,
          done,
          all))
      }
    }
    val clock = Executors.newSingleThreadScheduledExecutor()
    clock.scheduleWithFixedDelay(tick, TickMillis, TickMillis, TimeUnit.MILLISECONDS)
    context.addJobTag(tag)
    try action: Unit
    finally {
      context.removeJobTag(tag)
      clock.shutdown()
    }
  }
}

private object Scores {
  private val FirstRows = 8
  private val TickMillis = 250L
}
