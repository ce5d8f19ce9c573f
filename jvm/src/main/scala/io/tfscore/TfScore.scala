package io.tfscore

import org.apache.spark.sql.SparkSession
import org.slf4j.LoggerFactory

import internal.{Engine, Environment, MemoryAdvice}
import internal.files.Failures

/** The entry point for Scala and Java. */
object TfScore {

  /** Reads a model's signature, and pins its version and content. No weights are loaded. */
  def load(spark: SparkSession, path: String): Model = load(spark, path, Options())

  /** The same, with `signature`, `tags`, `version`, `opLibraries` or `optimize`. */
  def load(spark: SparkSession, path: String, options: Options): Model = {
    options.checkFor("load", Options.loading)
    val loaded = Failures.translated {
      Engine.withFiles("load", Environment(spark), None, "path" -> path, "options" -> options.json)
    }
    MemoryAdvice(spark.sparkContext.getConf, loaded.path("model").path("bytes").asLong)
      .foreach(LoggerFactory.getLogger("io.tfscore").warn(_))
    new Model(spark, loaded)
  }
}
