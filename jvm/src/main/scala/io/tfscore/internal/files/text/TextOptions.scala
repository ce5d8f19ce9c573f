package io.tfscore
package internal
package files
package text

import java.nio.charset.Charset
import java.nio.charset.StandardCharsets.UTF_8
import java.util.Locale

import scala.util.Try

import org.apache.spark.sql.catalyst.csv.CSVOptions
import org.apache.spark.sql.tfscoreinternal.JsonParsers

import bridge.Usage

/** The options of Spark's CSV and JSON readers, and two of our own, by their lower-case names. */
private[files] final case class TextOptions(values: Map[String, String], timeZone: String) {
  def get(name: String): Option[String] = values.get(name.toLowerCase(Locale.ROOT))

  def flag(name: String): Option[Boolean] = read(name, "true or false")(_.trim.toBoolean)

  /** These options, with `name` set unless the user has set it. */
  def orElse(name: String, value: Any): TextOptions =
    copy(values = Map(name.toLowerCase(Locale.ROOT) -> value.toString) ++ values)

  def skipRows: Int =
    read("skipRows", "a number of lines")(text => Some(text.trim.toInt).filter(_ >= 0).get)
      .getOrElse(0)

  def encoding: Charset =
    read("encoding", "a name such as UTF-8 or windows-1252")(Charset.forName).getOrElse(UTF_8)

  def csv: CSVOptions = checked(new CSVOptions(forSpark, false, timeZone))

  def json: JsonParsers = checked(new JsonParsers(forSpark, timeZone))

  /**
   * Spark's parsers are given rows that are already decoded, divided and limited in size. A sample
   * of them would miss rare keys.
   */
  def forSpark: Map[String, String] =
    orElse("maxStringLen", Int.MaxValue).values -- Seq(
      "encoding",
      "multiline",
      "linesep",
      "samplingratio")

  private def read[T](name: String, expected: String)(parse: String => T): Option[T] =
    get(name).map { text =>
      Try(parse(text)).getOrElse(throw Usage(s"The option $name is '$text'; expected $expected."))
    }

  private def checked[T](options: => T): T =
    Try(options).fold(e => throw Usage(s"An input option is wrong: ${e.getMessage}"), identity)
}

private[files] object TextOptions {
  private val Synonyms = Map("delimiter" -> "sep", "charset" -> "encoding")

  private val Known =
    (CSVOptions.getAllOptions ++ JsonParsers.optionNames ++ Seq(
      "skipRows",
      "keepEmptyRows",
      "maxStringLen"))
      .map(_.toLowerCase(Locale.ROOT)).toSet

  /** As in Spark, any other option is passed over. */
  def isKnown(name: String): Boolean = Known(name.toLowerCase(Locale.ROOT))

  def of(asked: Map[String, String], timeZone: String): TextOptions = {
    val values = asked.map { case (key, value) =>
      val name = key.toLowerCase(Locale.ROOT)
      Synonyms.getOrElse(name, name) -> value
    }
    if (values.contains("mode")) {
      throw Usage("The input option 'mode' could turn malformed rows into nulls; use on_error.")
    }
    for (name <- Seq("sep", "lineSep") if values.get(name.toLowerCase(Locale.ROOT)).contains("")) {
      throw Usage(s"The input option $name is empty.")
    }
    TextOptions(values, timeZone)
  }
}
