package io.tfscore
package internal
package arrow

import java.nio.{ByteBuffer, ByteOrder}

import com.google.flatbuffers.FlatBufferBuilder
import org.apache.arrow.flatbuf.{Buffer, FieldNode, Message, MessageHeader, MetadataVersion}
import org.apache.arrow.flatbuf.RecordBatch
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.vectorized.ColumnarBatch

/**
 * Turns Spark's rows into Arrow IPC messages.
 *
 * Of Arrow Java it uses only the message format, which is the same in every version.
 *
 * @param ordinals where each column of `schema` is in the rows
 */
private[tfscore] final class BatchWriter(schema: StructType, ordinals: Array[Int]) {
  def this(schema: StructType) = this(schema, schema.indices.toArray)

  private[this] val columns = schema.fields.map(field => ColumnWriter(field.dataType))
  private[this] val arrays = columns.flatMap(BatchWriter.depthFirst)
  private[this] val data = arrays.flatMap(_.data)
  private[this] val header = new FlatBufferBuilder()
  private[this] var count = 0

  def rows: Int = count

  /** The size of the values so far. */
  def bytes: Long = {
    var total = 0L
    var index = 0
    while (index < data.length) {
      total += data(index).size
      index += 1
    }
    total
  }

  def append(row: InternalRow): Unit = {
    var column = 0
    while (column < columns.length) {
      columns(column).add(row, ordinals(column))
      column += 1
    }
    count += 1
  }

  def append(batch: ColumnarBatch, from: Int, size: Int): Unit = {
    for (at <- columns.indices) columns(at).addRange(batch.column(ordinals(at)), from, size)
    count += size
  }

  /** Empties the batch into a direct buffer, which the thread's next `finish` reuses. */
  def finish(): ByteBuffer = {
    val buffers = arrays.flatMap(_.buffers)
    val starts = buffers.scanLeft(0L)((start, buffer) => BatchWriter.aligned(start + buffer.size))
    val metadata = describe(buffers, starts)
    val body = BatchWriter.aligned(8L + metadata.remaining).toInt
    val message = BatchWriter.directBuffer(body + starts.last)
    message.putInt(-1).putInt(body - 8).put(metadata)
    for (index <- buffers.indices) {
      message.position(body + starts(index).toInt)
      message.put(buffers(index).array, 0, buffers(index).size)
    }
    message.position(0)
    arrays.foreach(_.reset())
    count = 0
    message
  }

  /** The same, into a new array. */
  def finishToArray(): Array[Byte] = {
    val message = finish()
    val bytes = new Array[Byte](message.remaining)
    message.get(bytes)
    bytes
  }

  // A flatbuffer is built back to front.
  private def describe(buffers: Array[Bytes], starts: Array[Long]): ByteBuffer = {
    header.clear()
    RecordBatch.startNodesVector(header, arrays.length)
    for (array <- arrays.reverseIterator) {
      FieldNode.createFieldNode(header, array.length.toLong, array.nulls.toLong)
    }
    val nodes = header.endVector()
    RecordBatch.startBuffersVector(header, buffers.length)
    for (index <- buffers.indices.reverse) {
      Buffer.createBuffer(header, starts(index), buffers(index).size.toLong)
    }
    val places = header.endVector()
    RecordBatch.startRecordBatch(header)
    RecordBatch.addLength(header, count.toLong)
    RecordBatch.addNodes(header, nodes)
    RecordBatch.addBuffers(header, places)
    val batch = RecordBatch.endRecordBatch(header)
    Message.startMessage(header)
    Message.addVersion(header, MetadataVersion.V5)
    Message.addHeaderType(header, MessageHeader.RecordBatch)
    Message.addHeader(header, batch)
    Message.addBodyLength(header, starts.last)
    header.finish(Message.endMessage(header))
    header.dataBuffer().duplicate()
  }
}

private[tfscore] object BatchWriter {

  /** How many rows to take from a scan's batch between two checks of the bound on bytes. */
  final val StepRows = 128

  // Only the garbage collector frees a direct buffer, so tasks share their thread's.
  private val reused = new ThreadLocal[ByteBuffer]

  private def aligned(size: Long): Long = (size + 63) & ~63L

  private def depthFirst(column: ColumnWriter): List[ColumnWriter] =
    column :: column.children.flatMap(depthFirst)

  private def directBuffer(size: Long): ByteBuffer = {
    if (size > Bytes.Max) throw Bytes.tooLarge(size)
    if (reused.get == null || reused.get.capacity < size) {
      val capacity = (size + size / 2).max(1L << 16).min(Bytes.Max).toInt
      reused.set(ByteBuffer.allocateDirect(capacity).order(ByteOrder.LITTLE_ENDIAN))
    }
    val buffer = reused.get
    buffer.clear().limit(size.toInt)
    buffer
  }
}
