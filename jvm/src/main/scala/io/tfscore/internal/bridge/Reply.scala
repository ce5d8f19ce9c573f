package io.tfscore
package internal
package bridge

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.types.StructType

/**
 * JSON that tfscore itself wrote. A missing field, or one of another type, is an error.
 *
 * @param place what it is, for that error
 */
private[tfscore] final class Reply(val json: JsonNode, place: String) {
  def apply(field: String): Reply =
    if (json.has(field)) new Reply(json.get(field), s"$place.$field")
    else throw malformed(s"has no field '$field'")

  def text: String = expect(json.isTextual, "text").textValue
  def boolean: Boolean = expect(json.isBoolean, "a boolean").booleanValue
  def int: Int = expect(json.isIntegralNumber && json.canConvertToInt, "an int").intValue
  def long: Long = expect(json.isIntegralNumber && json.canConvertToLong, "a long").longValue
  def schema: StructType = Json.schema(expect(json.isObject, "a schema"))
  def texts: Seq[String] = items.map(_.text)
  def pairs: Seq[(String, String)] = items.map(_.texts).map(pair => pair(0) -> pair(1))

  /** `None` for a null. */
  def optional: Option[Reply] = if (json.isNull) None else Some(this)

  def items: Seq[Reply] =
    Json.elements(expect(json.isArray, "an array")).map(new Reply(_, s"$place[]"))

  def fields: Seq[(String, Reply)] =
    Json.fields(expect(json.isObject, "an object")).map(field => field._1 -> apply(field._1))

  private def expect(holds: Boolean, expected: String): JsonNode =
    if (holds) json else throw malformed(s"is of type ${json.getNodeType}, and not $expected")

  private def malformed(fault: String) =
    new TfScoreException("internal", s"internal error in tfscore: $place $fault")
}

private[tfscore] object Reply {
  def parse(text: String, place: String): Reply = new Reply(Json.parse(text), place)
}
