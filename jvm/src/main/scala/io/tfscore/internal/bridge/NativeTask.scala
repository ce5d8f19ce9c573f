package io.tfscore
package internal
package bridge

import java.nio.ByteBuffer
import java.util.concurrent.atomic.AtomicReference

import org.apache.spark.TaskContext

/** One task's native pipeline. It belongs to one thread. */
private[tfscore] final class NativeTask private (handle: Long, val plan: Plan)
    extends AutoCloseable {
  private var counted = Counters.zero
  private var ownedHost: Option[AutoCloseable] = None
  private var reused = Array.emptyByteArray

  def rowsWanted: Int = Native.rowsWanted(handle)

  /** Sends a batch, in a direct buffer. The next call overwrites the reply, if there is one. */
  def push(message: ByteBuffer): Array[Byte] =
    keep(Native.push(handle, message, message.limit(), false, reused))

  /** The same, but the reply may be that to the batch before, or null; `next` gives the last. */
  def pushAhead(message: ByteBuffer): Array[Byte] =
    keep(Native.push(handle, message, message.limit(), true, reused))

  /** The next batch of the task's files, which the next call overwrites; null at their end. */
  def next(): Array[Byte] = keep(Native.next(handle, reused))

  /** Runs whatever is left, and flushes the sink. */
  def finish(): Counters = count(Native.finish(handle))

  def counters: Counters = count(Native.counters(handle))

  override def close(): Unit =
    try Native.close(handle)
    finally {
      ownedHost.foreach(_.close())
      ownedHost = None
    }

  private def keep(reply: Array[Byte]): Array[Byte] = {
    if (reply != null) reused = reply
    reply
  }

  private def count(reply: String): Counters = {
    val now = Counters.read(Reply.parse(reply, "a task's counters"))
    NativeTask.totals.accumulateAndGet(now - counted, _ + _)
    counted = now
    now
  }
}

private[tfscore] object NativeTask {
  private val totals = new AtomicReference(Counters.zero)

  /** The sum of what this process's tasks have reported. */
  def processTotals: Counters = totals.get

  /** Opens a task that closes its host when it is closed, or cannot be opened. */
  def owning(host: Host with AutoCloseable)(
      plan: Plan,
      process: => ProcessInfo,
      splits: Option[Seq[Split]]): NativeTask =
    try {
      val task = apply(plan, process, host, splits)
      task.ownedHost = Some(host)
      task
    } catch {
      case failure: Throwable =>
        host.close()
        throw failure
    }

  /** Opens a task that reads `splits`, or else is pushed its rows. */
  def apply(
      plan: Plan,
      process: ProcessInfo,
      host: Host,
      splits: Option[Seq[Split]]): NativeTask = {
    NativeLibrary.load()
    val context = Option(TaskContext.get())
    val task = Json.message(
      "plan" -> plan.json,
      "runtime" -> process.json,
      "taskId" -> context.fold("driver")(_.taskAttemptId().toString),
      "partition" -> context.fold(0)(_.partitionId()),
      "splits" -> splits.map(_.map(_.json))
    )
    new NativeTask(Native.open(task.toString, host), plan)
  }
}
