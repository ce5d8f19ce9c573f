package io.tfscore
package internal
package bridge

import com.fasterxml.jackson.databind.JsonNode
import com.fasterxml.jackson.databind.node.ObjectNode

/** The options that a user gave, as a JSON object under their snake_case names. */
private[tfscore] final case class OptionValues(text: String) {

  /** A fresh copy. */
  def json: ObjectNode = Json.parse(text).asInstanceOf[ObjectNode]

  def names: Seq[String] = Json.fields(json).map(_._1)

  /** Those of these options that `call` takes. */
  def only(call: String): OptionValues = {
    val kept = Lookup.optionsOf(call)
    OptionValues.of(Json.fields(json).filter(field => kept.contains(field._1)): _*)
  }

  def updated(name: String, value: Any): OptionValues =
    OptionValues.of(Json.fields(json) :+ (name -> value): _*)

  /** For `load` of a copy or an export; Rust's `StatedOrigin` explains the fields. */
  def withOrigin(origin: JsonNode): OptionValues = updated(Origin.OptionName, origin)

  /** Refuses an option that `call` would otherwise ignore. */
  def checkedFor(call: String): OptionValues = {
    val allowed = Lookup.optionsOf(call)
    val public = names.filterNot(name => call == "load" && name == Origin.OptionName)
    for (name <- public.find(!allowed.contains(_))) {
      throw Usage(s"$call has no option '$name'; its options are ${allowed.mkString(", ")}.")
    }
    this
  }
}

private[tfscore] object OptionValues {
  val empty: OptionValues = OptionValues("{}")

  /** A null or `None` is an option that was not given. */
  def of(options: (String, Any)*): OptionValues = fromJson(Json.obj(options: _*))

  def fromJson(json: JsonNode): OptionValues = {
    if (!json.isObject) throw Usage(s"Options are a JSON object; found ${json.getNodeType}.")
    OptionValues(Json.obj(Json.fields(json).filterNot(_._2.isNull): _*).toString)
  }
}
