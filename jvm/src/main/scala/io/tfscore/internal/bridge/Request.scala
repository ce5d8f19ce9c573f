package io.tfscore
package internal
package bridge

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.types.StructType

/** A request to the native library, outside a task, whose reply is an `R`. */
private[tfscore] final class Request[R] private (
    name: String,
    fields: Seq[(String, Any)],
    read: String => R) {

  def send(process: ProcessInfo, host: Host = NoFiles): R = {
    val request = Json.message(name -> Json.message(fields: _*))
    val call = Json.message("runtime" -> process.json, "request" -> request)
    read(Request.call(Json.message("request" -> call), host))
  }
}

/** One method for each variant of Rust's `api::Request`. */
private[tfscore] object Request {
  def load(path: String, options: OptionValues): Request[LoadedModel] =
    of("load", "path" -> path, "options" -> options.json)(LoadedModel.read)

  /** `None` if there is no model at the path. */
  def inspectModel(path: String, options: OptionValues): Request[Option[Inspection]] =
    of("inspectModel", "path" -> path, "options" -> options.json)(_.optional.map(Inspection.read))

  /** What Python must export before the model at the path can be loaded, if anything. */
  def findUnexported(path: String, options: OptionValues): Request[Option[Unexported]] =
    of("findUnexported", "path" -> path, "options" -> options.json)(_.optional.map(Unexported.read))

  def inspectRecords(files: Seq[FileEntry]): Request[Inspection] =
    of("inspectRecords", "files" -> files.map(_.json))(Inspection.read)

  def detectFormat(files: Seq[FileEntry]): Request[String] =
    of("detectFormat", "files" -> files.map(_.json))(_.text)

  /**
   * @param schema a Spark schema or GDMix metadata; without one, the files are sampled
   * @param isInferred whether `schema` came from a sample, and so may lack columns
   */
  def describeFiles(
      files: Seq[FileEntry],
      format: String,
      options: Map[String, String],
      schema: Option[JsonNode],
      isInferred: Boolean = false): Request[DescribedFiles] =
    of(
      "describeFiles",
      "files" -> files.map(_.json),
      "format" -> format,
      "options" -> options,
      "schema" -> schema,
      "isInferred" -> isInferred)(DescribedFiles.read)

  /** The splits of each task. */
  def planTasks(
      source: SourceSpec,
      files: Seq[FileEntry],
      shards: Option[Int],
      parallelism: Int,
      maxTaskBytes: Long): Request[Seq[Seq[Split]]] =
    of(
      "planTasks",
      "source" -> source.json,
      "files" -> files.map(_.json),
      "shards" -> shards,
      "parallelism" -> parallelism,
      "maxTaskBytes" -> maxTaskBytes)(_.items.map(Split.readAll))

  def plan(
      model: Option[ModelRef],
      schema: StructType,
      source: Option[SourceSpec],
      end: End,
      options: OptionValues): Request[Planned] =
    of(
      "plan",
      "model" -> model.map(_.json),
      "schema" -> schema,
      "source" -> source.map(_.json),
      "end" -> end.name,
      "options" -> options.json)(Planned.read)

  /** What a model takes as a function. It fails on an option that a function cannot have. */
  def parameters(model: ModelRef, options: OptionValues): Request[Parameters] =
    of("parameters", "model" -> model.json, "options" -> options.json)(Parameters.read)

  /** The feeds of a function whose only `parameter` is given as several `columns`. */
  def joinColumns(
      model: ModelRef,
      options: OptionValues,
      parameter: String,
      columns: Seq[String]): Request[Seq[(String, String)]] =
    of(
      "joinColumns",
      "model" -> model.json,
      "options" -> options.json,
      "parameter" -> parameter,
      "columns" -> columns)(_.pairs)

  /** Reads the fetches' files of class names, except those that are `known`. */
  def holdLabels(options: OptionValues, known: Map[String, Seq[String]]): Request[HeldLabels] =
    of("holdLabels", "options" -> options.json, "known" -> known)(HeldLabels.read)

  /** Fails if none of the first records fits the model. */
  def tryFirstRecords(plan: Plan, files: Seq[FileEntry]): Request[Unit] =
    of("tryFirstRecords", "plan" -> plan.json, "files" -> files.map(_.json))(_ => ())

  /** The same job with only these fetched columns. */
  def prune(plan: Plan, outputs: Seq[String]): Request[Plan] =
    of("prune", "plan" -> plan.json, "outputs" -> outputs)(Plan.read)

  /** The same job with its columns in the order of a CSV file, whose text begins with `start`. */
  def followCsv(plan: Plan, path: String, start: String): Request[Plan] =
    of("followCsv", "plan" -> plan.json, "path" -> path, "start" -> start)(Plan.read)

  def partNames(plan: Plan, count: Int): Request[Seq[String]] =
    of("partNames", "plan" -> plan.json, "count" -> count)(_.texts)

  /** Fails if a job had too many bad rows, or no good one. */
  def checkTotals(plan: Plan, totals: Counters): Request[Unit] =
    of("checkTotals", "plan" -> plan.json, "counters" -> totals.json)(_ => ())

  /** The rows and the [[Predictions]] are JSON that passes through, since it may be large. */
  def predictInstances(model: ModelRef, rows: String, options: OptionValues): Request[String] = {
    val fields =
      Seq("model" -> model.json, "instances" -> Json.raw(rows), "options" -> options.json)
    new Request("predictInstances", fields, identity)
  }

  /** `{text, engine}`: what runs where, and the engine that does most. It loads the model. */
  def explain(model: ModelRef): Request[Reply] = of("explain", "model" -> model.json)(identity)

  /** Fills the empty local `folder`, or fails with the reason why the model cannot be compiled. */
  def compile(model: ModelRef, options: OptionValues, folder: String): Request[Unit] =
    of("compile", "model" -> model.json, "options" -> options.json, "folder" -> folder)(_ => ())

  /** Whether it has filled `folder`. `room` is the memory that it may take, if that is bounded. */
  def compileForExecutors(model: ModelRef, folder: String, room: Option[Long]): Request[Boolean] =
    of("compileForExecutors", "model" -> model.json, "folder" -> folder, "room" -> room)(_.boolean)

  /** Each name in a bundle of TensorFlow, and the path of its file. Nothing is loaded. */
  def bundleFiles: Request[Seq[(String, String)]] =
    of("bundleFiles")(_.fields.map(field => field._1 -> field._2.text))

  /** Whether there is one to load. */
  def findsTensorFlow: Request[Boolean] = of("findsTensorFlow")(_.boolean)

  def loadTensorFlow: Request[TensorFlowInfo] = of("loadTensorFlow")(TensorFlowInfo.read)

  /** Gives its version. */
  def loadOnnxRuntime: Request[String] = of("loadOnnxRuntime")(_.text)

  /** Tries the process's GPU; `None` if it asks for none. */
  def checkGpu: Request[Option[GpuInfo]] = of("checkGpu")(_.optional.map(GpuInfo.read))

  /** Why the task scored on the CPU, if it was given a GPU. */
  def gpuWarning: Request[Option[String]] = of("gpuWarning")(_.optional.map(_.text))

  def preload(model: ModelRef): Request[Unit] = of("preload", "model" -> model.json)(_ => ())

  def releaseModels: Request[Unit] = of("releaseModels")(_ => ())

  def cacheStats: Request[CacheStats] = of("cacheStats")(CacheStats.read)

  private def of[R](name: String, fields: (String, Any)*)(read: Reply => R): Request[R] =
    new Request(name, fields, text => read(Reply.parse(text, s"the reply to $name")))

  private[bridge] def call(message: JsonNode, host: Host): String = {
    NativeLibrary.load()
    Native.call(message.toString, host)
  }
}
