package io.tfscore
package internal
package arrow

import java.nio.{ByteBuffer, ByteOrder}

import org.apache.arrow.flatbuf.{Message, RecordBatch}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{SpecificInternalRow, UnsafeArrayData}
import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarBatchRow}
import org.apache.spark.unsafe.Platform

/**
 * Shows Spark the Arrow IPC messages of the native library, as columns or as rows.
 *
 * A message is first copied to the heap, in one piece, so that a row which outlives its task never
 * points at freed memory. Columns and rows are valid until the next `load`.
 */
private[tfscore] final class BatchReader(schema: StructType) {
  private[this] val body = new Bytes
  private[this] val vectors = schema.fields.map(field => new ArrowVector(field.dataType))
  private[this] val current = new SpecificInternalRow(schema)
  private[this] val setters = schema.indices.map(setter).toArray

  val columns: Array[ColumnVector] = vectors.map(vector => vector: ColumnVector)

  /** Reads a message, and returns its number of rows. */
  def load(buffer: ByteBuffer): Int = {
    val message = new MessageCursor(buffer, body)
    vectors.foreach(_.point(message))
    message.rows
  }

  /** One reused row. Numbers and arrays of numbers reach it without allocation. */
  def row(index: Int): InternalRow = {
    var column = 0
    while (column < setters.length) {
      if (vectors(column).isNullAt(index)) current.setNullAt(column) else setters(column)(index)
      column += 1
    }
    current
  }

  private def setter(column: Int): Int => Unit = {
    val vector = vectors(column)
    val stored = ArrowVector.storedType(schema(column).dataType)
    val view = new ColumnarBatchRow(Array[ColumnVector](vector))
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
      case ArrayType(
            element @ (ByteType | ShortType | IntegerType | LongType | FloatType | DoubleType),
            _) =>
        val array = new NumberArray(vector, element.defaultSize)
        row => if (array.isUsable) current.update(column, array.at(row)) else general(row)
      case _ => general
    }
  }
}

/** The rows of a list column as one reused unsafe array, which Spark copies in bulk. */
private final class NumberArray(lists: ArrowVector, width: Int) {
  private[this] val numbers = lists.getChild(0)
  private[this] val bytes = new Bytes
  private[this] val array = new UnsafeArrayData

  def isUsable: Boolean = !numbers.hasNull

  def at(row: Int): UnsafeArrayData = {
    val count = lists.start(row + 1) - lists.start(row)
    bytes.clear()
    bytes.addLong(count.toLong)
    bytes.addZeros(UnsafeArrayData.calculateHeaderPortionInBytes(count) - 8)
    numbers.copyValues(lists.start(row), count, width, bytes)
    // Spark compares and hashes rows by their bytes, padding included.
    bytes.addZeros(-bytes.size & 7)
    array.pointTo(bytes.array, Platform.BYTE_ARRAY_OFFSET.toLong, bytes.size)
    array
  }
}

/** Walks the nodes and buffers of one message, whose body it copies into `into`. */
private final class MessageCursor(buffer: ByteBuffer, into: Bytes) {
  private[this] val source = buffer.duplicate().order(ByteOrder.LITTLE_ENDIAN)
  private[this] val bodyStart = 8 + source.getInt(4)
  source.position(8)
  private[this] val message = Message.getRootAsMessage(source.slice())
  private[this] val batch = message.header(new RecordBatch).asInstanceOf[RecordBatch]
  private[this] var nodes = 0
  private[this] var buffers = 0

  into.clear()
  into.extend(message.bodyLength)
  source.position(bodyStart)
  source.get(into.array, 0, into.size)

  def body: Array[Byte] = into.array
  def rows: Int = batch.length.toInt

  /** Moves to the next array. */
  def nextNullCount(): Int = {
    nodes += 1
    batch.nodes(nodes - 1).nullCount.toInt
  }

  /** The length of the current array. */
  def length: Int = batch.nodes(nodes - 1).length.toInt

  /** Where the next buffer starts in the body. */
  def nextBuffer(): Int = {
    buffers += 1
    batch.buffers(buffers - 1).offset.toInt
  }
}
