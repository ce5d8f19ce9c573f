package io.tfscore
package internal
package files
package text

import java.io.{EOFException, Reader, UncheckedIOException}
import java.nio.charset.CharacterCodingException
import java.nio.charset.StandardCharsets.UTF_8

import bridge.{Usage, Words}

/**
 * @param number from 1; 0 in a range of a file, where it is not known
 * @param offset the byte at which it starts, where its number is not known
 * @param more how many of the next lines a quoted cell has joined to it
 */
private[files] final case class Line(
    number: Long,
    text: String,
    ending: String,
    offset: Long = 0,
    more: Int = 0) {
  def place: String = (if (number > 0) s"line $number" else s"the line at byte $offset") +
    (if (more > 0) s" with the next ${Words.count(more.toLong, "line")}" else "")

  def utf8Bytes: Int = text.getBytes(UTF_8).length + ending.getBytes(UTF_8).length
}

/**
 * The lines of a text, with their endings: LF, CRLF or CR, unless the option `lineSep` is set.
 *
 * @param before how many lines of the file come before the text, if that is known
 * @param start the byte of the file at which the text starts, if `before` is not known
 * @param hasSequel whether the file goes on in another task's range
 */
private[files] final class Lines(
    val path: String,
    reader: Reader,
    options: TextOptions,
    mostChars: Long,
    before: Option[Long] = Some(0L),
    start: Long = 0L,
    val hasSequel: Boolean = false)
    extends Iterator[Line] {

  private[this] val separator = options.get("lineSep").orNull
  private[this] val buffer = new Array[Char](8192)
  private[this] var position, filled = 0
  private[this] var count = 0L
  private[this] var offset = start
  private[this] var waiting = List.empty[Line]
  private[this] var cut = false

  /** Whether the compressed file was cut short. The line that was cut is not given. */
  def isCut: Boolean = cut

  override def hasNext: Boolean = {
    if (waiting.isEmpty) waiting = read().toList
    waiting.nonEmpty
  }

  override def next(): Line = {
    if (!hasNext) throw new NoSuchElementException(s"$path has no more lines.")
    val line = waiting.head
    waiting = waiting.tail
    line
  }

  def putBack(lines: Seq[Line]): Unit = waiting = lines.toList ::: waiting

  /** The next lines as one text, up to the first that ends past `chars`. */
  def text(chars: Long): String = {
    val all = new java.lang.StringBuilder
    while (all.length <= chars && hasNext) {
      val line = next()
      checkSize(all.append(line.text).append(line.ending))
    }
    all.toString
  }

  private def read(): Option[Line] = {
    val text = new java.lang.StringBuilder
    var ending = ""
    while (ending.isEmpty && fill()) {
      val from = position
      if (separator == null) {
        while (position < filled && buffer(position) != '\n' && buffer(position) != '\r') {
          position += 1
        }
        text.append(buffer, from, position - from)
        if (position < filled) ending = if (accept('\n')) "\n" else endingAtReturn()
      } else {
        text.append(buffer(position))
        position += 1
        val at = text.length - separator.length
        if (at >= 0 && text.indexOf(separator, at) == at) {
          text.setLength(at)
          ending = separator
        }
      }
      checkSize(text)
    }
    count += 1
    if (ending.isEmpty && (cut || text.length == 0)) None
    else {
      val line = Line(before.fold(0L)(_ + count), text.toString, ending, offset)
      if (before.isEmpty) offset += line.utf8Bytes
      Some(line)
    }
  }

  private def endingAtReturn(): String = {
    position += 1
    if (accept('\n')) "\r\n" else "\r"
  }

  private def accept(char: Char): Boolean = {
    val found = fill() && buffer(position) == char
    if (found) position += 1
    found
  }

  private def checkSize(text: CharSequence): Unit = if (text.length > mostChars) {
    throw new TfScoreException(
      "limit",
      s"A record of $path is past the limit of $mostChars; if that is intended, raise " +
        TextFiles.RecordLimit)
  }

  private def fill(): Boolean = {
    if (position == filled) {
      position = 0
      filled = 0
      try if (!cut) filled = reader.read(buffer)
      catch {
        case _: CharacterCodingException =>
          throw Usage(
            s"$path has bytes that are not text in the encoding that it is read in " +
              s"(${options.encoding}, unless it starts with a BOM). Set the input option " +
              "encoding, as in encoding=windows-1252, or save the file as UTF-8.")
        case e: UncheckedIOException => throw e.getCause
        case _: EOFException => cut = true
      }
    }
    position < filled
  }
}
