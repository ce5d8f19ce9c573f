package io.tfscore
package internal
package files
package text

import org.apache.spark.sql.types.{StructField, StructType}

import bridge.Split

/** A format whose rows the JVM parses, so that the options of Spark's readers apply. */
private[files] trait TextFormat extends Serializable {
  def options: TextOptions

  /** Reads `columns` from the splits of one task. */
  def reader(files: TextFiles, columns: StructType): Split => Iterator[ParsedRow]
}

private[files] object TextFormat {
  private val MostShown = 60

  /** `fault` must not quote the line, which may hold columns that the job does not use. */
  def bad(line: Line, fault: String): ParsedRow = Left(s"${line.place} $fault")

  /** A value of a column that the job reads. One of several lines may have swallowed other rows. */
  def shown(value: String): String =
    if (value.exists(c => c == '\n' || c == '\r')) "a value of several lines"
    else s"'${value.take(MostShown)}${if (value.length > MostShown) "..." else ""}'"

  def misfit(value: String, column: StructField): String =
    s"has $value in the column '${column.name}', which is read as ${column.dataType.simpleString}"

  /** What follows the last line: one bad row for the rest of a file that was cut. */
  def ending(lines: Lines): Iterator[ParsedRow] =
    if (lines.isCut) Iterator(Left("The file is damaged: its compressed data is cut short"))
    else Iterator.empty
}
