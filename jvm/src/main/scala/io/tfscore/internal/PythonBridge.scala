package io.tfscore
package internal

import java.util.Base64

import org.apache.spark.sql.{DataFrame, Dataset, SparkSession}

import bridge.{Json, OptionValues, Reply, Request}
import internal.files.Watch
import hadoop.{Environment, Failures, ModelFiles}
import ml.{StandIn, TfScoreModel}

/** All that the Python package calls. Options and results are JSON. */
object PythonBridge {
  def load(spark: SparkSession, path: String, options: String): Model =
    TfScore.load(spark, path, parsed(options))

  /** `{model, table, summary}`. */
  def describe(model: Model): String = model.loaded.json.toString

  /** `{text, engine}`. */
  def explain(model: Model): String = model.explained.json.toString

  /** JSON's null. */
  def compile(model: Model, path: String, options: String): String = {
    model.compile(path, parsed(options))
    "null"
  }

  def predict(model: Model, df: Dataset[_], options: String): DataFrame =
    model.predict(df, parsed(options))

  /** The id that Columns call it by, as a JSON string. With a `name`, SQL can call it too. */
  def function(model: Model, name: String, options: String): String = {
    val made =
      if (name.isEmpty) model.function(parsed(options)) else model.register(name, parsed(options))
    Json.of(made.functionId).toString
  }

  /** `{rows, schema}`. */
  def predictInstances(model: Model, instances: String, options: String): String =
    model.predictJson(instances, parsed(options))

  /** `redraws` says whether the progress may be a bar. */
  def predictFiles(
      model: Model,
      inputs: String,
      output: String,
      options: String,
      redraws: Boolean): BackgroundJob =
    start(model, redraws)(model.watchedFiles(
      Reply.parse(inputs, "inputs").texts,
      output,
      parsed(options)))

  def write(
      model: Model,
      df: Dataset[_],
      output: String,
      options: String,
      redraws: Boolean): BackgroundJob =
    start(model, redraws)(model.watchedWrite(df, output, parsed(options)))

  def predictTable(
      model: Model,
      input: String,
      output: String,
      options: String,
      redraws: Boolean): BackgroundJob =
    start(model, redraws)(model.watchedTable(input, output, parsed(options)))

  /** What Python needs to export a model, or to send one from a Spark Connect client. */
  def files(spark: SparkSession, request: String): String = Failures.translated {
    val (env, asked) = (Environment(spark), Reply.parse(request, "Python's request"))
    val path = asked("path").text
    val reply = asked("action").text match {
      case "findUnexported" =>
        val found = env.ask(Request.findUnexported(path, parsed(s"${asked("load").json}").values))
        Json.of(found.map(source => Json.obj("path" -> source.path, "files" -> source.files)))
      case "read" =>
        val bytes = ModelFiles.read(path, asked("offset").long, asked("most").int, env.hadoopConf)
        Json.of(Base64.getEncoder.encodeToString(bytes))
      case "receive" =>
        val bytes = Base64.getDecoder.decode(asked("data").text)
        val length = ModelFiles.receive(path, asked("offset").long, bytes)
        Json.obj("folder" -> s"file:${ModelFiles.received}", "length" -> length)
      case other => throw bridge.Usage(s"No action '$other'; give both sides the same tfscore.")
    }
    reply.toString
  }

  /** Whether a stage scores with the copy that it was saved with. */
  def usesSavedCopy(stage: TfScoreModel): Boolean = stage.savedCopy.nonEmpty

  /** Gives a stage what Python has made of its `modelPath`. */
  def setStandIn(stage: TfScoreModel, path: String, origin: String): Unit =
    stage.standIn = Some(StandIn(stage.choice, path, origin))

  private def start(model: Model, redraws: Boolean)(job: Watch => Report) =
    new BackgroundJob(model.spark.sparkContext, redraws, job)

  private def parsed(options: String) = Options.of(OptionValues.fromJson(Json.parse(options)))
}
