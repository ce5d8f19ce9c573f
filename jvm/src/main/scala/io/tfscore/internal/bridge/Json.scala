package io.tfscore
package internal
package bridge

import com.fasterxml.jackson.core.JsonProcessingException
import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}
import com.fasterxml.jackson.databind.node.{ArrayNode, JsonNodeFactory, ObjectNode}
import com.fasterxml.jackson.databind.util.RawValue
import org.apache.spark.sql.types.{DataType, StructType}

/** Builds JSON, and reads a user's. [[Reply]] reads our own. */
private[tfscore] object Json {
  private val mapper = new ObjectMapper()
  private val nodes = JsonNodeFactory.instance

  def parse(text: String): JsonNode =
    try mapper.readTree(text)
    catch {
      case e: JsonProcessingException =>
        throw Usage(s"Expected JSON, but: ${e.getOriginalMessage}")
    }

  /** An object; a field whose value is `None` is left out. */
  def obj(fields: (String, Any)*): ObjectNode = {
    val result = nodes.objectNode()
    for ((name, value) <- fields if value != None) result.replace(name, of(value))
    result
  }

  /** An object for the native library, which wants every field: `None` is a null. */
  def message(fields: (String, Any)*): ObjectNode =
    obj(fields.map { case (name, value) => name -> of(value) }: _*)

  /** Valid JSON, which is written as it is. */
  def raw(text: String): JsonNode = nodes.rawValueNode(new RawValue(text))

  def array(values: Iterable[Any]): ArrayNode =
    values.foldLeft(nodes.arrayNode())((result, value) => result.add(of(value)))

  /** The JSON of a plain value, a collection, a pair, an `Option` or a Spark type. */
  def of(value: Any): JsonNode = value match {
    case null | None => nodes.nullNode()
    case Some(inner) => of(inner)
    case node: JsonNode => node
    case text: String => nodes.textNode(text)
    case flag: Boolean => nodes.booleanNode(flag)
    case number: Int => nodes.numberNode(number)
    case number: Long => nodes.numberNode(number)
    case number: Double => nodes.numberNode(number)
    case dataType: DataType => parse(dataType.json)
    case (first, second) => array(Seq(first, second))
    case map: collection.Map[_, _] => obj(map.toSeq.map { case (k, v) => (k.toString, v) }: _*)
    case values: Iterable[_] => array(values)
    case other => throw new IllegalArgumentException(s"No JSON for a ${other.getClass.getName}")
  }

  /** The elements of an array; none for a missing node. */
  def elements(node: JsonNode): Seq[JsonNode] = (0 until node.size).map(node.get(_))

  def strings(node: JsonNode): Seq[String] = elements(node).map(_.asText)

  /** The fields of an object, in order; none for a missing node. */
  def fields(node: JsonNode): Seq[(String, JsonNode)] = {
    val result = Vector.newBuilder[(String, JsonNode)]
    node.fieldNames.forEachRemaining(name => result += (name -> node.get(name)))
    result.result()
  }

  def stringMap(node: JsonNode): Map[String, String] =
    fields(node).map { case (name, value) => name -> value.asText }.toMap

  /** A field, unless it is absent or null. */
  def optional(node: JsonNode, name: String): Option[JsonNode] =
    Option(node.get(name)).filterNot(_.isNull)

  def schema(node: JsonNode): StructType = DataType.fromJson(node.toString).asInstanceOf[StructType]
}
