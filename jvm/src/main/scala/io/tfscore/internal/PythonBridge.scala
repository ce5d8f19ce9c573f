package io.tfscore
package internal

import org.apache.spark.sql.{DataFrame, Dataset, SparkSession}

import bridge.{Json, OptionValues, Reply}

/** All that the Python package calls. Options and results are JSON. */
object PythonBridge {
  def load(spark: SparkSession, path: String, options: String): Model =
    TfScore.load(spark, path, parsed(options))

  /** `{model, table, summary}`. */
  def describe(model: Model): String = model.loaded.json.toString

  /** A JSON string. */
  def explain(model: Model): String = Json.of(model.explain()).toString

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
    model.predictJson(Json.parse(instances), parsed(options)).json.toString

  def predictFiles(model: Model, inputs: String, output: String, options: String): String =
    model
      .predictFiles(Reply.parse(inputs, "inputs").texts, output, parsed(options))
      .json
      .toString

  def write(model: Model, df: Dataset[_], output: String, options: String): String =
    model.write(df, output, parsed(options)).json.toString

  private def parsed(options: String) = Options.of(OptionValues.fromJson(Json.parse(options)))
}
