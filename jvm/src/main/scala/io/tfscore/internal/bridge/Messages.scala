package io.tfscore
package internal
package bridge

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.types.StructType

/** The driver or executor that a request comes from; Rust's `Runtime` explains each field. */
private[tfscore] final case class ProcessInfo(
    settings: Map[String, String],
    executorCores: Int,
    taskCpus: Int,
    overheadBytes: Option[Long],
    hasFallback: Boolean,
    localDir: String,
    archiveDirs: Seq[String],
    pythons: Seq[String],
    gpus: Seq[String],
    shippedModel: Option[String],
    compiledModel: Option[String],
    shippedTokenizer: Option[String],
    opLibraries: Seq[String]) {

  def json: JsonNode = Json.message(
    "settings" -> settings,
    "executorCores" -> executorCores,
    "taskCpus" -> taskCpus,
    "overheadBytes" -> overheadBytes,
    "hasFallback" -> hasFallback,
    "localDir" -> localDir,
    "archiveDirs" -> archiveDirs,
    "pythons" -> pythons,
    "gpus" -> gpus,
    "shippedModel" -> shippedModel,
    "compiledModel" -> compiledModel,
    "shippedTokenizer" -> shippedTokenizer,
    "opLibraries" -> opLibraries
  )
}

/** A model fixed to one version and content, as the JSON that the native library knows it by. */
private[tfscore] final case class ModelRef(text: String) {
  @transient private lazy val reply = Reply.parse(text, "the model's reference")

  def json: JsonNode = reply.json

  /** The version folder, or the file, that the model was read from. */
  def path: String = reply("path").text

  /** The folder that holds `files`. */
  def root: String = reply("root").text

  def files: Seq[String] = reply("files").texts
  def bytes: Long = reply("bytes").long
  def fingerprint: String = reply("fingerprint").text
  def signature: Option[String] = reply("signature").optional.map(_.text)
  def tags: Seq[String] = reply("tags").texts
  def opLibraries: Seq[String] = reply("opLibraries").texts
  def engine: String = reply("engine").text
  def precision: String = reply("precision").text
  def isSavedModel: Boolean = reply("format").text == "savedModel"
  def isSelfContained: Boolean = Set("compiled", "hub", "onnx")(reply("format").text)
  def origin: Origin = Origin.read(reply("origin"))

  /** Whether it is on a server. `path` is then its address, and it has no files. */
  def isServed: Boolean = reply("served").optional.nonEmpty

  def servedVersion: Option[Long] = if (isServed) Some(reply("version").long) else None

  /** The paths of its tokenizer's and its configuration's files, by their usual names. */
  def companions: Seq[(String, String)] = reply("companions").fields.map(f => f._1 -> f._2.text)

  def tokenizer: Option[TokenizerRef] =
    reply("tokenizer").optional.map(found =>
      TokenizerRef(found("path").text, found("fingerprint").text))
}

private[tfscore] final case class TokenizerRef(path: String, fingerprint: String)

/**
 * @param table the inputs and outputs, as text
 * @param summary the same, for Python to lay out
 */
private[tfscore] final case class LoadedModel(ref: ModelRef, table: String, summary: JsonNode) {
  def json: JsonNode = Json.message("model" -> ref.json, "table" -> table, "summary" -> summary)
}

private[tfscore] object LoadedModel {
  def read(reply: Reply): LoadedModel =
    LoadedModel(ModelRef(reply("model").json.toString), reply("table").text, reply("summary").json)
}

/** What `tfscore inspect` prints, without `--json` and with it. */
private[tfscore] final case class Inspection(text: String, json: JsonNode)

private[tfscore] object Inspection {
  def read(reply: Reply): Inspection = Inspection(reply("text").text, reply("json").json)
}

private[tfscore] final case class FileEntry(
    path: String,
    length: Long,
    isDirectory: Boolean = false) {

  def json: JsonNode =
    Json.message("path" -> path, "length" -> length, "isDirectory" -> isDirectory)
}

/**
 * A byte range of a file of `length` bytes. It owns the records that start in it.
 *
 * @param folders its value of each partition column that the job reads
 */
private[tfscore] final case class Split(
    path: String,
    start: Long,
    end: Long,
    length: Long,
    folders: Seq[Option[String]] = Nil) {

  def json: JsonNode = {
    val range = Seq("path" -> path, "start" -> start, "end" -> end, "length" -> length)
    Json.obj(range :+ ("folders" -> Some(folders).filter(_.nonEmpty)): _*)
  }
}

private[tfscore] object Split {
  def readAll(reply: Reply): Seq[Split] = reply.items.map { split =>
    val folders = Json.elements(split.json.path("folders")).map(value => Option(value.textValue))
    Split(split("path").text, split("start").long, split("end").long, split("length").long, folders)
  }

  /** As an element of an RDD, which any serializer takes. */
  def toText(splits: Seq[Split]): String = Json.array(splits.map(_.json)).toString

  def fromText(text: String): Seq[Split] = readAll(Reply.parse(text, "a task's splits"))
}

/** How the native library reads a job's files. The JVM only hands it back. */
private[tfscore] final case class SourceSpec(json: JsonNode)

private[tfscore] final case class DescribedFiles(source: SourceSpec, schema: StructType)

private[tfscore] object DescribedFiles {
  def read(reply: Reply): DescribedFiles =
    DescribedFiles(SourceSpec(reply("source").json), reply("schema").schema)
}

/** The results of `predictInstances`: an object a row, with the columns of `schema`. */
private[tfscore] final case class Predictions(rows: Seq[JsonNode], schema: StructType)

private[tfscore] object Predictions {
  def read(reply: Reply): Predictions =
    Predictions(reply("rows").items.map(_.json), reply("schema").schema)
}

private[tfscore] final case class TensorFlowInfo(
    version: String,
    path: String,
    foundBy: String,
    cpuFeatures: Seq[String])

private[tfscore] object TensorFlowInfo {
  def read(reply: Reply): TensorFlowInfo = {
    val library = reply("library")
    TensorFlowInfo(
      library("version").text,
      library("path").text,
      library("foundBy").text,
      reply("cpuFeatures").texts)
  }
}

/** How many models this process has loaded, and how many it holds now. */
private[tfscore] final case class CacheStats(loads: Long, cached: Long)

private[tfscore] object CacheStats {
  def read(reply: Reply): CacheStats = CacheStats(reply("loads").long, reply("cached").long)
}
