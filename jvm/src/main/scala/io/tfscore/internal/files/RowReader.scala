package io.tfscore
package internal
package files

import com.fasterxml.jackson.databind.JsonNode
import org.apache.hadoop.fs.Path
import org.apache.spark.paths.SparkPath
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.types.{IntegerType, StringType, StructType}
import org.apache.spark.unsafe.types.UTF8String

/**
 * Reads a task's splits with one of Spark's parsers.
 *
 * @param parsed what `read` returns; its last column holds the text of a malformed row
 * @param columns the plan's inputs
 */
private[files] final class RowReader(
    read: PartitionedFile => Iterator[InternalRow],
    format: String,
    parsed: StructType,
    columns: StructType)
    extends Serializable {

  /** As the native library takes parsed rows: with the index of their split, and why they are bad. */
  val schema: StructType = columns.add("split", IntegerType).add("reason", StringType)

  /** The row is reused. */
  def rows(splits: JsonNode): Iterator[InternalRow] =
    Iterator.range(0, splits.size).flatMap(index => rowsOf(splits.get(index), index))

  private def rowsOf(split: JsonNode, index: Int): Iterator[InternalRow] = {
    val path = split.path("path").asText
    val start = split.path("start").asLong
    val length = split.path("end").asLong - start
    val location = SparkPath.fromPath(new Path(path))
    val file = PartitionedFile(
      InternalRow.empty,
      location,
      start,
      length,
      fileSize = split.path("length").asLong)
    val ordinals = columns.fieldNames.map(parsed.fieldNames.indexOf(_))
    val types = columns.fields.map(_.dataType)
    val malformed = parsed.length - 1
    val out = new GenericInternalRow(schema.length)
    // The one column that is not parsed is `_file`.
    for (column <- ordinals.indices if ordinals(column) < 0) {
      out.update(column, UTF8String.fromString(path))
    }
    out.setInt(ordinals.length, index)

    def convert(row: InternalRow): InternalRow = {
      var column = 0
      while (column < ordinals.length) {
        val at = ordinals(column)
        if (at >= 0) out.update(column, if (row.isNullAt(at)) null else row.get(at, types(column)))
        column += 1
      }
      val bad = !row.isNullAt(malformed)
      out.update(column + 1, if (bad) reason(row.getString(malformed)) else null)
      out
    }

    if (length == 0) Iterator.empty else open(file, path).map(convert)
  }

  /** Spark refuses a file whose header names other columns as it opens it. */
  private def open(file: PartitionedFile, path: String): Iterator[InternalRow] =
    try {
      val rows = read(file)
      if (rows.hasNext) rows else Iterator.empty
    } catch {
      case e: IllegalArgumentException if format == "csv" =>
        throw Usage(
          s"$path does not have the job's columns: ${e.getMessage}\nTo read every file by " +
            "position, whatever its header says, set the input option enforceSchema=true.")
    }

  private def reason(text: String): UTF8String = {
    val shown = if (text.length > 200) s"${text.take(200)}..." else text
    val expected = StructType(parsed.init).simpleString
    UTF8String.fromString(s"the row is not valid $format, or does not fit $expected: $shown")
  }
}

private[files] object RowReader {
  val FileColumn = "_file"
  val MalformedColumn = "_tfscore_malformed"
}
