package io.tfscore
package internal
package arrow

import org.apache.spark.sql.catalyst.expressions.{SpecializedGetters, UnsafeArrayData}
import org.apache.spark.sql.catalyst.util.ArrayData
import org.apache.spark.sql.execution.vectorized.WritableColumnVector
import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarArray}
import org.apache.spark.unsafe.Platform

import bridge.Usage

/** Gathers Spark's values into the buffers of one Arrow array. */
private[arrow] sealed abstract class ColumnWriter {
  protected[this] var count = 0
  private[this] var nullCount = 0
  // Written only up to the last null, so that a column without nulls pays nothing.
  private[this] val validity = new Bytes

  protected def addValue(from: SpecializedGetters, index: Int): Unit

  /** Fills the slot of a null. */
  protected def addFiller(): Unit

  /** Arrow's buffers for this type, after the validity bitmap. */
  def data: List[Bytes]

  def children: List[ColumnWriter] = Nil

  final def length: Int = count
  final def nulls: Int = nullCount

  final def add(from: SpecializedGetters, index: Int): Unit =
    if (from.isNullAt(index)) addNull()
    else {
      addValue(from, index)
      count += 1
    }

  final def addNull(): Unit = {
    coverValidity(count + 1)
    validity.array(count >> 3) = (validity.array(count >> 3) & ~(1 << (count & 7))).toByte
    addFiller()
    nullCount += 1
    count += 1
  }

  def addAll(values: ArrayData): Unit = {
    val size = values.numElements()
    var index = 0
    while (index < size) {
      add(values, index)
      index += 1
    }
  }

  def addRange(column: ColumnVector, from: Int, size: Int): Unit =
    addAll(new ColumnarArray(column, from, size))

  def buffers: List[Bytes] = {
    if (nullCount > 0) coverValidity(count)
    validity :: data
  }

  def reset(): Unit = {
    count = 0
    nullCount = 0
    validity.clear()
    data.foreach(_.clear())
  }

  private def coverValidity(slots: Int): Unit =
    while (validity.size * 8L < slots) validity.addByte(-1)
}

