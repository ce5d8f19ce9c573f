package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{BoundReference, UnsafeProjection, UnsafeRow}
import org.apache.spark.sql.types.StructType
import org.apache.spark.unsafe.Platform

import arrow.Bytes

/** A queue of the `carried` columns of the rows being scored, end to end in one reused array. */
private final class WaitingRows(schema: StructType, carried: Seq[Int]) {
  private[this] val isEmpty = carried.isEmpty
  private[this] val isWholeRow = carried == schema.indices
  private[this] lazy val select = UnsafeProjection.create(carried.map { ordinal =>
    BoundReference(ordinal, schema(ordinal).dataType, nullable = true)
  })
  private[this] val queue = new Bytes
  private[this] val head = new UnsafeRow(carried.size)
  private[this] var position = Platform.BYTE_ARRAY_OFFSET.toLong
  private[this] var earlier = 0

  /** Those of the batch that is being filled. */
  def bytes: Int = queue.size - earlier

  /** Frees the rows that were taken. Those of a batch that is still being scored stay. */
  def startBatch(): Unit = {
    queue.dropFirst((position - Platform.BYTE_ARRAY_OFFSET).toInt)
    position = Platform.BYTE_ARRAY_OFFSET.toLong
    earlier = queue.size
  }

  def add(row: InternalRow): Unit = if (!isEmpty) {
    val unsafe = row match {
      case whole: UnsafeRow if isWholeRow => whole
      case _ => select(row)
    }
    queue.addLong(unsafe.getSizeInBytes.toLong)
    queue.addMemory(unsafe.getBaseObject, unsafe.getBaseOffset, unsafe.getSizeInBytes.toLong)
  }

  /** The oldest row, valid until the next call. */
  def take(): UnsafeRow = {
    if (!isEmpty) {
      val size = Platform.getLong(queue.array, position)
      head.pointTo(queue.array, position + 8, size.toInt)
      position += 8 + size
    }
    head
  }
}
