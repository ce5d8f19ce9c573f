package io.tfscore
package internal
package hadoop

import java.io.{Closeable, EOFException, FileInputStream}
import java.nio.ByteBuffer
import java.nio.file.{Path => LocalPath}

import org.apache.hadoop.fs.{FSDataInputStream, FileSystem, Path, StreamCapabilities}

/** An open file, used by one thread at a time. */
private[io] sealed trait InputFile extends Closeable {

  /** Puts some bytes in an empty buffer; 0 means the end of the file. */
  def read(position: Long, into: ByteBuffer): Int
}

private[io] object InputFile {
  def open(fs: FileSystem, path: Path): InputFile =
    Locations.local(fs, path).fold[InputFile](new StreamedFile(fs, path))(new LocalFile(_))
}

/** The kernel copies straight into the native buffer. */
private final class LocalFile(path: LocalPath) extends InputFile {
  // Unlike FileChannel.open, this reports a missing file as Hadoop does.
  private val channel = new FileInputStream(path.toFile).getChannel

  override def read(position: Long, into: ByteBuffer): Int = {
    val count = channel.read(into, position).max(0)
    Meters.creditRead(count.toLong)
    count
  }

  override def close(): Unit = channel.close()
}

/** One stream that seeks only when it must: on an object store each seek is a new request. */
private[io] final class StreamedFile(fs: FileSystem, path: Path) extends InputFile {
  private val stream: FSDataInputStream = fs.open(path)
  private var fillsBuffers = stream.hasCapability(StreamCapabilities.READBYTEBUFFER)
  private var scratch = Array.emptyByteArray

  override def read(position: Long, into: ByteBuffer): Int =
    if (!moveTo(position)) 0
    else if (fillsBuffers) readDirectly(position, into)
    else {
      val wanted = into.remaining.min(StreamedFile.MostScratchBytes)
      if (scratch.length < wanted) scratch = new Array[Byte](wanted)
      val count = fill(position, scratch, wanted)
      into.put(scratch, 0, count)
      count
    }

  /** Reads `length` bytes, or fewer if the file ends. */
  def fill(position: Long, bytes: Array[Byte], length: Int): Int = {
    var filled = 0
    var ended = !moveTo(position)
    while (filled < length && !ended) {
      val count = stream.read(bytes, filled, length - filled)
      if (count < 0) ended = true else filled += count
    }
    filled
  }

  private def readDirectly(position: Long, into: ByteBuffer): Int =
    try {
      while (into.hasRemaining && stream.read(into) >= 0) {}
      into.position()
    } catch {
      // A wrapper can claim the capability of a stream that it does not pass on.
      case _: UnsupportedOperationException if into.position() == 0 =>
        fillsBuffers = false
        read(position, into)
    }

  /** False if the file ends before `position`. */
  private def moveTo(position: Long): Boolean =
    try {
      if (stream.getPos != position) stream.seek(position)
      true
    } catch { case _: EOFException if position >= fs.getFileStatus(path).getLen => false }

  override def close(): Unit = stream.close()
}

private object StreamedFile {
  private val MostScratchBytes = 4 << 20
}
