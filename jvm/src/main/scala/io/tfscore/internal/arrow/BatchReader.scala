package io.tfscore
package internal
package arrow

import java.nio.{ByteBuffer, ByteOrder}

import org.apache.arrow.flatbuf.{Message, RecordBatch}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.vectorized.ColumnVector

/**
 * Shows Spark the Arrow IPC messages of the native library, as columns or as rows.
 *
 * A message is first copied to the heap, in one piece, so that a row which outlives its task never
 * points at freed memory. Columns and rows are valid until the next `load`.
 */
private[tfscore] final class BatchReader(schema: StructType) {
  private[this] val body = new Bytes
  private[this] val vectors = schema.fields.map(field => new ArrowVector(field.dataType))

  val columns: Array[ColumnVector] = vectors.map(vector => vector: ColumnVector)
  private[this] val cursor = new RowCursor(schema, columns)
  private[this] lazy val unsafe = new UnsafeRows(vectors)

  /** Reads a message, and returns its number of rows. */
  def load(buffer: ByteBuffer): Int = {
    val message = new MessageCursor(buffer, body)
    vectors.foreach(_.point(message))
    message.rows
  }

  /** One reused row. Numbers and arrays of numbers reach it without allocation. */
  def row(index: Int): InternalRow = cursor.row(index)

  /** The `count` rows that were loaded as unsafe rows, if their types are simple enough. */
  def unsafeRows(count: Int): Option[Iterator[InternalRow]] =
    if (unsafe.canHoldBatch) Some(unsafe.rows(count)) else None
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
