package io.tfscore
package internal

import java.nio.ByteBuffer
import java.util.concurrent.atomic.AtomicReference

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.TaskContext
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.types.StructType

import arrow.BatchWriter

/** One task's native pipeline. It belongs to one thread. */
private[tfscore] final class NativeTask private (handle: Long, plan: Plan) extends AutoCloseable {
  private var counted = Counters.zero
  private var ownedHost: Option[AutoCloseable] = None

  def rowsWanted: Int = Native.rowsWanted(handle)

  /** Sends and empties the batch. The reply, if any, is valid until the next call. */
  def push(batch: BatchWriter): ByteBuffer = {
    val message = batch.finish()
    Native.push(handle, message, message.limit())
  }

  /** Sends every row to the task's sink. The rows hold exactly the plan's inputs. */
  def pushAll(rows: Iterator[InternalRow], schema: StructType): Unit = {
    val batch = new BatchWriter(schema)
    while (rows.hasNext) {
      val wanted = rowsWanted
      do batch.append(
        rows.next()) while (batch.rows < wanted && batch.bytes < plan.batchBytes && rows.hasNext)
      push(batch)
    }
  }

  /** The next batch of the task's files, valid until the next call; null at their end. */
  def next(): ByteBuffer = Native.next(handle)

  /** Runs whatever is left, and flushes the sink. */
  def finish(): Counters = count(Native.finish(handle))

  def counters: Counters = count(Native.counters(handle))

  override def close(): Unit =
    try Native.close(handle)
    finally {
      ownedHost.foreach(_.close())
      ownedHost = None
    }

  private def count(reply: String): Counters = {
    val now = Counters.fromJson(Json.parse(reply))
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
      env: Environment,
      model: Option[PinnedModel],
      splits: Option[JsonNode]): NativeTask =
    try {
      val task = apply(plan, env, model, host, splits)
      task.ownedHost = Some(host)
      task
    } catch {
      case failure: Throwable =>
        host.close()
        throw failure
    }

  /** Opens a task that reads `splits` (a JSON array), or else is pushed its rows. */
  def apply(
      plan: Plan,
      env: Environment,
      model: Option[PinnedModel],
      host: Host,
      splits: Option[JsonNode]): NativeTask = {
    NativeLibrary.load()
    val context = Option(TaskContext.get())
    val task = Json.obj(
      "plan" -> plan.json,
      "runtime" -> env.runtime(model),
      "taskId" -> context.fold("driver")(_.taskAttemptId().toString),
      "partition" -> context.fold(0)(_.partitionId()),
      "splits" -> splits
    )
    new NativeTask(Native.open(task.toString, host), plan)
  }
}
