package io.tfscore
package internal
package files
package text

import java.text.DecimalFormatSymbols

import scala.util.Try

import org.apache.spark.sql.types.{DataType, DecimalType, DoubleType, FloatType, StructField}

import CsvValues.{MaybeGrouped, NoPoint, Point}
import bridge.Usage

/** Refuses CSV files that could be read in two ways, of which the wrong one would fail no row. */
private[files] object CsvDoubts {

  /** @param fed the positions of the columns that are fed as numbers */
  def refuseLocalised(format: CsvFormat, found: CsvSurvey.Found, fed: Seq[Int]): Unit =
    for (at <- fed.find(found.kinds(_).isLocalised) if format.options.get("locale").isEmpty) {
      throw Usage(
        s"Column '${format.names(at)}' has numbers with commas, or with dots between thousands; " +
          s"${CsvFormat.LocaleCure}.")
    }

  /** Whether a column of this type reads 1.250 as 1.25, although no locale has said so. */
  def assumesPoint(format: CsvFormat, dataType: DataType): Boolean = {
    val hasLocale = format.options.get("locale").nonEmpty
    def localeHasPoint =
      DecimalFormatSymbols.getInstance(format.options.csv.locale).getDecimalSeparator == '.'
    dataType match {
      case _: DecimalType => !hasLocale
      // As in Spark, a locale does not apply to these in a schema.
      case DoubleType | FloatType => !hasLocale || format.isDeclared && !localeHasPoint
      case _ => false
    }
  }

  /**
   * Beside 1.250.000 or 2,5, the cell 1.250 may well be above a thousand.
   *
   * @param fed the positions of the fed columns that assume a point
   */
  def refuseGrouped(format: CsvFormat, found: CsvSurvey.Found, fed: Seq[Int]): Unit = {
    // 1,250 fits either locale, but those with a decimal comma put no comma between cells.
    val hasCommaCells = format.options.csv.delimiter == ","
    val witness = found.kinds.indexWhere(k => k.any(NoPoint) || k.isLocalised && !hasCommaCells)
    val doubted = fed.find(at => found.kinds(at).any(MaybeGrouped) && !found.kinds(at).any(Point))
    for (at <- doubted if witness >= 0 || found.othersDenyPoint) {
      val other = format.names.lift(witness).fold("another column")(name => s"'$name'")
      throw Usage(
        s"Column '${format.names(at)}' has numbers such as 1.250, whose dot may group thousands, " +
          s"since $other has numbers with commas or with several dots. If it does, set the input " +
          "option locale=de-DE; in a schema, the column must then be a decimal. If it is a " +
          "decimal point, set locale=en-US.")
    }
  }

  /** A lone column is fed whatever its name, so a first row would pass for its header. */
  def refuseLoneHeader(format: CsvFormat, path: String, column: StructField): Unit = {
    val read = new CsvValues(format.options).converter(column.dataType, isDeclared = false)
    if (Try(read(column.name)).isSuccess) {
      throw Usage(
        s"$path has one column, and its first line, ${TextFormat.shown(column.name)}, names no " +
          "input, feed or kept column. Set the input option header=false if that line is a row, " +
          "or header=true if it is a header.")
    }
  }
}
