package io.tfscore
package internal
package hadoop

import java.io.Closeable
import java.nio.ByteBuffer
import java.nio.file.{Files, Path => LocalPath}

import scala.util.Try

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FSDataOutputStream, Path}

/** A file being written. It is whole only once `close` has returned. */
private[tfscore] sealed trait OutputFile extends Closeable {

  /** Writes all that remains in `bytes`. */
  def write(bytes: ByteBuffer): Unit

  /** Frees the file after a failure; never throws. */
  def abandon(): Unit
}

private[tfscore] object OutputFile {

  /** Creates or replaces a file, and the folders above it. */
  def create(path: Path, conf: Configuration): OutputFile = {
    val fs = path.getFileSystem(conf)
    Locations.local(fs, path).fold[OutputFile](new Streamed(fs.create(path, true)))(new Local(
      _,
      conf))
  }

  /** Writes a small file whole. */
  def put(path: Path, conf: Configuration, content: Array[Byte]): Unit = {
    val file = create(path, conf)
    try {
      file.write(ByteBuffer.wrap(content))
      file.close()
    } finally file.abandon()
  }

  private final class Local(path: LocalPath, conf: Configuration) extends OutputFile {
    private val channel = LocalFiles.create(path, conf).getChannel
    // Hadoop would check the new file against the checksums of one that it wrote before.
    Files.deleteIfExists(path.resolveSibling(s".${path.getFileName}.crc"))

    override def write(bytes: ByteBuffer): Unit = while (bytes.hasRemaining) channel.write(bytes)
    override def close(): Unit = channel.close()
    override def abandon(): Unit = Try(close()).getOrElse(())
  }

  private final class Streamed(stream: FSDataOutputStream) extends OutputFile {
    private var scratch = Array.emptyByteArray
    private var closed = false

    override def write(bytes: ByteBuffer): Unit = while (bytes.hasRemaining) {
      val count = bytes.remaining.min(1 << 20)
      if (scratch.length < count) scratch = new Array[Byte](count)
      bytes.get(scratch, 0, count)
      stream.write(scratch, 0, count)
    }

    override def close(): Unit = {
      stream.close()
      closed = true
    }

    // Closing would upload the partial file to an object store; aborting is not always offered.
    override def abandon(): Unit = if (!closed) {
      closed = true
      if (Try(stream.abort()).isFailure) Try(stream.close()).getOrElse(())
    }
  }
}
