package io.tfscore

import org.apache.spark.sql.SparkSession

import internal.bridge.Request
import internal.hadoop.{Environment, Failures}

/** The entry point for Scala and Java. */
object TfScore {

  /** Reads a model's signature, and pins its version and content. No weights are loaded. */
  def load(spark: SparkSession, path: String): Model = load(spark, path, Options())

  /** The same, with the options of loading, such as `signature`, `version` or `engine`. */
  def load(spark: SparkSession, path: String, options: Options): Model = {
    val request = Request.load(path, options.values.checkedFor("load"))
    new Model(spark, Failures.translated(Environment(spark).ask(request)))
  }
}
