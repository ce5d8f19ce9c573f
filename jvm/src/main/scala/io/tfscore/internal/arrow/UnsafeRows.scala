package io.tfscore
package internal
package arrow

import java.util.Arrays

import org.apache.spark.sql.catalyst.expressions.{UnsafeArrayData, UnsafeRow}
import org.apache.spark.sql.types._
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.bitset.BitSetMethods

/**
 * Lays a batch out as Spark's unsafe rows, a column at a time. For hundreds of columns, Spark's
 * own projection is slow to compile and slow to run.
 *
 * A row is a bitmap of its nulls, a word for each column, then the values that a word cannot hold.
 */
private[arrow] final class UnsafeRows(columns: Array[ArrowVector]) {
  private[this] val bitmapBytes = UnsafeRow.calculateBitSetWidthInBytes(columns.length)
  private[this] val fixedBytes = bitmapBytes + 8L * columns.length
  private[this] val bytes = new Bytes
  private[this] val current = new UnsafeRow(columns.length)
  // Each row's `Platform` offset, and how much of it is filled.
  private[this] var starts, sizes = Array.emptyLongArray

  def canHoldBatch: Boolean = columns.forall { column =>
    column.dataType match {
      case ArrayType(element, _) => RowCursor.isNumber(element) && !column.getChild(0).hasNull
      case IntegerType | LongType | FloatType | DoubleType | StringType | BinaryType => true
      case _ => false
    }
  }

  /** One reused row, for each of the `count` that the columns now hold. */
  def rows(count: Int): Iterator[UnsafeRow] = {
    allocate(count)
    for (at <- columns.indices) {
      val (column, slot) = (columns(at), bitmapBytes + 8L * at)
      column.dataType match {
        case IntegerType | FloatType => putInts(column, slot, count)
        case LongType | DoubleType => putLongs(column, slot, count)
        case _ => putRanges(column, slot, count)
      }
      if (column.hasNull) putNulls(at, slot, count)
    }
    Iterator.tabulate(count) { row =>
      current.pointTo(bytes.array, starts(row), sizes(row).toInt)
      current
    }
  }

  private def allocate(count: Int): Unit = {
    if (starts.length < count) {
      starts = new Array[Long](count)
      sizes = new Array[Long](count)
    }
    Arrays.fill(sizes, fixedBytes)
    for (column <- columns if !RowCursor.isNumber(column.dataType)) {
      val layout = new Layout(column)
      for (row <- 0 until count) if (!column.isNullAt(row)) sizes(row) += layout.bytes(row)
    }
    bytes.clear()
    for (row <- 0 until count) starts(row) = bytes.extend(sizes(row))
    // Spark compares and hashes rows by their bytes, padding included.
    Arrays.fill(bytes.array, 0, bytes.size, 0.toByte)
    Arrays.fill(sizes, fixedBytes)
  }

  private def putInts(column: ArrowVector, slot: Long, count: Int): Unit = {
    val into = bytes.array
    var row = 0
    while (row < count) {
      Platform.putInt(into, starts(row) + slot, column.getInt(row))
      row += 1
    }
  }

  private def putLongs(column: ArrowVector, slot: Long, count: Int): Unit = {
    val into = bytes.array
    var row = 0
    while (row < count) {
      Platform.putLong(into, starts(row) + slot, column.getLong(row))
      row += 1
    }
  }

  private def putRanges(column: ArrowVector, slot: Long, count: Int): Unit = {
    val (into, layout) = (bytes.array, new Layout(column))
    var row = 0
    while (row < count) {
      if (!column.isNullAt(row)) {
        val length = layout.put(row, into, starts(row) + sizes(row))
        Platform.putLong(into, starts(row) + slot, sizes(row) << 32 | length)
        sizes(row) += layout.bytes(row)
      }
      row += 1
    }
  }

  private def putNulls(column: Int, slot: Long, count: Int): Unit =
    for (row <- 0 until count if columns(column).isNullAt(row)) {
      BitSetMethods.set(bytes.array, starts(row), column)
      Platform.putLong(bytes.array, starts(row) + slot, 0L)
    }
}

/** How a column of strings, or of arrays of numbers, lies at the end of an unsafe row. */
private final class Layout(column: ArrowVector) {
  private[this] val isArray = column.dataType.isInstanceOf[ArrayType]
  private[this] val values = if (isArray) column.getChild(0) else column
  private[this] val width = if (isArray) values.dataType.defaultSize else 1

  /** In whole words. */
  def bytes(row: Int): Long = (header(row) + width.toLong * column.size(row) + 7) & ~7L

  /** Writes a value over zeros, and returns the length that the row declares for it. */
  def put(row: Int, into: Array[Byte], offset: Long): Long = {
    if (isArray) Platform.putLong(into, offset, column.size(row).toLong)
    val index = (offset - Platform.BYTE_ARRAY_OFFSET).toInt + header(row)
    values.copyValues(column.start(row), column.size(row), width, into, index)
    if (isArray) bytes(row) else column.size(row).toLong
  }

  private def header(row: Int): Int =
    if (isArray) UnsafeArrayData.calculateHeaderPortionInBytes(column.size(row)) else 0
}
