package io.tfscore
package internal
package bridge

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.types.StructType

/**
 * A job that the native library has checked on the driver.
 *
 * @param spec the JSON that tasks are opened with
 * @param inputs the index, in the planned schema, of each column to push
 * @param takesAll whether a star keeps or feeds every column
 * @param outputs the fetched columns, then `_error` unless `onError` is `fail`
 * @param maxErrors -1 for no limit
 * @param batchBytes the size at which a batch stops filling
 * @param extension that of its part files; empty if it writes none
 * @param digests of the tokenizer, the preprocessor and the labels, where the results depend on them
 * @param filesRead what the driver opened to make it besides the model, such as a file of labels
 */
private[tfscore] final case class Plan(
    spec: String,
    inputs: Seq[Int],
    takesAll: Boolean,
    outputs: StructType,
    onError: String,
    maxErrors: Long,
    deterministic: Boolean,
    batchBytes: Long,
    extension: String,
    digests: Map[String, String],
    filesRead: Seq[String] = Nil) {

  def json: JsonNode = Json.parse(spec)

  def skipsBadRows: Boolean = onError == "skip"
}

private[tfscore] object Plan {
  def read(reply: Reply): Plan = Plan(
    reply("spec").json.toString,
    reply("inputs").items.map(_.int),
    reply("takesAll").boolean,
    reply("outputs").schema,
    reply("onError").text,
    reply("maxErrors").long,
    reply("deterministic").boolean,
    reply("batchBytes").long,
    reply("extension").text,
    reply("digests").fields.map(field => field._1 -> field._2.text).toMap
  )
}

/** A new plan, and what the log should say of it. */
private[tfscore] final case class Planned(plan: Plan, bindings: Seq[String], warnings: Seq[String])

private[tfscore] object Planned {
  def read(reply: Reply): Planned =
    Planned(Plan.read(reply("plan")), reply("bindings").texts, reply("warnings").texts)
}

/** Where the results of a job go; Rust's `End`. */
private[tfscore] sealed abstract class End(val name: String)

private[tfscore] object End {
  case object Beside extends End("beside")
  case object Value extends End("value")
  case object Files extends End("files")
}

/**
 * What a model takes as a function.
 *
 * @param inputs those of its inputs that have no feed
 * @param columns those that its feeds name
 * @param isOpen whether a feed takes every column
 */
private[tfscore] final case class Parameters(
    inputs: Seq[String],
    columns: Seq[String],
    isOpen: Boolean) {
  def all: Seq[String] = (columns ++ inputs).distinct

  def has(name: String): Boolean = isOpen || all.exists(_.equalsIgnoreCase(name))
}

private[tfscore] object Parameters {
  def read(reply: Reply): Parameters =
    Parameters(reply("inputs").texts, reply("columns").texts, reply("isOpen").boolean)
}

/**
 * @param fetch the fetches, with lists in place of their files of class names
 * @param names those in each file, by its path in the spec
 */
private[tfscore] final case class HeldLabels(
    fetch: Seq[(String, String)],
    names: Map[String, Seq[String]])

private[tfscore] object HeldLabels {
  def read(reply: Reply): HeldLabels = HeldLabels(reply("fetch").pairs, namesIn(reply("names")))

  def namesIn(reply: Reply): Map[String, Seq[String]] =
    reply.fields.map(field => field._1 -> field._2.texts).toMap
}
