package io.tfscore
package internal
package hadoop

import java.io.IOException
import java.nio.ByteBuffer
import java.security.PrivilegedExceptionAction
import java.util.concurrent._
import java.util.concurrent.atomic.AtomicInteger

import scala.collection.mutable

import org.apache.hadoop.security.UserGroupInformation
import org.slf4j.LoggerFactory

import bridge.ProcessWide

/**
 * Reads announced ranges in the background, holding at most `budget` bytes.
 *
 * A range is one sequential stream, and several ranges are read at once, which is what hides the
 * latency of many small files. Only the task's thread calls this class.
 *
 * @param mostShared
 *   the streams that all of the process's tasks may hold together, beside one for each task
 */
private[io] final class ReadAhead(budget: Long, mostShared: Int, open: String => StreamedFile)
    extends AutoCloseable {
  import ReadAhead._

  private val chunkBytes = (budget / 4).min(MostChunkBytes).max(1L).toInt
  private val user = UserGroupInformation.getCurrentUser
  private val pool = newPool()
  private val streams = ConcurrentHashMap.newKeySet[StreamedFile]()
  private val borrowers = ConcurrentHashMap.newKeySet[Span]()
  private val waiting = mutable.Queue.empty[Span]
  private val window = mutable.Queue.empty[Chunk]
  private val spare = mutable.Queue.empty[Array[Byte]]
  private var held = 0L
  @volatile private var closed = false

  /** An announced range; the bytes from `next` on have not been asked for yet. */
  private final class Span(val path: String, var next: Long, val end: Long) {
    private var last: CompletableFuture[Int] = CompletableFuture.completedFuture(0)
    private var stream: Option[StreamedFile] = None
    private var isStarted = false

    /** Whether it may have a stream. A task never waits for one, so none can starve another. */
    def admit(): Boolean = {
      isStarted = isStarted || window.isEmpty || borrow(this)
      isStarted
    }

    def holds(file: String, position: Long): Boolean =
      position >= next && position < end && path == file

    /** Asks for the next chunk, to be read once the one before it has been. */
    def take(bytes: Array[Byte]): Chunk = {
      val start = next
      next += bytes.length
      val read: java.util.function.Function[Int, Int] = _ => asUser(fill(start, bytes))
      last = last.thenApplyAsync[Int](read, pool)
      new Chunk(path, start, bytes, last)
    }

    def closeWhenRead(): Unit = {
      val close: java.util.function.BiFunction[Int, Throwable, Unit] =
        (_, _) => finish()
      last.handleAsync[Unit](close, pool)
      ()
    }

    private def finish(): Unit = {
      stream.foreach(release)
      giveBack(this)
    }

    private def fill(start: Long, bytes: Array[Byte]): Int = {
      val file = stream.getOrElse(open(path))
      if (stream.isEmpty) streams.add(file)
      stream = Some(file)
      if (closed) {
        release(file)
        throw new CancellationException
      }
      // Closed before its last chunk is ready, so that the next range can take its place.
      try file.fill(start, bytes, bytes.length)
      finally if (start + bytes.length == end) finish()
    }
  }

  def announce(path: String, start: Long, end: Long): Unit = if (!closed && start < end) {
    waiting.enqueue(new Span(path, start, end))
    refill()
  }

  /** Copies bytes that were read ahead; `None` leaves the read to the caller. */
  def read(path: String, position: Long, into: ByteBuffer): Option[Int] =
    advanceTo(path, position).flatMap { chunk =>
      try {
        val offset = (position - chunk.start).toInt
        val count = (chunk.filled.get() - offset).min(into.remaining).max(0)
        into.put(chunk.bytes, offset, count)
        Meters.creditRead(count.toLong)
        Some(count)
      } catch {
        // Some credentials work only on the task's thread; a real fault shows again there.
        case failure: ExecutionException =>
          log.debug("Reading ahead failed with {}", failure.getCause.getClass.getName)
          close()
          None
      }
    }

  /** Drops all that was announced before `position`, if that was announced. */
  private def advanceTo(path: String, position: Long): Option[Chunk] = {
    val index = window.indexWhere(_.holds(path, position))
    if (index >= 0) drop(index)
    else if (waiting.exists(_.holds(path, position))) {
      drop(window.size)
      while (!waiting.head.holds(path, position)) waiting.dequeue().closeWhenRead()
      waiting.head.next = position
    }
    refill()
    window.headOption.filter(_.holds(path, position))
  }

  private def drop(count: Int): Unit = (0 until count).foreach { _ =>
    val chunk = window.dequeue()
    held -= chunk.bytes.length
    val reusable = chunk.filled.isDone && chunk.bytes.length == chunkBytes
    if (reusable && spare.isEmpty) spare.enqueue(chunk.bytes)
  }

  private def refill(): Unit = {
    def wanted = (waiting.head.end - waiting.head.next).min(chunkBytes.toLong).toInt
    def hasRoom = window.size < MostChunks && held + wanted <= budget
    while (waiting.nonEmpty && hasRoom && waiting.head.admit()) {
      val size = wanted
      val bytes =
        if (size == chunkBytes && spare.nonEmpty) spare.dequeue() else new Array[Byte](size)
      window.enqueue(waiting.head.take(bytes))
      held += size
      if (waiting.head.next == waiting.head.end) waiting.dequeue().closeWhenRead()
    }
  }

  private def borrow(span: Span): Boolean =
    shared.getAndUpdate(count => if (count < mostShared) count + 1 else count) < mostShared &&
      borrowers.add(span)

  private def giveBack(span: Span): Unit =
    if (borrowers.remove(span)) shared.decrementAndGet(): Unit

  private def asUser(read: => Int): Int =
    user.doAs(new PrivilegedExceptionAction[Int] { override def run(): Int = read })

  private def release(stream: StreamedFile): Unit =
    try if (streams.remove(stream)) stream.close()
    catch { case _: IOException => log.debug("An input stream failed to close") }

  override def close(): Unit = if (!closed) {
    closed = true
    pool.shutdownNow()
    Seq(waiting, window, spare).foreach(_.clear())
    streams.forEach(stream => release(stream))
    borrowers.forEach(span => giveBack(span))
  }
}

private object ReadAhead {
  private val MostChunkBytes = 4L << 20
  private val MostChunks = 64
  private val Threads = 16
  private val shared = ProcessWide.once("streams")(new AtomicInteger)
  private val log = LoggerFactory.getLogger(classOf[ReadAhead])

  private final class Chunk(
      val path: String,
      val start: Long,
      val bytes: Array[Byte],
      val filled: CompletableFuture[Int]
  ) {
    def holds(file: String, position: Long): Boolean =
      position >= start && position - start < bytes.length && path == file
  }

  /** A task has threads of its own, so that they inherit its thread-local credentials. */
  private def newPool(): ExecutorService = Executors.newFixedThreadPool(
    Threads,
    (work: Runnable) => {
      val thread = new Thread(work, "tfscore-read-ahead")
      thread.setDaemon(true)
      thread
    }
  )
}
