package io.tfscore
package internal

import java.io.{ByteArrayOutputStream, PrintStream}
import java.util.UUID
import java.util.concurrent.{ExecutionException, FutureTask}

import org.apache.spark.SparkContext

import files.{ProgressLine, Watch}

/**
 * A job on a thread of its own, which leaves Python free to show its progress and to take Ctrl-C.
 * The thread inherits the caller's job group, scheduler pool and active session.
 *
 * @param redraws whether Python's standard error can show a bar
 */
final class BackgroundJob private[internal] (
    context: SparkContext,
    redraws: Boolean,
    job: Watch => Report) {
  import BackgroundJob.TickMillis

  private val tag = s"tfscore-${UUID.randomUUID}"
  private val printed = new ByteArrayOutputStream()
  @volatile private var wasCancelled = false

  private val line = new ProgressLine(new PrintStream(printed, true), redraws) {
    override def isCancelled: Boolean = wasCancelled
  }
  private val task = new FutureTask[Report](() => {
    context.addJobTag(tag)
    try job(line)
    finally line.close()
  })
  private val thread = new Thread(task, tag)
  thread.setDaemon(true)
  thread.start()

  /** Waits a moment, and says whether the job has ended. */
  def awaitBriefly(): Boolean = {
    thread.join(TickMillis)
    !thread.isAlive
  }

  /** The progress to print since the last call. */
  def takeProgress(): String = printed.synchronized {
    try printed.toString("UTF-8")
    finally printed.reset()
  }

  /** As JSON; or it throws the job's failure. */
  def report(): String =
    try task.get().json.toString
    catch { case e: ExecutionException => throw e.getCause }

  /** Returns once the job has cleaned up. An interrupt could cut a commit in half, so it sends none. */
  def cancel(): Unit = {
    wasCancelled = true
    do context.cancelJobsWithTag(tag) while (!awaitBriefly())
  }
}

private object BackgroundJob {
  private val TickMillis = 100L
}
