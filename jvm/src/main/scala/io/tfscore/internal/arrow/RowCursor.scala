package io.tfscore
package internal
package arrow

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{SpecificInternalRow, UnsafeArrayData}
import org.apache.spark.sql.execution.vectorized.WritableColumnVector
import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarBatchRow}
import org.apache.spark.unsafe.Platform

/**
 * Shows columns as one reused row. An array of numbers becomes an unsafe array in one copy, and is
 * copied in one piece from then on; Spark's own conversion goes an element at a time.
 */
private[tfscore] final class RowCursor(schema: StructType, columns: Array[ColumnVector]) {
  private[this] val current = new SpecificInternalRow(schema)
  private[this] val setters = schema.indices.map(setter).toArray

  def row(index: Int): InternalRow = {
    var column = 0
    while (column < setters.length) {
      if (columns(column).isNullAt(index)) current.setNullAt(column) else setters(column)(index)
      column += 1
    }
    current
  }

  private def setter(column: Int): Int => Unit = {
    val vector = columns(column)
    val stored = ArrowVector.storedType(schema(column).dataType)
    val view = new ColumnarBatchRow(Array(vector))
    val general = (row: Int) => {
      view.rowId = row
      current.update(column, view.get(0, stored))
    }
    stored match {
      case BooleanType => row => current.setBoolean(column, vector.getBoolean(row))
      case ByteType => row => current.setByte(column, vector.getByte(row))
      case ShortType => row => current.setShort(column, vector.getShort(row))
      case IntegerType => row => current.setInt(column, vector.getInt(row))
      case LongType => row => current.setLong(column, vector.getLong(row))
      case FloatType => row => current.setFloat(column, vector.getFloat(row))
      case DoubleType => row => current.setDouble(column, vector.getDouble(row))
      case ArrayType(element, _) if RowCursor.isNumber(element) =>
        val array = new NumberArray(element)
        row => if (array.read(vector, row)) current.update(column, array.value) else general(row)
      case _ => general
    }
  }
}

private[tfscore] object RowCursor {

  /** Whether the column vectors of every Spark can hold and give this type. */
  def isPlain(dataType: DataType): Boolean = dataType match {
    case ArrayType(element, _) => isPlain(element)
    case _: NumericType | _: StringType | BinaryType | BooleanType | DateType => true
    case _ => false
  }

  def isNumber(dataType: DataType): Boolean = dataType match {
    case ByteType | ShortType | IntegerType | LongType | FloatType | DoubleType => true
    case _ => false
  }
}

/** One reused unsafe array of numbers. */
private final class NumberArray(element: DataType) {
  private[this] val width = element.defaultSize
  private[this] val bytes = new Bytes
  val value = new UnsafeArrayData

  /** Takes a row of a list column, unless it may hold nulls or its layout is unknown. */
  def read(column: ColumnVector, row: Int): Boolean = column match {
    case lists: ArrowVector if !lists.getChild(0).hasNull =>
      val count = lists.start(row + 1) - lists.start(row)
      begin(count)
      lists.getChild(0).copyValues(lists.start(row), count, width, bytes)
      end()
    case lists: WritableColumnVector if !lists.arrayData.hasNull =>
      val count = lists.getArrayLength(row)
      begin(count)
      copy(lists.arrayData, lists.getArrayOffset(row), count)
      end()
    case _ => false
  }

  private def copy(numbers: ColumnVector, from: Int, count: Int): Unit = {
    def add(array: AnyRef, offset: Int) =
      bytes.addMemory(array, offset.toLong, count.toLong * width)
    element match {
      case _: FloatType => add(numbers.getFloats(from, count), Platform.FLOAT_ARRAY_OFFSET)
      case _: DoubleType => add(numbers.getDoubles(from, count), Platform.DOUBLE_ARRAY_OFFSET)
      case _: LongType => add(numbers.getLongs(from, count), Platform.LONG_ARRAY_OFFSET)
      case _: IntegerType => add(numbers.getInts(from, count), Platform.INT_ARRAY_OFFSET)
      case _: ShortType => add(numbers.getShorts(from, count), Platform.SHORT_ARRAY_OFFSET)
      case _ => add(numbers.getBytes(from, count), Platform.BYTE_ARRAY_OFFSET)
    }
  }

  private def begin(count: Int): Unit = {
    bytes.clear()
    bytes.addLong(count.toLong)
    bytes.addZeros(UnsafeArrayData.calculateHeaderPortionInBytes(count) - 8)
  }

  private def end(): Boolean = {
    // Spark compares and hashes rows by their bytes, padding included.
    bytes.addZeros(-bytes.size & 7)
    value.pointTo(bytes.array, Platform.BYTE_ARRAY_OFFSET.toLong, bytes.size)
    true
  }
}
