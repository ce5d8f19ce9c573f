package io.tfscore
package internal
package arrow

import java.math.{BigDecimal => JavaDecimal, BigInteger}
import java.util.Arrays

import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarArray, ColumnarMap}
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

/** Shows Spark one Arrow array of a message's body, in place. */
private[arrow] final class ArrowVector(sparkType: DataType) extends ColumnVector(sparkType) {
  private[this] val stored = ArrowVector.storedType(sparkType)
  private[this] val children: Array[ArrowVector] = stored match {
    case ArrayType(element, _) => Array(new ArrowVector(element))
    case MapType(key, value, _) =>
      Array(new ArrowVector(new StructType().add("key", key).add("value", value)))
    case StructType(fields) => fields.map(field => new ArrowVector(field.dataType))
    case _ => Array.empty
  }

  private[this] var body: Array[Byte] = _
  private[this] var nulls = 0
  // Indices into the body. An array with no bitmap is all nulls.
  private[this] var validity = -1
  private[this] var offsets = 0
  private[this] var values = 0

  /** Takes this array's node and buffers, then its children's, from the message. */
  def point(message: MessageCursor): Unit = {
    body = message.body
    nulls = message.nextNullCount()
    if (stored != NullType) validity = message.nextBuffer()
    stored match {
      case NullType => nulls = message.length
      case _: StructType =>
      case _: ArrayType | _: MapType => offsets = message.nextBuffer()
      case _: StringType | _: VarcharType | _: CharType | BinaryType =>
        offsets = message.nextBuffer()
        values = message.nextBuffer()
      case _ => values = message.nextBuffer()
    }
    children.foreach(_.point(message))
  }

  /** Where a row's bytes or elements start, which is where those of the row before end. */
  def start(row: Int): Int = Platform.getInt(body, address(offsets, row, 4))

  /** Appends fixed-width values as they are. */
  def copyValues(from: Int, count: Int, width: Int, to: Bytes): Unit =
    to.addMemory(body, address(values, from, width), count.toLong * width)

  def copyValues(from: Int, count: Int, width: Int, to: Array[Byte], index: Int): Unit =
    System.arraycopy(body, values + from * width, to, index, count * width)

  override def hasNull: Boolean = nulls > 0
  override def numNulls: Int = nulls
  override def isNullAt(row: Int): Boolean = nulls > 0 && (validity < 0 || !bit(validity, row))
  override def getBoolean(row: Int): Boolean = bit(values, row)
  override def getByte(row: Int): Byte = body(values + row)
  override def getShort(row: Int): Short = Platform.getShort(body, address(values, row, 2))
  override def getInt(row: Int): Int = Platform.getInt(body, address(values, row, 4))
  override def getLong(row: Int): Long = Platform.getLong(body, address(values, row, 8))
  override def getFloat(row: Int): Float = Platform.getFloat(body, address(values, row, 4))
  override def getDouble(row: Int): Double = Platform.getDouble(body, address(values, row, 8))
  override def getChild(ordinal: Int): ArrowVector = children(ordinal)
  override def close(): Unit = ()

  override def getArray(row: Int): ColumnarArray =
    if (isNullAt(row)) null else new ColumnarArray(children(0), start(row), size(row))

  override def getMap(row: Int): ColumnarMap =
    if (isNullAt(row)) null
    else new ColumnarMap(children(0).getChild(0), children(0).getChild(1), start(row), size(row))

  override def getUTF8String(row: Int): UTF8String =
    if (isNullAt(row)) null else UTF8String.fromBytes(body, values + start(row), size(row))

  override def getBinary(row: Int): Array[Byte] =
    if (isNullAt(row)) null
    else Arrays.copyOfRange(body, values + start(row), values + start(row + 1))

  override def getDecimal(row: Int, precision: Int, scale: Int): Decimal =
    if (isNullAt(row)) null
    else if (precision <= Decimal.MAX_LONG_DIGITS) {
      Decimal.createUnsafe(Platform.getLong(body, address(values, row, 16)), precision, scale)
    } else {
      val bigEndian = Arrays.copyOfRange(body, values + row * 16, values + row * 16 + 16).reverse
      Decimal(new JavaDecimal(new BigInteger(bigEndian), scale), precision, scale)
    }

  def size(row: Int): Int = start(row + 1) - start(row)

  private def bit(buffer: Int, row: Int): Boolean =
    (body(buffer + (row >> 3)) & 1 << (row & 7)) != 0

  private def address(buffer: Int, row: Int, width: Int): Long =
    Platform.BYTE_ARRAY_OFFSET + buffer + row.toLong * width
}

private[arrow] object ArrowVector {
  def storedType(dataType: DataType): DataType = dataType match {
    case udt: UserDefinedType[_] => storedType(udt.sqlType)
    case other => other
  }
}
