package io.tfscore
package internal
package files

import scala.collection.mutable

import org.apache.spark.scheduler._

/**
 * How far a job is.
 *
 * @param rows the rows read in this run
 * @param fraction the share of this run's work that is done
 * @param parts the finished parts, those of earlier runs included
 */
private[tfscore] final case class Progress(rows: Long, fraction: Double, parts: Int, allParts: Int)

/** Follows the tasks that compute one RDD. */
private[files] final class Watcher(rddId: Int, gauges: Gauges) extends SparkListener {
  private val stages = mutable.Set.empty[Int]
  private val partOfRunningTask = mutable.Map.empty[Long, Int]
  private val readByPart = mutable.Map.empty[Int, (Long, Long)]
  private var job: Option[Int] = None
  private var ended = false

  /** The rows and bytes that the furthest attempt at a part has read. */
  def read(part: Int): (Long, Long) = synchronized(readByPart.getOrElse(part, (0L, 0L)))

  /** Waits for killed tasks to end, since they could bring a deleted folder back. */
  def awaitQuiet(millis: Long): Unit = synchronized {
    val deadline = System.currentTimeMillis + millis
    def left = deadline - System.currentTimeMillis
    while ((!ended || partOfRunningTask.nonEmpty) && left > 0) wait(left.max(1))
  }

  override def onJobStart(event: SparkListenerJobStart): Unit = synchronized {
    val ours = event.stageInfos.filter(_.rddInfos.exists(_.id == rddId))
    if (ours.nonEmpty) job = Some(event.jobId)
    stages ++= ours.map(_.stageId)
  }

  override def onJobEnd(event: SparkListenerJobEnd): Unit = synchronized {
    if (job.contains(event.jobId)) ended = true
    notifyAll()
  }

  override def onTaskStart(event: SparkListenerTaskStart): Unit = synchronized {
    if (stages(event.stageId)) partOfRunningTask(event.taskInfo.taskId) = event.taskInfo.partitionId
  }

  override def onTaskEnd(event: SparkListenerTaskEnd): Unit = synchronized {
    partOfRunningTask -= event.taskInfo.taskId
    notifyAll()
  }

  override def onExecutorMetricsUpdate(event: SparkListenerExecutorMetricsUpdate): Unit =
    synchronized {
      for ((task, _, _, updates) <- event.accumUpdates; part <- partOfRunningTask.get(task)) {
        def value(id: Long): Long =
          updates.find(_.id == id).flatMap(_.update).collect { case n: Long => n }.getOrElse(0L)
        val (rows, bytes) = read(part)
        readByPart(part) =
          (rows.max(value(gauges.rowsRead.id)), bytes.max(value(gauges.bytesRead.id)))
      }
    }
}
