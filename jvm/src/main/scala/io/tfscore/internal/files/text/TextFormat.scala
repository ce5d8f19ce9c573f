package io.tfscore
package internal
package files
package text

import org.apache.spark.sql.types.StructType

import bridge.Split

/** A format whose rows the JVM parses, so that the options of Spark's readers apply. */
private[files] trait TextFormat extends Serializable {
  def options: TextOptions

  /** Reads `columns` from the splits of one task. */
  def reader(files: TextFiles, columns: StructType): Split => Iterator[ParsedRow]
}

private[files] object TextFormat {
  private val MostShown = 200

  def bad(line: Line, fault: String): ParsedRow = {
    val place = if (line.number > 0) s"line ${line.number}" else "the line"
    val shown = line.text.take(MostShown) + (if (line.text.length > MostShown) "..." else "")
    Left(s"$place $fault: $shown")
  }

  /** What follows the last line: one bad row for the rest of a file that was cut. */
  def ending(lines: Lines): Iterator[ParsedRow] =
    if (lines.isCut) Iterator(Left("The file is damaged: its compressed data is cut short"))
    else Iterator.empty
}