private[arrow] object ColumnWriter {
  def apply(dataType: DataType): ColumnWriter = dataType match {
    case NullType => new NullWriter
    case BooleanType => new BooleanWriter
    case ByteType | ShortType | IntegerType | LongType | FloatType | DoubleType | DateType |
        TimestampType | TimestampNTZType =>
      new NumberWriter(dataType)
    case decimal: DecimalType => new DecimalWriter(decimal)
    case _: StringType | _: VarcharType | _: CharType => new BytesWriter(isText = true)
    case BinaryType => new BytesWriter(isText = false)
    case ArrayType(element, _) => new ListWriter(apply(element))
    case MapType(key, value, _) => new MapWriter(apply(key), apply(value))
    case StructType(fields) => new StructWriter(fields.map(field => apply(field.dataType)))
    case udt: UserDefinedType[_] => apply(udt.sqlType)
    case other => throw Usage(s"tfscore cannot read the type ${other.simpleString}; cast it first.")
  }

  private final class NullWriter extends ColumnWriter {
    override protected def addValue(from: SpecializedGetters, index: Int): Unit = ()
    override protected def addFiller(): Unit = ()
    override def data: List[Bytes] = Nil
    override def buffers: List[Bytes] = Nil
  }

  private final class BooleanWriter extends ColumnWriter {
    private[this] val bits = new Bytes
    override val data: List[Bytes] = List(bits)

    override protected def addValue(from: SpecializedGetters, index: Int): Unit = {
      addFiller()
      if (from.getBoolean(index)) {
        bits.array(count >> 3) = (bits.array(count >> 3) | 1 << (count & 7)).toByte
      }
    }

    override protected def addFiller(): Unit = if ((count & 7) == 0) bits.addByte(0)
  }

  private final class NumberWriter(dataType: DataType) extends ColumnWriter {
    private[this] val width = dataType.defaultSize
    private[this] val isFloating = dataType == FloatType || dataType == DoubleType
    private[this] val values = new Bytes
    override val data: List[Bytes] = List(values)

    override protected def addValue(from: SpecializedGetters, index: Int): Unit = width match {
      case 4 if isFloating => values.addInt(java.lang.Float.floatToRawIntBits(from.getFloat(index)))
      case 4 => values.addInt(from.getInt(index))
      case 8 if isFloating =>
        values.addLong(java.lang.Double.doubleToRawLongBits(from.getDouble(index)))
      case 8 => values.addLong(from.getLong(index))
      case 2 => values.addShort(from.getShort(index))
      case _ => values.addByte(from.getByte(index))
    }

    override protected def addFiller(): Unit = values.addZeros(width)

    /** An unsafe array is a count, a bitmap of its nulls, then its values as Arrow has them. */
    override def addAll(array: ArrayData): Unit = array match {
      case unsafe: UnsafeArrayData if !hasNull(unsafe) =>
        val size = unsafe.numElements()
        val start = unsafe.getBaseOffset + UnsafeArrayData.calculateHeaderPortionInBytes(size)
        values.addMemory(unsafe.getBaseObject, start, size.toLong * width)
        count += size
      case _ => super.addAll(array)
    }

    override def addRange(column: ColumnVector, from: Int, size: Int): Unit = column match {
      case numbers: ArrowVector if !numbers.hasNull =>
        numbers.copyValues(from, size, width, values)
        count += size
      case _ if column.hasNull || width < 4 => super.addRange(column, from, size)
      case _ =>
        val at = values.extend(size.toLong * width)
        val into = values.array
        var i = 0
        // A loop a type, so that each compiles to a plain copy.
        if (width == 4 && isFloating) {
          while (i < size) {
            Platform.putFloat(into, at + 4L * i, column.getFloat(from + i)); i += 1
          }
        } else if (width == 4) {
          while (i < size) { Platform.putInt(into, at + 4L * i, column.getInt(from + i)); i += 1 }
        } else if (isFloating) {
          while (i < size) {
            Platform.putDouble(into, at + 8L * i, column.getDouble(from + i)); i += 1
          }
        } else {
          while (i < size) { Platform.putLong(into, at + 8L * i, column.getLong(from + i)); i += 1 }
        }
        count += size
    }

    private def hasNull(array: UnsafeArrayData): Boolean = {
      var words = (array.numElements() + 63) >> 6
      var nullBits = 0L
      while (words > 0) {
        nullBits |= Platform.getLong(array.getBaseObject, array.getBaseOffset + 8L * words)
        words -= 1
      }
      nullBits != 0
    }
  }

  private final class DecimalWriter(decimal: DecimalType) extends ColumnWriter {
    private[this] val values = new Bytes
    override val data: List[Bytes] = List(values)

    override protected def addValue(from: SpecializedGetters, index: Int): Unit = {
      val value = from.getDecimal(index, decimal.precision, decimal.scale)
      if (decimal.precision <= Decimal.MAX_LONG_DIGITS && value.scale == decimal.scale) {
        values.addLong(value.toUnscaledLong)
        values.addLong(value.toUnscaledLong >> 63)
      } else {
        val unscaled = value.toJavaBigDecimal.setScale(decimal.scale).unscaledValue
        values.addLong(unscaled.longValue)
        values.addLong(unscaled.shiftRight(64).longValue)
      }
    }

    override protected def addFiller(): Unit = values.addZeros(16)
  }

  /** A column whose values are ranges of something else. */
  private abstract class RangeWriter extends ColumnWriter {
    protected[this] final val offsets = new Bytes
    offsets.addInt(0)

    protected def end: Int

    override protected final def addFiller(): Unit = offsets.addInt(end)

    override final def reset(): Unit = {
      super.reset()
      offsets.addInt(0)
    }
  }

  private final class BytesWriter(isText: Boolean) extends RangeWriter {
    private[this] val values = new Bytes
    override val data: List[Bytes] = List(offsets, values)
    override protected def end: Int = values.size

    override protected def addValue(from: SpecializedGetters, index: Int): Unit = {
      if (isText) {
        val text = from.getUTF8String(index)
        values.addMemory(text.getBaseObject, text.getBaseOffset, text.numBytes.toLong)
      } else {
        val bytes = from.getBinary(index)
        values.addMemory(bytes, Platform.BYTE_ARRAY_OFFSET.toLong, bytes.length.toLong)
      }
      offsets.addInt(end)
    }

    override def addRange(column: ColumnVector, from: Int, size: Int): Unit = column match {
      case strings: ArrowVector if !strings.hasNull && size > 0 =>
        val first = strings.start(from)
        val shift = end - first
        strings.copyValues(first, strings.start(from + size) - first, 1, values)
        for (row <- from until from + size) offsets.addInt(strings.start(row + 1) + shift)
        count += size
      case _ => super.addRange(column, from, size)
    }
  }

  private final class ListWriter(elements: ColumnWriter) extends RangeWriter {
    override val data: List[Bytes] = List(offsets)
    override def children: List[ColumnWriter] = List(elements)
    override protected def end: Int = elements.length

    override protected def addValue(from: SpecializedGetters, index: Int): Unit = {
      elements.addAll(from.getArray(index))
      offsets.addInt(end)
    }

    override def addRange(column: ColumnVector, from: Int, size: Int): Unit = column match {
      case lists: WritableColumnVector if !lists.hasNull =>
        addRuns(from, size)(lists.arrayData, lists.getArrayOffset, lists.getArrayLength)
      case lists: ArrowVector if !lists.hasNull =>
        addRuns(from, size)(lists.getChild(0), lists.start, lists.size)
      case _ => super.addRange(column, from, size)
    }

    /** The elements of lists that lie end to end are taken in one piece. */
    private def addRuns(from: Int, size: Int)(
        all: ColumnVector,
        startOf: Int => Int,
        lengthOf: Int => Int): Unit = {
      var row = from
      while (row < from + size) {
        val start = startOf(row)
        var taken = 0
        do {
          taken += lengthOf(row)
          offsets.addInt(end + taken)
          row += 1
        } while (row < from + size && startOf(row) == start + taken)
        elements.addRange(all, start, taken)
      }
      count += size
    }
  }

  private final class MapWriter(keys: ColumnWriter, values: ColumnWriter) extends RangeWriter {
    private[this] val entries = new StructWriter(Array(keys, values))
    override val data: List[Bytes] = List(offsets)
    override def children: List[ColumnWriter] = List(entries)
    override protected def end: Int = keys.length

    override protected def addValue(from: SpecializedGetters, index: Int): Unit = {
      val map = from.getMap(index)
      keys.addAll(map.keyArray())
      values.addAll(map.valueArray())
      entries.countAdded(map.numElements())
      offsets.addInt(end)
    }
  }

  private final class StructWriter(fields: Array[ColumnWriter]) extends ColumnWriter {
    override def data: List[Bytes] = Nil
    override def children: List[ColumnWriter] = fields.toList

    /** Counts structs whose fields were added directly. */
    def countAdded(structs: Int): Unit = count += structs

    override protected def addValue(from: SpecializedGetters, index: Int): Unit = {
      val struct = from.getStruct(index, fields.length)
      var field = 0
      while (field < fields.length) {
        fields(field).add(struct, field)
        field += 1
      }
    }

    override protected def addFiller(): Unit = fields.foreach(_.addNull())
  }
}
