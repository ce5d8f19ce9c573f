package io.tfscore
package internal
package files
package text

import java.util.regex.Pattern

import scala.collection.mutable.ArrayBuffer

import com.univocity.parsers.common.TextParsingException

/**
 * @param fault why it is malformed, in which case its cells mean nothing
 * @param isLiteral whether its quotes are out of order, and were taken as text
 * @param opensQuote whether its first line ends inside quotes
 * @param leavesRange whether that quote is still open where another task's range starts
 */
private[files] final case class CsvRow(
    line: Line,
    cells: Array[String],
    fault: Option[String] = None,
    isLiteral: Boolean = false,
    opensQuote: Boolean = false,
    leavesRange: Boolean = false) {

  def endsWithSeparator: Boolean = cells.length > 1 && Option(cells.last).forall(_.isEmpty)
}

/**
 * Lines to rows of cells, by the library that Spark uses.
 *
 * That library forgives any quote, and lets one that never closes swallow the rest of a file. So it
 * is given one row at a time, and only rows whose quotes are in order.
 */
private[files] final class CsvParser(options: TextOptions) {
  import CsvParser._

  private val spark = options.csv
  private val separator = spark.delimiter
  private val quote = spark.quote.toString
  private val multiLine = options.flag("multiLine")
  private val keepsEmptyRows = options.flag("keepEmptyRows").contains(true)
  private val forgivesQuotes = options.get("unescapedQuoteHandling").nonEmpty
  private val library = {
    val settings = spark.asParserSettings
    settings.setNormalizeLineEndingsWithinQuotes(false)
    settings.getFormat.setLineSeparator("\n")
    settings.setInputBufferSize(8192)
    new com.univocity.parsers.csv.CsvParser(settings)
  }

  private val grammar = grammarWith(bare = ".")
  private val withNoBareLineEnd = grammarWith(bare = "[^\\r\\n]")

  /**
   * Matches a row whose quotes are in order. Its group is a last cell that is still open.
   *
   * @param bare matches a character of a cell that is not in quotes
   */
  private def grammarWith(bare: String) = {
    def code(char: Char) = f"\\x{${char.toInt}%x}"
    val (q, e, sep) = (code(spark.quote), code(spark.escape), Pattern.quote(separator))
    val space = s"(?:(?!$sep)[ \\t])*+"
    val lead = if (spark.ignoreLeadingWhiteSpaceInRead) space else ""
    val opened = s"$lead$q[^$q$e]*+(?:${if (q == e) q + q else s"$e.?"}[^$q$e]*+)*+"
    val words = s"(?:(?!$sep)[^$q$e\\r\\n])++"
    // In quotes; or as in `"Great" film`; or bare.
    val cell =
      s"(?:$opened$q$space(?=$sep|\\z)|$lead$q$words$q$words|(?!$lead$q)(?:(?!$sep)$bare)*+)"
    Pattern.compile(s"(?:$cell$sep)*+(?:$cell|($opened))", Pattern.DOTALL).matcher("")
  }

  /** The first row that has a value. It takes no line after that row. */
  def header(lines: Iterator[Line]): Option[CsvRow] =
    lines.find(line => !isIgnored(line) && !isBare(line)).map { first =>
      val more = if (quoting(first.text) == Open) continuation(lines)._1 else Nil
      parse(first, joined(first +: more))
    }

  /** @param width how many cells a row must have, if that is known */
  def rows(lines: Lines, width: Option[Int]): Iterator[CsvRow] =
    lines.filter(line => !isIgnored(line) && (keepsEmptyRows || !isBare(line))).map { line =>
      val row =
        if (line.text.contains(quote)) quoted(line, lines, width) else parse(line, line.text)
      val misfit = width.filter(_ != row.cells.length && row.fault.isEmpty)
      misfit.fold(row)(n => row.copy(fault = Some(s"has ${row.cells.length} cells, not $n")))
    }

  private def quoted(first: Line, lines: Lines, width: Option[Int]): CsvRow = {
    // Many programs write tabs between cells and never quote.
    def literal(line: Line) = Some(line.text.split("\t", -1))
      .filter(cells => separator == "\t" && width.forall(_ == cells.length))
      .filterNot(_.exists(cell =>
        cell.startsWith(quote) && cell.indexOf(quote, 1) == cell.length - 1))
    def misquoted(fault: String) =
      literal(first).fold(CsvRow(first, Array.empty, Some(fault)))(CsvRow(
        first,
        _,
        isLiteral = true))
    quoting(first.text) match {
      case Closed => parse(first, first.text)
      case Stray => if (forgivesQuotes) parse(first, first.text) else misquoted(StrayQuote)
      case Open if multiLine.contains(false) => misquoted(OpenQuote)
      case Open =>
        val (more, end) = continuation(lines)
        val text = joined(first +: more)
        val row =
          if (end != Closed || quoting(text) != Closed) {
            lines.putBack(more)
            misquoted(OpenQuote).copy(leavesRange = end == Open && lines.hasSequel)
          } else {
            val whole = parse(first.copy(text = text, more = more.size), text)
            val mayBeRows = width.exists(_ > 1) &&
              (first +: more).filterNot(isIgnored).forall(literal(_).nonEmpty)
            val fault =
              if (mayBeRows && multiLine.isEmpty) Some(AmbiguousQuote)
              else width.filter(_ != whole.cells.length).map(n => s"is not a row of $n cells")
            whole.copy(fault = whole.fault.orElse(fault))
          }
        row.copy(opensQuote = true)
    }
  }

  /** The lines that follow one with an open quote, up to where that is settled. */
  private def continuation(lines: Iterator[Line]): (Seq[Line], Quoting) = {
    val taken = ArrayBuffer.empty[Line]
    var (state, chars) = (Open: Quoting, 0L)
    while (state == Open && chars < MostCellChars && lines.hasNext) {
      taken += lines.next()
      chars += taken.last.text.length + 64 // About what a line costs on the heap.
      state = quoting(s"$quote ${taken.last.text}")
    }
    (taken.toVector, state)
  }

  private def quoting(text: String): Quoting =
    if (!grammar.reset(text).matches()) Stray else if (grammar.start(1) < 0) Closed else Open

  /** The library would end the row there. Only a `lineSep` leaves one in a line. */
  private def hasBareLineEnd(text: String): Boolean =
    (text.contains("\n") || text.contains("\r")) && !withNoBareLineEnd.reset(text).matches()

  private def parse(line: Line, text: String): CsvRow =
    if (hasBareLineEnd(text)) {
      CsvRow(line, Array.empty, Some("has a line end outside quotes"))
    } else
      try CsvRow(line, cells(text))
      // The library's message may quote any cell.
      catch { case _: TextParsingException => CsvRow(line, Array.empty, Some(PastOptions)) }

  /** The library drops a NUL between quotes, so there it is given a stand-in. */
  private def cells(text: String): Array[String] = {
    // Without a line end the library stops by an exception, which takes as long as the row.
    // But it would read that as part of an open quote, or keep what it has not read for the next.
    val isAmbiguous = (text.contains(quote) && forgivesQuotes) || text.endsWith("\n") ||
      (separator.length > 1 && spark.ignoreLeadingWhiteSpaceInRead)
    val ending = if (isAmbiguous) "" else "\n"
    def split(row: String) = Option(library.parseLine(row + ending)).getOrElse(Array[String](null))
    val hidesNul = text.indexOf(0) >= 0 && text.contains(quote) && !text.contains(StandIn) &&
      !(separator + quote).contains(Nul)
    if (!hidesNul) split(text)
    else split(text.replace(Nul, StandIn)).map(Option(_).map(_.replace(StandIn, Nul)).orNull)
  }

  private def isIgnored(line: Line): Boolean =
    (line.text.forall(_ <= ' ') && !line.text.contains(separator)) ||
      (spark.isCommentSet && line.text.startsWith(spark.comment.toString))

  /** Separators and no values, as a spreadsheet saves an empty row. */
  private def isBare(line: Line): Boolean =
    line.text.forall(c => c <= ' ' || c == spark.quote || separator.indexOf(c.toInt) >= 0) &&
      line.text.contains(separator) &&
      line.text.split(Pattern.quote(separator)).forall(cell =>
        Seq("", quote * 2).contains(cell.trim))
}

private object CsvParser {

  /** How far a quote may stay open. */
  private val MostCellChars = 32L << 20

  private val Nul = 0.toChar.toString
  private val StandIn = Char.MaxValue.toString

  private sealed trait Quoting
  private case object Closed extends Quoting
  private case object Open extends Quoting
  private case object Stray extends Quoting

  private val NoQuoting = "if quotes are plain text, set the input option quote to the empty string"
  private val OpenQuote = s"opens a quote that does not close ($NoQuoting)"
  private val StrayQuote = s"has a quote inside a quoted cell ($NoQuoting; if another character " +
    "escapes them, set escape)"
  private val PastOptions =
    "has a longer cell, more cells or other quotes than the input options " +
      "maxCharsPerColumn, maxColumns and unescapedQuoteHandling allow"
  private val AmbiguousQuote =
    s"may be one row or several ($NoQuoting; if cells hold line ends, set multiLine=true)"

  private def joined(lines: Seq[Line]): String =
    lines.init.map(line => line.text + line.ending).mkString + lines.last.text
}
