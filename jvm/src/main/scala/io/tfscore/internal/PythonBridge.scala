package io.tfscore
package internal

import org.apache.spark.sql.{DataFrame, Dataset, SparkSession}

/** All that the Python package calls. Options and results are JSON. */
object PythonBridge {
  def load(spark: SparkSession, path: String, options: String): Model =
    TfScore.load(spark, path, Options.fromJson(options))

  /** `{model, table, summary}`. */
  def describe(model: Model): String = model.loaded.toString

  def predict(model: Model, df: Dataset[_], options: String): DataFrame =
    model.predict(df, Options.fromJson(options))

  /** `{rows, schema}`. */
  def predictInstances(model: Model, instances: String, options: String): String =
    model.predictJson(Json.parse(instances), Options.fromJson(options)).toString

  def predictFiles(model: Model, inputs: String, output: String, options: String): String =
    model
      .predictFiles(Json.strings(Json.parse(inputs)), output, Options.fromJson(options))
      .json
      .toString

  def write(model: Model, df: Dataset[_], output: String, options: String): String =
    model.write(df, output, Options.fromJson(options)).json.toString
}
