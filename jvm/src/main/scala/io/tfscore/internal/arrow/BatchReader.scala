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
 * They point into the message's own array, and are valid until that is overwritten.
 */
private[tfscore] final class BatchReader(schema: StructType) {
  private[this] val vectors = schema.fields.map(field => new ArrowVector(field.dataType))

  val columns: Array[ColumnVector] = vectors.map(vector => vector: ColumnVector)
  private[this] val cursor = new RowCursor(schema, columns)
  private[this] lazy val unsafe = new UnsafeRows(vectors)

  /** Reads a message, and returns its number of rows. */
  def load(bytes: Array[Byte]): Int = {
    val message = new MessageCursor(bytes)
    vectors.foreach(_.point(message))
    message.rows
  }

  /** One reused row. Numbers and arrays of numbers reach it without allocation. */
  def row(index: Int): InternalRow = cursor.row(index)

  /** The `count` rows that were loaded as unsafe rows, if their types are simple enough. */
  def unsafeRows(count: Int): Option[Iterator[InternalRow]] =
    if (unsafe.canHoldBatch) Some(unsafe.rows(count)) else None
}

/** Walks the nodes and buffers of the message at the start of `body`. */
private final class MessageCursor(val body: Array[Byte]) {
  private[this] val source = ByteBuffer.wrap(body).order(ByteOrder.LITTLE_ENDIAN)
  private[this] val bodyStart = 8 + source.getInt(4)
  source.position(8)
  private[this] val message = Message.getRootAsMessage(source.slice())
  private[this] val batch = message.header(new RecordBatch).asInstanceOf[RecordBatch]
  private[this] var nodes = 0
  private[this] var buffers = 0

  def rows: Int = batch.length.toInt

  /** Moves to the next array. */
  def nextNullCount(): Int = {
    nodes += 1
    batch.nodes(nodes - 1).nullCount.toInt
  }

  /** The length of the current array. */
  def length: Int = batch.nodes(nodes - 1).length.toInt

  /** Where the next buffer starts in `body`. */
  def nextBuffer(): Int = {
    buffers += 1
    bodyStart + batch.buffers(buffers - 1).offset.toInt
  }
}
