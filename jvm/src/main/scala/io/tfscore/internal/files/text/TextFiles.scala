package io.tfscore
package internal
package files
package text

import java.io._
import java.nio.ByteBuffer
import java.nio.charset.Charset
import java.nio.charset.StandardCharsets.UTF_8

import com.github.luben.zstd.ZstdInputStreamNoFinalizer
import net.jpountz.lz4.LZ4FrameInputStream
import org.apache.hadoop.fs.Path
import org.apache.hadoop.io.compress.CompressionCodecFactory
import org.apache.spark.network.util.JavaUtils

import bridge.{Split, Usage}
import hadoop.{Environment, HadoopHost}

/** Opens the splits of one task as lines, one after another. */
private[files] final class TextFiles(env: Environment, options: TextOptions) extends AutoCloseable {
  import TextFiles._

  private val host = new HadoopHost(env.hadoopConf)
  private val codecs = new CompressionCodecFactory(env.hadoopConf)
  private val (encoding, skipRows) = (options.encoding, options.skipRows)
  private val mostChars = JavaUtils.byteStringAsBytes(env.settings.getOrElse(RecordLimit, "512m"))
  private var current: Option[InputStream] = None

  /** Lets remote files be read ahead. */
  def announce(splits: Seq[Split]): Unit =
    for (split <- splits) host.willRead(split.path, split.start, split.end)

  /**
   * A split's lines, and what `header` makes of the start of its file. As in Hadoop, a range owns
   * the lines that start in it or right after it. The first range of a file that cannot be read
   * from the middle owns them all.
   *
   * @param header takes the lines that are no rows; it is given those that follow `skipRows`
   */
  def open[H](split: Split)(header: Iterator[Line] => H): Option[(H, Lines)] =
    if (split.start >= split.end) None
    else {
      val stored = bytes(split.path, 0, split.length)
      val plain = decompressed(split.path, stored)
      val content = plain.fold(stored)(found => buffered(guarded(split.path, found)))
      close(Some(content))
      if (WorkbookMagics.exists(startsWith(content, _))) {
        throw Usage(
          s"${split.path} is no text, but a spreadsheet's workbook or an archive. $WorkbookCure")
      }
      val bom = Boms.find { case (mark, _) => startsWith(content, mark) }
      val charset = bom.fold(encoding)(_._2)
      var (offset, count) = (bom.fold(0L)(found => content.skip(found._1.length.toLong)), 0L)
      val lines = new Lines(split.path, decoded(content, charset), options, mostChars)
      val top = lines.map { line =>
        offset += line.utf8Bytes
        count += 1
        line
      }
      for (_ <- 0 until skipRows if top.hasNext) top.next()
      val found = header(top)
      val isDivisible = plain.isEmpty && charset == UTF_8 && options.get("lineSep").isEmpty
      if (!isDivisible || split.end - split.start == split.length) {
        Some((found, lines)).filter(_ => split.start == 0)
      } else {
        val (start, end) = (lineAfter(split, split.start).max(offset), lineAfter(split, split.end))
        val reader = decoded(bytes(split.path, start, end), UTF_8)
        val before = Some(count).filter(_ => start == offset)
        val hasSequel = end < split.length
        Some((found, new Lines(split.path, reader, options, mostChars, before, start, hasSequel)))
      }
    }

  override def close(): Unit =
    try close(None)
    finally host.close()

  private def close(next: Option[InputStream]): Unit = {
    current.foreach(_.close())
    current = next
  }

  /** Hadoop's Zstandard needs a native library, and its LZ4 is not what the `lz4` program writes. */
  private def decompressed(path: String, stored: InputStream): Option[InputStream] =
    if (startsWith(stored, ZstdMagic)) Some(new ZstdInputStreamNoFinalizer(stored))
    else if (startsWith(stored, Lz4Magic)) Some(new LZ4FrameInputStream(stored))
    else {
      val isGzip = startsWith(stored, GzipMagic)
      val codec = if (isGzip) codecs.getCodecByName("gzip") else codecs.getCodec(new Path(path))
      Option(codec).map(_.createInputStream(stored))
    }

  private def lineAfter(split: Split, offset: Long): Long = if (offset == 0) 0L
  else {
    val in = bytes(split.path, offset, split.length)
    val before = Iterator.continually(in.read()).takeWhile(byte => byte >= 0 && byte != '\n')
    (offset + before.foldLeft(1L)((count, _) => count + 1)).min(split.length)
  }

  private def bytes(path: String, start: Long, end: Long): InputStream = buffered(new InputStream {
    private var position = start

    override def read(): Int = {
      val one = new Array[Byte](1)
      if (read(one, 0, 1) < 0) -1 else one(0) & 0xff
    }

    override def read(into: Array[Byte], at: Int, length: Int): Int = if (position >= end) -1
    else
      try {
        val wanted = (end - position).min(length.toLong).toInt
        val count = host.read(path, position, ByteBuffer.wrap(into, at, wanted).slice())
        if (count == 0) throw new IOException(s"$path is shorter than when it was listed")
        position += count
        count
      } catch { case e: IOException => throw new UncheckedIOException(e) }
  })
}

private[files] object TextFiles {
  val RecordLimit = "spark.tfscore.limit.recordBytes"
  val WorkbookCure = "Save the sheet as CSV UTF-8, and score that file."

  private val GzipMagic = Array(0x1f, 0x8b, 8).map(_.toByte)
  private val ZstdMagic = Array(0x28, 0xb5, 0x2f, 0xfd).map(_.toByte)
  private val Lz4Magic = Array(0x04, 0x22, 0x4d, 0x18).map(_.toByte)
  // Those of .xlsx, which is a zip archive, and of .xls.
  private val WorkbookMagics =
    Seq(Array(0x50, 0x4b, 3, 4), Array(0xd0, 0xcf, 0x11, 0xe0, 0xa1, 0xb1)).map(_.map(_.toByte))
  // The mark of UTF-32LE starts with that of UTF-16LE.
  private val Boms = Seq("UTF-8", "UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE").map { name =>
    0xfeff.toChar.toString.getBytes(name) -> Charset.forName(name)
  }

  /** A new decoder is strict. */
  private def decoded(in: InputStream, charset: Charset): Reader =
    new InputStreamReader(in, charset.newDecoder())

  private def guarded(path: String, codec: InputStream): InputStream =
    new FilterInputStream(codec) {
      // A reader that was told of more bytes would read on, and lose those before a cut.
      override def available(): Int = 0

      // Storage's own failures come wrapped, so these are the codec's.
      override def read(into: Array[Byte], at: Int, length: Int): Int =
        try codec.read(into, at, length)
        catch {
          case e: IOException if !e.isInstanceOf[EOFException] =>
            throw new TfScoreException("damaged", s"$path is damaged: $e", e)
        }
    }

  private def buffered(in: InputStream): InputStream = new BufferedInputStream(in, 64 << 10)

  /** A cut is left for the reader of lines to meet again. */
  private def startsWith(in: InputStream, mark: Array[Byte]): Boolean = {
    in.mark(mark.length)
    try mark.forall(byte => in.read() == (byte & 0xff))
    catch { case _: EOFException => false }
    finally in.reset()
  }
}
