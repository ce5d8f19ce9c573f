package io.tfscore
package internal

import java.time.{Instant, LocalDate}

import scala.util.Random

import org.apache.spark.sql.Row
import org.apache.spark.sql.catalyst.{CatalystTypeConverters, InternalRow}
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection
import org.apache.spark.sql.types._
import org.scalatest.funsuite.AnyFunSuite

import arrow.{BatchReader, BatchWriter}

class BatchSuite extends AnyFunSuite {
  private val random = new Random(1)
  private val flatTypes = StructType.fromDDL(
    "a boolean, b byte, c short, d int, e long, f float, g double, h string, i binary, j date, " +
      "k timestamp, l decimal(9,2), m decimal(30,4), n void").map(_.dataType)

  private def anyType(depth: Int): DataType = random.nextInt(if (depth == 0) 1 else 5) match {
    case 0 => flatTypes(random.nextInt(flatTypes.size))
    case 1 => new StructType().add("a", anyType(depth - 1)).add("b", anyType(depth - 1))
    case 2 => MapType(IntegerType, anyType(depth - 1))
    case _ => ArrayType(anyType(depth - 1))
  }

  private def anyValue(dataType: DataType, nulls: Double): Any = dataType match {
    case _ if dataType == NullType || random.nextDouble() < nulls => null
    case BooleanType => random.nextBoolean()
    case ByteType => random.nextInt().toByte
    case ShortType => random.nextInt().toShort
    case IntegerType => random.nextInt()
    case LongType => random.nextLong()
    case FloatType => random.nextFloat()
    case DoubleType => random.nextGaussian()
    case BinaryType => Array.fill(random.nextInt(9))(random.nextInt().toByte)
    case DateType => LocalDate.ofEpochDay(random.nextInt(30000).toLong)
    case TimestampType => Instant.ofEpochMilli(random.nextInt().toLong)
    case decimal: DecimalType =>
      val digits = BigInt(decimal.precision * 3, random) * (random.nextInt(3) - 1)
      new java.math.BigDecimal(digits.bigInteger, decimal.scale)
    case ArrayType(element, _) =>
      Seq.fill(Seq(0, 1, 3, 70)(random.nextInt(4)))(anyValue(element, nulls))
    case MapType(_, value, _) => (0 until random.nextInt(3)).map(_ -> anyValue(value, nulls)).toMap
    case StructType(fields) => Row.fromSeq(fields.toSeq.map(f => anyValue(f.dataType, nulls)))
    case _ => random.nextString(random.nextInt(5))
  }

  test("random rows of random types come back from Arrow as they went in, batch after batch") {
    for (_ <- 0 until 40) {
      val schema = StructType((0 until 4).map(at => StructField(s"c$at", anyType(at % 3))))
      val (writer, reader) = (new BatchWriter(schema), new BatchReader(schema))
      val toInternal = CatalystTypeConverters.createToCatalystConverter(schema)
      val toUnsafe = UnsafeProjection.create(schema)
      def shown(row: InternalRow) = comparable(toUnsafe(row).copy(), schema)
      for ((size, nulls, unsafe) <- Seq((20, 0.3, true), (9, 0.0, true), (70, 0.01, false))) {
        val rows = Seq.fill(size)(anyValue(schema, nulls)).filter(_ != null)
          .map(toInternal(_).asInstanceOf[InternalRow])
        rows.foreach(row => writer.append(if (unsafe) toUnsafe(row) else row))
        assert(reader.load(writer.finishToArray()) == rows.size)
        for (at <- rows.indices) assert(shown(reader.row(at)) == shown(rows(at)), schema.toDDL)
      }
    }
  }

  test("the unsafe rows of a batch have the bytes of Spark's own") {
    val types = StructType
      .fromDDL("a int, b long, c float, d double, e string, f binary, g array<byte>, h array<long>")
      .map(_.dataType)
    for (width <- Seq(0, 1, 8, 64, 65)) {
      val schema = StructType((0 until width).map(at => StructField(s"c$at", types(at % 8))))
      val (writer, reader) = (new BatchWriter(schema), new BatchReader(schema))
      val toInternal = CatalystTypeConverters.createToCatalystConverter(schema)
      val toUnsafe = UnsafeProjection.create(schema)
      for ((size, nulls) <- Seq((30, 0.0), (5, 1.0), (70, 0.2))) {
        def value(field: StructField) =
          if (random.nextDouble() < nulls) null else anyValue(field.dataType, 0)
        val rows = List.fill(size)(toInternal(Row.fromSeq(schema.map(value))))
          .map(row => toUnsafe(row.asInstanceOf[InternalRow]).copy())
        rows.foreach(writer.append)
        assert(
          reader.unsafeRows(reader.load(writer.finishToArray())).get.map(_.copy()).toList == rows)
      }
    }
  }

  /** Plain values, with bytes as sequences so that they compare by content. */
  private def comparable(row: InternalRow, schema: StructType): Any = {
    def plain(value: Any): Any = value match {
      case bytes: Array[Byte] => bytes.toList
      case struct: Row => struct.toSeq.map(plain).toList
      case map: collection.Map[_, _] => map.map { case (key, inner) => (key, plain(inner)) }.toMap
      case values: Iterable[_] => values.map(plain).toList
      case other => other
    }
    plain(CatalystTypeConverters.convertToScala(row, schema))
  }
}
