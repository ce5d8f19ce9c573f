package org.apache.spark.sql.tfscoreinternal

import com.fasterxml.jackson.core.{JsonFactory, JsonParser}
import org.apache.spark.sql.catalyst.json.{JacksonParser, JSONOptions}
import org.apache.spark.sql.types.StructType

/** Spark's JSON parsers under a reader's options, whose class Spark 3.5 keeps to its package. */
final class JsonParsers(values: Map[String, String], timeZone: String) {
  private val options = new JSONOptions(values, timeZone, "_corrupt_record")

  /** The JDK's own parser of floats gives the same values, and takes most of a job's time. */
  def factory: JsonFactory =
    options.buildJsonFactory().enable(JsonParser.Feature.USE_FAST_DOUBLE_PARSER)

  /** Takes an object for a row, and an array of them for rows. */
  def ofRows(columns: StructType): JacksonParser = new JacksonParser(columns, options, true, Nil)
}

object JsonParsers {
  def optionNames: Set[String] = JSONOptions.getAllOptions.toSet
}
