package io.tfscore
package internal
package bridge

import java.util.Base64

import scala.collection.immutable.ListMap

import com.fasterxml.jackson.databind.JsonNode
import com.fasterxml.jackson.databind.node.JsonNodeFactory
import org.apache.spark.ml.linalg.{Vector => MlVector, Vectors}
import org.apache.spark.sql.types._

/** Scala's and Java's values, to and from the JSON of `predictInstances`. */
private[tfscore] object Instances {
  def toJson(value: Any): JsonNode = value match {
    case null | None | _: String | _: Boolean | _: Int | _: Long => Json.of(value)
    case Some(inner) => toJson(inner)
    case number: Byte => Json.of(number.toInt)
    case number: Short => Json.of(number.toInt)
    case number: Float => toJson(number.toDouble)
    case number: Double if number.isNaN || number.isInfinite =>
      Json.obj("tfscore.float" -> s"$number")
    case number: Double => Json.of(number)
    case number: java.math.BigDecimal => JsonNodeFactory.instance.numberNode(number)
    case number: java.math.BigInteger => JsonNodeFactory.instance.numberNode(number)
    case number: BigDecimal => toJson(number.bigDecimal)
    case number: BigInt => toJson(number.bigInteger)
    case bytes: Array[Byte] => Json.obj("b64" -> Base64.getEncoder.encodeToString(bytes))
    case values: Array[_] => Json.array(values.toVector.map(toJson))
    case vector: MlVector => toJson(vector.toArray)
    case map: collection.Map[_, _] =>
      Json.obj(map.toSeq.map { case (key, inner) => (key.toString, toJson(inner)) }: _*)
    case values: Iterable[_] => Json.array(values.toVector.map(toJson))
    case values: java.util.Collection[_] => toJson(values.toArray)
    case map: java.util.Map[_, _] =>
      val result = Json.obj()
      map.forEach((key, inner) => result.replace(key.toString, toJson(inner)): Unit)
      result
    case other =>
      throw Usage(
        s"An instance holds a ${other.getClass.getName}; use numbers, strings, booleans, byte " +
          "arrays, and lists and maps of them.")
  }

  /** The rows of a reply, whose values have the types of `predict`'s columns. */
  def toScala(reply: Predictions): Seq[Map[String, Any]] = reply.rows.map(struct(_, reply.schema))

  def toJava(reply: Predictions): java.util.List[java.util.Map[String, AnyRef]] =
    forJava(toScala(reply)).asInstanceOf[java.util.List[java.util.Map[String, AnyRef]]]

  private def forJava(value: Any): AnyRef = value match {
    case map: Map[_, _] =>
      val result = new java.util.LinkedHashMap[Any, AnyRef]()
      for ((key, inner) <- map) result.put(key, forJava(inner))
      result
    case values: Seq[_] => java.util.Arrays.asList(values.map(forJava): _*)
    case other => other.asInstanceOf[AnyRef]
  }

  private def struct(node: JsonNode, schema: StructType): Map[String, Any] =
    ListMap(schema.map(field => field.name -> read(node.path(field.name), field.dataType)): _*)

  private def read(node: JsonNode, dataType: DataType): Any = dataType match {
    case _ if node.isNull || node.isMissingNode => null
    case BooleanType => node.asBoolean
    case ByteType => node.asInt.toByte
    case ShortType => node.asInt.toShort
    case IntegerType => node.asInt
    case LongType => node.asLong
    case FloatType => node.asText.toFloat
    case DoubleType => node.asText.toDouble
    case _: DecimalType => new java.math.BigDecimal(node.asText)
    case BinaryType => Base64.getDecoder.decode(node.path("b64").asText)
    case ArrayType(element, _) => Json.elements(node).map(read(_, element))
    case fields: StructType => struct(node, fields)
    case _: UserDefinedType[_] =>
      val values = if (node.isArray) node else node.path("values")
      Vectors.dense(Json.strings(values).map(_.toDouble).toArray)
    case _ => node.asText
  }
}
