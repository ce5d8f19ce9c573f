package io.tfscore
package internal

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.types.StructType
import org.slf4j.LoggerFactory

/**
 * A job that the native library has checked on the driver.
 *
 * @param spec the JSON that tasks are opened with
 * @param inputs the index, in the planned schema, of each column to push
 * @param outputs the fetched columns, then `_error` unless `onError` is `fail`
 * @param maxErrors -1 for no limit
 * @param batchBytes the size at which a batch stops filling
 */
private[tfscore] final case class Plan(
    spec: String,
    inputs: Seq[Int],
    outputs: StructType,
    onError: String,
    maxErrors: Long,
    deterministic: Boolean,
    batchBytes: Long,
    extension: String) {

  def json: JsonNode = Json.parse(spec)

  /** The same job with only these fetched columns. */
  def prune(env: Environment, kept: Seq[String]): Plan =
    Plan.fromReply(Engine.withFiles("prune", env, None, "plan" -> json, "outputs" -> kept))
}

private[tfscore] object Plan {
  private val log = LoggerFactory.getLogger("io.tfscore")

  /** Checks a job, and logs its bindings and warnings. Options that are not a plan's are ignored. */
  def make(
      env: Environment,
      model: Option[PinnedModel],
      schema: StructType,
      source: Option[JsonNode],
      writes: Boolean,
      options: Options): Plan = {
    val names = Options.scoring ++ (if (writes) Options.writing.filter(_ != "mode") else Nil)
    val reply = Engine.withFiles(
      "plan",
      env,
      model,
      "model" -> model.map(_.json),
      "schema" -> schema,
      "source" -> source,
      "writes" -> writes,
      "options" -> options.only(names).json)
    Json.strings(reply.path("bindings")).foreach(log.info(_))
    Json.strings(reply.path("warnings")).foreach(log.warn(_))
    fromReply(reply)
  }

  private def fromReply(reply: JsonNode): Plan = Plan(
    reply.get("plan").toString,
    Json.elements(reply.path("inputs")).map(_.asInt),
    Json.schema(reply.get("outputs")),
    reply.path("onError").asText,
    reply.path("maxErrors").asLong,
    reply.path("deterministic").asBoolean,
    reply.path("batchBytes").asLong,
    reply.path("extension").asText("")
  )
}
