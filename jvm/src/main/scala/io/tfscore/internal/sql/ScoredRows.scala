package io.tfscore
package internal
package sql

import scala.annotation.tailrec

import org.apache.spark.TaskContext
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{JoinedRow, UnsafeProjection}
import org.slf4j.LoggerFactory

import arrow.BatchReader
import bridge.{Counters, NativeTask}

/**
 * One partition, scored a batch at a time as it is read: the carried columns of each row, then
 * the fetched ones. Only the fed columns cross to the native library. A served model's results
 * lag by a batch, whose calls are in flight meanwhile.
 *
 * @param report is given the counters so far, about once a second and at the end
 */
private final class ScoredRows private (
    scorer: Scorer,
    rows: Incoming,
    report: Counters => Unit)
    extends Iterator[InternalRow] {

  private[this] val fed = rows.fed
  private[this] val waiting = rows.waiting
  private[this] val fetched = new BatchReader(scorer.plan.outputs)
  private[this] val origins = new RowOrigins
  private[this] val joined = new JoinedRow
  private[this] val toUnsafe =
    UnsafeProjection.create((rows.carriedSchema ++ scorer.plan.outputs).map(_.dataType).toArray)

  // Opened at the first row, so that an empty partition loads no model.
  private[this] var task: NativeTask = _
  private[this] var isClosed = false
  private[this] var scored = 0
  private[this] var position = 0
  private[this] var fillNanos = 0L
  private[this] var reportedAt = System.nanoTime()

  // Listeners run last first. This one must follow those of any thread that reads these rows.
  TaskContext.get().addTaskCompletionListener[Unit](_ => close())

  override def hasNext: Boolean = position < scored || scoreBatch()

  override def next(): InternalRow = {
    if (!hasNext) throw new NoSuchElementException("The partition has no more rows.")
    origins.show()
    position += 1
    toUnsafe(joined(waiting.take(), fetched.row(position - 1)))
  }

  @tailrec
  private def scoreBatch(): Boolean = {
    if (!isClosed) origins.resumeScan()
    if (isClosed || !rows.hasNext) {
      val hasMore = !isClosed && task != null && take(task.next())
      if (!hasMore) close()
      hasMore
    } else {
      if (task == null) task = scorer.open()
      val started = System.nanoTime()
      fill(task.rowsWanted, scorer.plan.batchBytes)
      fillNanos += System.nanoTime() - started
      val hasResults = take(task.pushAhead(fed.finish()))
      if (started - reportedAt > 1000000000L) reportNow()
      hasResults || scoreBatch()
    }
  }

  private def take(reply: Array[Byte]): Boolean = reply != null && {
    scored = fetched.load(reply)
    position = 0
    true
  }

  private def fill(wantedRows: Int, mostBytes: Long): Unit = {
    waiting.startBatch()
    do {
      val first = fed.rows
      rows.take(wantedRows - first, mostBytes)
      origins.add(first)
    } while (fed.rows < wantedRows && fed.bytes + waiting.bytes < mostBytes && rows.hasNext)
    origins.pauseScan(fed.rows)
  }

  private def reportNow(): Unit = {
    val counters = task.counters + Counters(Map("readNanos" -> fillNanos))
    report(counters)
    if (isClosed) {
      scorer.tally.foreach(_.add(counters))
      // A DataFrame has no report, and a cached model says nothing more after its first job.
      for (note <- counters.precisionNote) ScoredRows.log.info(s"$scorer: $note")
    }
    reportedAt = System.nanoTime()
  }

  private def close(): Unit = if (!isClosed) {
    isClosed = true
    if (task != null) {
      // A task that has failed may have no counters, and its own error is the one to show.
      try reportNow()
      catch { case _: TfScoreException => () }
      finally task.close()
    }
  }
}

private object ScoredRows {
  private val log = LoggerFactory.getLogger("io.tfscore")

  /** Skipped rows end here. As a filter, Spark could merge this with conditions that they fail. */
  def apply(scorer: Scorer, rows: Incoming, report: Counters => Unit): Iterator[InternalRow] = {
    val scored = new ScoredRows(scorer, rows, report)
    if (scorer.plan.skipsBadRows) scored.filter(row => row.isNullAt(row.numFields - 1)) else scored
  }
}
