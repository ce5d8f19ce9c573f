package io.tfscore
package internal
package files

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.spark.TaskContext
import org.apache.spark.internal.io.FileCommitProtocol.TaskCommitMessage

import bridge.Counters

/** A part that an attempt wrote whole. */
private[files] final case class Part(
    index: Int,
    name: String,
    bytes: Long,
    counters: Counters,
    commit: Option[TaskCommitMessage] = None,
    attemptFolder: Option[String] = None)

/** How a job's parts reach its output exactly once: the driver's half. */
private[files] trait Output {

  /** The parts that an earlier run finished. */
  def finished: Seq[Part] = Nil

  /** Prepares the folder, and returns the tasks' half. */
  def begin(): Attempts

  /** Takes the one attempt of a part that Spark reported as its result. */
  def accept(part: Part): Unit

  /** Publishes every part, then `_SUCCESS`. */
  def commit(parts: Seq[Part]): Unit

  /** Undoes what must not outlive a failed job; no task is running any more. */
  def abort(accepted: Seq[Part]): Unit

  /** Tells the user what `abort` leaves, if a task fails after so many parts were accepted. */
  def leftByFailure(accepted: Int): String
}

/** Gives each attempt of a task a place of its own. */
private[files] trait Attempts extends Serializable {
  def start(task: TaskContext, conf: Configuration): Attempt
}

private[files] trait Attempt {
  def partFile: Path

  /** Asked for only if the task skips a row. */
  def errorsFile: Path

  /** Offers the closed files to the driver. */
  def commit(part: Part): Part

  def abort(): Unit
}

private[files] object Attempt {

  /** The name in `_errors/` of a part's list of skipped rows. */
  def errorsName(partName: String): String = s"$partName.errors.json"
}
