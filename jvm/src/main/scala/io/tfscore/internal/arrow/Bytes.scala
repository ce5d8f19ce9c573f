package io.tfscore
package internal
package arrow

import java.util.Arrays

import org.apache.spark.unsafe.Platform

/** A reused byte array that grows as it is appended to. */
private[tfscore] final class Bytes {
  private[this] var data = new Array[Byte](256)
  private[this] var used = 0

  def array: Array[Byte] = data
  def size: Int = used
  def clear(): Unit = used = 0

  def dropFirst(count: Int): Unit = {
    used -= count
    System.arraycopy(data, count, data, 0, used)
  }

  /** Appends `count` bytes of any value, and returns their `Platform` offset. It may move `array`. */
  def extend(count: Long): Long = {
    val start = used
    if (count > data.length - start) grow(start + count)
    used = start + count.toInt
    Platform.BYTE_ARRAY_OFFSET.toLong + start
  }

  def addByte(value: Byte): Unit = {
    val at = extend(1)
    Platform.putByte(data, at, value)
  }

  def addShort(value: Short): Unit = {
    val at = extend(2)
    Platform.putShort(data, at, value)
  }

  def addInt(value: Int): Unit = {
    val at = extend(4)
    Platform.putInt(data, at, value)
  }

  def addLong(value: Long): Unit = {
    val at = extend(8)
    Platform.putLong(data, at, value)
  }

  def addZeros(count: Int): Unit = {
    extend(count.toLong)
    Arrays.fill(data, used - count, used, 0.toByte)
  }

  def addMemory(base: AnyRef, offset: Long, count: Long): Unit = {
    val at = extend(count)
    Platform.copyMemory(base, offset, data, at, count)
  }

  private def grow(needed: Long): Unit = {
    if (needed > Bytes.Max) throw Bytes.tooLarge(needed)
    data = Arrays.copyOf(data, (data.length * 2L).max(needed).min(Bytes.Max).toInt)
  }
}

private[tfscore] object Bytes {
  val Max: Long = Int.MaxValue - 1024L

  def tooLarge(bytes: Long): TfScoreException = new TfScoreException(
    "limit",
    s"A batch of rows takes $bytes bytes, past Arrow's limit of 2 GiB; lower " +
      "spark.tfscore.limit.batchBytes, or make the rows smaller.")
}
