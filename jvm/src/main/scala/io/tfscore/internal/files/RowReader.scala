package io.tfscore
package internal
package files

import com.fasterxml.jackson.databind.JsonNode
import org.apache.hadoop.fs.Path
import org.apache.spark.paths.SparkPath
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.types.StructType
import org.apache.spark.unsafe.types.UTF8String

/**
 * Reads a task's splits with one of Spark's parsers.
 *
 * @param parsed what `read` returns; its last column holds the text of a malformed row
 * @param schema the columns to push
 */
private[files] final class RowReader(
    read: PartitionedFile => Iterator[InternalRow],
    format: String,
    parsed: StructType,
    val schema: StructType)
    extends Serializable {

  /** The row is reused. */
  def rows(splits: JsonNode): Iterator[InternalRow] =
    Json.elements(splits).iterator.filter(_.path("length").asLong > 0).flatMap(rowsOf)

  private def rowsOf(split: JsonNode): Iterator[InternalRow] = {
    val path = split.path("path").asText
    val start = split.path("start").asLong
    val file = PartitionedFile(
      InternalRow.empty,
      SparkPath.fromPath(new Path(path)),
      start,
      split.path("end").asLong - start,
      fileSize = split.path("length").asLong)
    val ordinals = schema.fieldNames.map(parsed.fieldNames.indexOf(_))
    val types = schema.fields.map(_.dataType)
    val name = UTF8String.fromString(path)
    val malformed = parsed.length - 1
    val out = new GenericInternalRow(ordinals.length)
    read(file).map { row =>
      if (!row.isNullAt(malformed)) {
        throw new TfScoreException("row", s"$path: ${reason(row.getString(malformed))}")
      }
      var column = 0
      while (column < ordinals.length) {
        val at = ordinals(column)
        out.update(column, if (at < 0) name else if (row.isNullAt(at)) null else row.get(at, types(column)))
        column += 1
      }
      out
    }
  }

  private def reason(text: String): String = {
    val shown = if (text.length > 200) s"${text.take(200)}..." else text
    val expected = StructType(parsed.init).simpleString
    s"this row is not valid $format, or does not fit $expected: $shown"
  }
}

private[files] object RowReader {
  val FileColumn = "_file"
  val MalformedColumn = "_tfscore_malformed"
}
