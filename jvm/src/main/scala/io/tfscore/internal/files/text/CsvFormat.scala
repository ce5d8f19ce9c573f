package io.tfscore
package internal
package files
package text

import java.util.Locale

import scala.util.control.NonFatal

import org.apache.spark.sql.catalyst.expressions.GenericInternalRow
import org.apache.spark.sql.types.{DataType, NumericType, StructType}

import bridge.{Split, Usage, Words}

/**
 * A job's CSV files. Each is matched to the job's columns by its own header, where it has one.
 *
 * @param names all of the job's columns, in the order in which a file without a header has them
 * @param endsRows whether each row ends with a separator, and the header does not
 * @param keepsAll whether a column that is not among `names` would be lost against the user's wish
 */
private[files] final case class CsvFormat(
    options: TextOptions,
    names: Seq[String],
    isDeclared: Boolean,
    endsRows: Boolean,
    keepsAll: Boolean)
    extends TextFormat {

  override def reader(files: TextFiles, columns: StructType): Split => Iterator[ParsedRow] = {
    val (parser, values) = (new CsvParser(options), new CsvValues(options))
    val converters = columns.fields.map(field => values.converter(field.dataType, isDeclared))
    val wanted = columns.fieldNames.map(names.indexOf(_))

    def convert(row: CsvRow, places: Array[Int]): ParsedRow = {
      val out = new Array[Any](places.length)
      var at = 0
      try {
        while (at < places.length) {
          val cell = row.cells(places(at))
          if (!values.isNull(cell)) out(at) = converters(at)(cell)
          at += 1
        }
        Right(new GenericInternalRow(out))
      } catch {
        case NonFatal(_) =>
          val (column, cell) = (columns(at), row.cells(places(at)))
          val cure = CsvFormat.cure(cell, column.dataType).fold("")(text => s" ($text)")
          TextFormat.bad(row.line, TextFormat.misfit(TextFormat.shown(cell), column) + cure)
      }
    }

    split =>
      open(files, parser, split).iterator.flatMap { file =>
        val places = wanted.map(file.places)
        for (missing <- wanted.find(file.places(_) < 0)) {
          // A first line that names no column may be a row, so it is not shown.
          val found =
            if (sharesName(file.header)) s"has ${Words.some(file.header)}."
            else s"its first line names none of them. ${CsvFormat.HeaderCure}"
          throw Usage(
            s"${split.path} does not have the job's columns: it lacks '${names(missing)}', and " +
              s"$found " +
              "For a title above the header, set the input option skipRows; to leave the file " +
              "out, pathGlobFilter; to skip each header and read by position, header=true and " +
              "enforceSchema=true.")
        }
        for (extra <- file.header.indices.diff(file.places).headOption if keepsAll) {
          throw Usage(
            s"${split.path} has a column '${file.header(extra)}' that the first file lacks, so " +
              "keep=* or example(*) would lose it. Name the columns, or score such files apart.")
        }
        file.rows.map { row =>
          if (row.leavesRange) {
            throw Usage(
              s"${split.path} has a quoted cell that runs over several lines, so it cannot be " +
                "read in ranges. Set the input option multiLine=true.")
          }
          row.fault.fold(convert(row, places))(TextFormat.bad(row.line, _))
        } ++ TextFormat.ending(file.lines)
      }
  }

  /** `None` if the split has no rows. */
  def open(files: TextFiles, parser: CsvParser, split: Split): Option[CsvFile] = {
    val hasHeader = CsvDialect.hasHeader(options)
    files.open(split)(top => if (hasHeader) parser.header(top) else None).map { case (top, lines) =>
      for (header <- top; fault <- header.fault) throw Usage(s"The header of ${split.path} $fault.")
      val byName = top.filter(_ => !options.flag("enforceSchema").contains(true))
      val isGuessed = byName.isEmpty && options.flag("header").isEmpty
      for (first <- top if isGuessed && !sharesName(CsvDialect.namesOf(first))) {
        throw Usage(
          s"The first line of ${split.path} names none of the job's columns, so it may be a row. " +
            s"${CsvFormat.HeaderCure} If it is a header, set header=true.")
      }
      val header = byName.fold(names)(CsvDialect.namesOf)
      val places = if (header == names) names.indices else names.indices.map(placeIn(header))
      val rows = parser.rows(lines, Some(header.size + (if (endsRows) 1 else 0)))
      CsvFile(header, places, lines, if (endsRows) rows.map(checkEnd) else rows)
    }
  }

  private def checkEnd(row: CsvRow): CsvRow =
    if (row.fault.nonEmpty || row.endsWithSeparator) row
    else row.copy(fault = Some("has more cells than the header"))

  private def sharesName(header: Seq[String]): Boolean =
    header.exists(name => names.exists(_.equalsIgnoreCase(name)))

  /** Case matters only where it has to. */
  private def placeIn(header: Seq[String])(column: Int): Int = Seq(
    header.indexOf(names(column)),
    header.indexWhere(_.equalsIgnoreCase(names(column)))
  ).find(_ >= 0).getOrElse(-1)
}

private[files] object CsvFormat {
  val LocaleCure =
    "set the input option locale: de-DE or fr-FR for decimal commas, de-DE for dots between " +
      "thousands, en-US for decimal points and commas between thousands; in a schema, such a " +
      "column must be a decimal"
  private val HeaderCure = "If the files have no header, set the input option header=false."
  private val NullWords = Set("NA", "N/A", "#N/A", "NULL", "NONE", "\\N")

  /** What to do about a cell that is not of its column's type. */
  private def cure(cell: String, dataType: DataType): Option[String] =
    if (NullWords(cell.toUpperCase(Locale.ROOT))) {
      Some(s"if it stands for no value, set the input option nullValue=$cell")
    } else if (!dataType.isInstanceOf[NumericType]) None
    else if (CsvValues.hasUnit(cell)) {
      Some("a percent or currency sign is not read; save the column as plain numbers, on the " +
        "scale that the model takes, such as 0.12 or 12 for 12%")
    } else Some(LocaleCure).filter(_ => cell.contains(',') || CsvValues.deniesPoint(cell))
}

/** @param places where each of the job's columns is in a row, or -1 */
private[files] final case class CsvFile(
    header: Seq[String],
    places: IndexedSeq[Int],
    lines: Lines,
    rows: Iterator[CsvRow])
