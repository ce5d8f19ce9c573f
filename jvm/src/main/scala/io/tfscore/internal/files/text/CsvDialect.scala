package io.tfscore
package internal
package files
package text

import java.io.StringReader

import bridge.{Split, Usage}

/** How a job's CSV files were saved, as far as the starts of a few show. */
private[files] object CsvDialect {
  private val SampleChars = 256L << 10
  private val RowsCompared = 200
  private val Separators = Seq(",", ";", "\t", "|")
  private val SparksPart = """.*/part-\d+-[^/]*c\d{3}\.csv(\.\w+)?"""

  /**
   * @param options with those that the user left out set
   * @param endsRows whether each row ends with a separator, and the header does not
   * @param paths the sampled files that hold any text
   */
  final case class Found(
      options: TextOptions,
      names: Option[Seq[String]],
      endsRows: Boolean,
      paths: Seq[String])

  /** @param isUsed whether the job names a column of this name */
  def find(
      files: TextFiles,
      sampled: Seq[Split],
      asked: TextOptions,
      isUsed: String => Boolean): Found = {
    val samples = for {
      split <- sampled
      text <- files.open(split)(_ => ()).map(_._2.text(SampleChars)) if text.trim.nonEmpty
    } yield (split.path, text)
    def rows(sample: (String, String), options: TextOptions) = {
      val lines = new Lines(sample._1, new StringReader(sample._2), options, Long.MaxValue)
      new CsvParser(options).rows(lines, None)
    }
    def top(options: TextOptions) = samples.take(1).flatMap(rows(_, options).take(RowsCompared))

    val doubled = (options: TextOptions) => options.orElse("escape", options.csv.quote)
    // The first wins where none divides the header, as in a file of one column.
    val isTsv = samples.take(1).exists(_._1.toLowerCase.matches(".*\\.tsv(\\.\\w+)?"))
    val separators = if (isTsv) "\t" +: Separators else Separators
    val choices = separators.map(asked.orElse("sep", _)).distinct
    val evenest = choices.maxBy(options => evenness(top(doubled(options)).filter(_.fault.isEmpty)))
    // One name above rows that a separator divides is a title, unless the job knows that name.
    val isOneColumn = choices.head != evenest && hasHeader(asked) &&
      top(doubled(evenest)).take(1).exists(row =>
        row.cells.length == 1 && isUsed(namesOf(row).head))
    val separated = if (isOneColumn) choices.head else evenest
    val afterFirst = top(doubled(separated)).take(1).flatMap(_.cells.drop(1).filter(isNamed))
    val isSpaced = afterFirst.nonEmpty && afterFirst.forall(_.startsWith(" "))
    val spaced = separated.orElse("ignoreLeadingWhiteSpace", isSpaced)
    // A spreadsheet doubles a quote, and Spark puts a backslash before it.
    val escapes = Seq(doubled(spaced), spaced.orElse("escape", '\\'))
    val isSparks = doublesBackslashes(samples.filter(_._1.matches(SparksPart)), spaced.csv.quote)
    val escaped = samples.filter(isSparks || _._2.contains("\\" + spaced.csv.quote))
    val options = (if (isSparks) escapes.reverse else escapes).minBy { options =>
      val all = escaped.flatMap(rows(_, options))
      (all.count(row => row.fault.nonEmpty || row.isLiteral), all.count(_.opensQuote))
    }
    val first = top(options.copy(values = options.values - "keepemptyrows"))
    val endsRows = hasHeader(options) && first.size > 1 && first.head.cells.length > 1 &&
      first.tail.forall(row =>
        row.cells.length == first.head.cells.length + 1 && row.endsWithSeparator)
    for ((path, _) <- samples.headOption if first.nonEmpty) {
      refuseOddHeader(path, if (endsRows) first.take(1) else first, options)
    }
    val names = first.headOption.map { header =>
      if (hasHeader(options)) namesOf(header) else (0 until usualWidth(first)._1).map(i => s"_c$i")
    }
    Found(options, names, endsRows, samples.map(_._1))
  }

  /** Whether there are backslashes between quotes, all in pairs, as Spark writes them. */
  private def doublesBackslashes(samples: Seq[(String, String)], quote: Char): Boolean = {
    val quoted = samples.flatMap(_._2.split(quote).grouped(2).flatMap(_.lift(1)).toSeq)
    quoted.exists(_.contains('\\')) && !quoted.exists(_.replace("\\\\", "").contains('\\'))
  }

  def hasHeader(options: TextOptions): Boolean = !options.flag("header").contains(false)

  /** As Spark names them: a blank or a repeated name gets its position. */
  def namesOf(header: CsvRow): Seq[String] = {
    val names = header.cells.toVector.map(cell => if (isNamed(cell)) strip(cell) else "")
    val counts = names.groupBy(_.toLowerCase)
    names.zipWithIndex.map {
      case ("", at) => s"_c$at"
      case (name, at) => if (counts(name.toLowerCase).size > 1) s"$name$at" else name
    }
  }

  private def strip(name: String): String = {
    val isSpace = (char: Char) => char.isWhitespace || char.isSpaceChar
    name.slice(name.indexWhere(!isSpace(_)), name.lastIndexWhere(!isSpace(_)) + 1)
  }

  private def isNamed(cell: String): Boolean = cell != null && strip(cell).nonEmpty

  /** The number of cells that most rows have, and how many rows have it. */
  private def usualWidth(rows: Seq[CsvRow]): (Int, Int) = {
    val counts = rows.groupBy(_.cells.length).map { case (width, all) => (width, all.size) }
    val first = rows.headOption.map(_.cells.length)
    (counts.toSeq :+ (0 -> 0)).maxBy { case (width, count) =>
      (count, first.contains(width), width)
    }
  }

  /** Ranks a separator by how well it divides the header and the rows alike. */
  private def evenness(rows: Seq[CsvRow]): (Boolean, Boolean, Int, Int) = {
    val (width, count) = usualWidth(rows)
    val header = rows.headOption.fold(0)(_.cells.length)
    val dividesRows = width > 1 && 2 * count > rows.size
    if (header <= 1 && !dividesRows) (false, false, 0, 0)
    else (width > 1 && header == width, dividesRows, count, width)
  }

  private def refuseOddHeader(path: String, rows: Seq[CsvRow], options: TextOptions): Unit = {
    val (header, (width, _)) = (rows.head, usualWidth(rows.filter(_.fault.isEmpty)))
    val place = s"Line ${header.line.number + options.skipRows} of $path"
    def named(row: CsvRow) = row.cells.count(isNamed)
    if (header.line.text.contains(0.toChar)) {
      throw Usage(s"$place holds NULs. If it is UTF-16, set the input option encoding=UTF-16LE.")
    }
    for (fault <- header.fault if hasHeader(options)) throw Usage(s"$place, the header, $fault.")
    // A spreadsheet pads a title with separators; pandas leaves only the first name out.
    val isPadded = hasHeader(options) && !isNamed(header.cells.last) &&
      2 * named(header) <= width && 2 * rows.count(named(_) > named(header)) >= rows.size
    val isNarrow = header.fault.isEmpty && header.cells.length < width
    if (isPadded || isNarrow || header.line.text.toLowerCase.startsWith("sep=")) {
      val below = rows.tail.find(row => row.cells.length == width && 2 * named(row) > width)
      val above = options.skipRows + below.fold(header.line.number)(_.line.number - 1)
      val alone =
        "If the file has one column, set sep to a character that it lacks, such as ^, and " +
          "set header. "
      throw Usage(
        s"$place is not the header of rows that have $width cells when split at " +
          s"'${options.csv.delimiter}'. ${if (header.cells.length == 1) alone else ""}" +
          s"If it is a title, set the input option skipRows=$above. " +
          "If that separator is wrong, or numbers have decimal commas, set sep.")
    }
    val isNumber =
      (cell: String) => cell != null && cell.matches(" *[-+]?[\\d.,]+([eE][-+]?\\d+)? *")
    if (options.flag("header").isEmpty && header.cells.forall(isNumber)) {
      throw Usage(
        s"$place holds numbers, not names. Set the input option header=false if the file has no " +
          "header (its columns are then _c0, _c1, ...), or else header=true.")
    }
  }
}
