package io.tfscore
package internal
package files

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow
import org.apache.spark.sql.types.{IntegerType, StringType, StructType}
import org.apache.spark.unsafe.types.UTF8String

import bridge.Split
import hadoop.Environment
import text.{TextFiles, TextFormat}

/**
 * Reads a task's splits of CSV or JSON.
 *
 * @param parsed the columns to take from the files
 * @param columns the plan's inputs
 */
private[files] final class RowReader(
    env: Environment,
    format: TextFormat,
    parsed: StructType,
    columns: StructType)
    extends Serializable {

  /** As the native library takes parsed rows: with the index of their split, and why they are bad. */
  val schema: StructType = columns.add("split", IntegerType).add("reason", StringType)

  /** Gives `consume` the rows, in an object that is reused. */
  def read(splits: Seq[Split])(consume: Iterator[InternalRow] => Unit): Unit = {
    val files = new TextFiles(env, format.options)
    try {
      files.announce(splits)
      val rowsOf = format.reader(files, parsed)
      val ordinals = columns.fieldNames.map(parsed.fieldNames.indexOf(_))
      val types = columns.fields.map(_.dataType)
      val out = new GenericInternalRow(schema.length)
      consume(splits.iterator.zipWithIndex.flatMap { case (split, index) =>
        val path = UTF8String.fromString(split.path)
        rowsOf(split).map { row =>
          val values = row.getOrElse(null)
          var column = 0
          while (column < ordinals.length) {
            val at = ordinals(column)
            // The one column that is not parsed is `_file`.
            if (at < 0) out.update(column, path)
            else out.update(column, if (values == null) null else values.get(at, types(column)))
            column += 1
          }
          out.setInt(column, index)
          out.update(column + 1, row.fold(UTF8String.fromString, _ => null))
          out
        }
      })
    } finally files.close()
  }
}
