package io.tfscore
package internal
package files

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.types.{StringType, StructType}

/** A job's files, with their format and schema known. */
private[files] trait Input {
  def schema: StructType

  /** The native reader, unless rows are pushed. */
  def source: Option[JsonNode]

  /** A reader whose way of dividing files suits this input. */
  def splitter: JsonNode

  def intake(plan: Plan): Intake[String]
}

private[files] object Input {
  private val Formats = Seq("tfrecord", "text", "parquet", "json", "csv")

  /** @param hint types that replace or add to the inferred ones */
  def describe(
      spark: SparkSession,
      files: Requests,
      options: Options,
      hint: Option[StructType]): Input = {
    val asked = options.json
    val format = Json.optional(asked, "input_format").map(_.asText) match {
      case Some(name) => Words.choose("input format", name, Formats)
      case None => files.call("detectFormat").asText
    }
    val formatOptions = Json.stringMap(asked.path("input_options"))
    def described(schema: Option[JsonNode]): Input =
      if (format == "json" || format == "csv") {
        new ParsedInput(spark, files, format, formatOptions, schema.map(SchemaOption.struct))
      } else new NativeInput(files.describe(format, formatOptions, schema))

    val declared = Json.optional(asked, "schema").map { schema =>
      if (schema.isTextual) SchemaOption.resolve(schema.asText, files.env.hadoopConf) else schema
    }
    val found = described(declared)
    hint.fold(found)(types => described(Some(Json.of(SchemaOption.hinted(found.schema, types)))))
  }

  private final class NativeInput(reply: JsonNode) extends Input {
    override val schema: StructType = Json.schema(reply.get("schema"))
    override val splitter: JsonNode = reply.get("source")
    override val source: Option[JsonNode] = Some(splitter)
    override def intake(plan: Plan): Intake[String] = Intake.NativeFiles
  }
}

/** Questions to the native library about a job's files. */
private[files] final class Requests(val env: Environment, host: Host, val listing: Listing) {
  private val runtime = env.runtime(None)
  private val files = listing.json

  def call(op: String, fields: (String, Any)*): JsonNode =
    Engine.call(op, runtime, host, (fields :+ ("files" -> files)): _*)

  def describe(format: String, options: Map[String, String], schema: Option[JsonNode]): JsonNode =
    call("describeFiles", "format" -> format, "options" -> options, "schema" -> schema)

  /** A reader of lines, made without looking at any file. */
  def textSource(split: Boolean): JsonNode = {
    val fields = Seq(
      "files" -> Nil,
      "format" -> "text",
      "options" -> Map("split" -> split.toString),
      "schema" -> new StructType().add("value", StringType))
    Engine.call("describeFiles", runtime, host, fields: _*).get("source")
  }
}
