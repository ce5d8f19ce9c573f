package io.tfscore
package internal
package files
package text

import java.math.{BigDecimal, MathContext}
import java.nio.charset.StandardCharsets.UTF_8
import java.util.Locale

import scala.collection.mutable
import scala.util.Try

import com.fasterxml.jackson.core.{JsonFactory, JsonParser, JsonProcessingException, JsonToken}
import com.fasterxml.jackson.core.util.JsonParserDelegate
import org.apache.spark.TaskContext
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.types.StructType
import org.apache.spark.unsafe.types.UTF8String

import bridge.{Json, Split}
import hadoop.Environment

/**
 * JSON Lines, or under `multiLine` whole files. Spark alone would stop at a record's first value.
 *
 * @param inferred the columns that no schema types
 */
private[files] final case class JsonFormat(options: TextOptions, inferred: Set[String] = Set.empty)
    extends TextFormat {

  override def reader(files: TextFiles, columns: StructType): Split => Iterator[ParsedRow] = {
    val (sparks, factory) = (options.json.ofRows(columns), options.json.factory)
    val bytes = new JsonBytes(factory, columns, inferred)
    val exact = columns.fieldNames.toSet
    val byLowerCase = exact.map(name => name.toLowerCase(Locale.ROOT) -> name).toMap
    def inOtherCase(key: String) =
      if (exact(key)) None else byLowerCase.get(key.toLowerCase(Locale.ROOT))
    var sawOtherCase = false

    // `None` if something follows the first value.
    def rowsOfLone(value: String): Option[Seq[InternalRow]] = {
      val text = bytes.forSpark(value)
      val parser = factory.createParser(text.getBytes(UTF_8))
      val lent: JsonParser = new JsonParserDelegate(parser) {
        override def close(): Unit = ()
        override def nextToken(): JsonToken = {
          val token = parser.nextToken()
          sawOtherCase ||= token == JsonToken.FIELD_NAME && inOtherCase(parser.currentName).nonEmpty
          token
        }
      }
      try {
        val rows = sparks.parse[String](text, (_, _) => lent, UTF8String.fromString(_)).toVector
        require(!rows.contains(null))
        Some(rows).filter(_ => parser.nextToken() == null)
      } finally parser.close()
    }
    def rowsOf(text: String) = Try(rowsOfLone(text)).toOption.flatten.map(_.map(Right(_)))

    // Spark's parser would leave the column null.
    def miscased(text: String): Option[String] = {
      val keys = fields(factory, text)((key, _) => Some(key))
      keys.flatMap(key =>
        inOtherCase(key).filterNot(keys.contains).map { column =>
          s"has the key '$key' and not '$column' (spell it so in the schema and in keep; score " +
            "files that differ in this apart)"
        }).headOption
    }

    // Spark's and Jackson's messages may quote any column, so each of the job's is tried alone.
    def misfit(text: String): String = fields(factory, text) { (key, parser) =>
      columns.find(_.name == key).flatMap { column =>
        val shown =
          if (parser.currentToken == JsonToken.START_OBJECT) "an object"
          else if (parser.currentToken == JsonToken.START_ARRAY) "an array"
          else TextFormat.shown(parser.getText)
        val value = source(parser, text)
        val cure = if (JsonBytes.paths(factory, value).isEmpty) "" else JsonFormat.BytesCure
        val isFit = rowsOf(s"{${Json.of(key)}:$value}").nonEmpty
        if (isFit) None else Some(TextFormat.misfit(shown, column) + cure)
      }
    }.headOption.getOrElse("has a value that is not an object")

    // Each value alone, so that one which does not fit costs no other.
    def oneByOne(record: Line): Seq[ParsedRow] = Try(values(factory, record.text)).fold(
      error => Seq(syntaxFault(record, error)),
      _.flatMap { case (line, text) =>
        def bad(fault: String) =
          Seq(TextFormat.bad(if (isWholeFiles) record.copy(number = line) else record, fault))
        miscased(text).map(bad).orElse(rowsOf(text)).getOrElse(bad(misfit(text)))
      }
    )

    def parse(record: Line): Seq[ParsedRow] = {
      sawOtherCase = false
      rowsOf(record.text).filter(_ => !sawOtherCase).getOrElse(oneByOne(record))
    }

    files.open(_)(_ => ()).iterator.flatMap { case (_, lines) =>
      records(lines).flatMap(parse) ++ TextFormat.ending(lines)
    }
  }

  /**
   * Each value of a task's valid records, for Spark to take the columns from.
   *
   * @param note is told once of each place of bytes, and of each other oddity of a key in `keep`
   */
  def valuesOf(
      env: Environment,
      task: String,
      keep: Set[String])(note: JsonFormat.Oddity => Unit): Iterator[String] = {
    val (files, splits) = (new TextFiles(env, options), Split.fromText(task))
    TaskContext.get().addTaskCompletionListener[Unit](_ => files.close())
    files.announce(splits)
    val (factory, noted) = (options.json.factory, mutable.Set.empty[JsonFormat.Oddity])
    def oddity(key: String, parser: JsonParser) =
      JsonFormat.oddity(key, parser).filter(_ => keep("*") || keep(key.toLowerCase(Locale.ROOT)))
    for {
      split <- splits.iterator
      opened <- files.open(split)(_ => ()).iterator
      record <- records(opened._2)
      value <- Try(values(factory, record.text)).getOrElse(Nil).map(_._2)
    } yield {
      if (keep.nonEmpty) fields(factory, value)(oddity).filter(noted.add).foreach(note)
      JsonBytes.paths(factory, value).map(JsonFormat.Bytes).filter(noted.add).foreach(note)
      value
    }
  }

  /** What `read` makes of the keys of a valid object, with the parser at each one's value. */
  private def fields[T](
      factory: JsonFactory,
      text: String)(read: (String, JsonParser) => Option[T]): Seq[T] = {
    val (parser, found) = (factory.createParser(text), Vector.newBuilder[T])
    try
      if (parser.nextToken() == JsonToken.START_OBJECT) {
        while (parser.nextToken() == JsonToken.FIELD_NAME) {
          val key = parser.currentName
          parser.nextToken()
          found ++= read(key, parser)
          parser.skipChildren()
        }
      }
    finally parser.close()
    found.result()
  }

  private def syntaxFault(record: Line, error: Throwable): ParsedRow = {
    val at =
      Some(error).collect { case e: JsonProcessingException => e.getLocation }.filter(_ != null)
    val near = at.fold("")(found => s" near character ${found.getColumnNr}")
    if (isWholeFiles) {
      val line = record.copy(number = at.fold(1L)(_.getLineNr.toLong))
      TextFormat.bad(line, s"is not valid JSON$near, so no row of the file is read")
    } else {
      val cure = "for values that span lines, set the input option multiLine=true"
      TextFormat.bad(record, s"is not valid JSON$near ($cure)")
    }
  }

  private def isWholeFiles: Boolean = options.flag("multiLine").contains(true)

  private def records(lines: Lines): Iterator[Line] =
    if (isWholeFiles) Iterator(Line(1, lines.text(Long.MaxValue), "")) else lines

  /** The values of a record, with the items of an array in its place, and each one's line. */
  private def values(factory: JsonFactory, text: String): Seq[(Long, String)] = {
    val parser = factory.createParser(text)
    def isOuterBracket(token: JsonToken) =
      (token == JsonToken.START_ARRAY && parser.getParsingContext.getParent.inRoot) ||
        token == JsonToken.END_ARRAY
    try
      Iterator.continually(parser.nextToken()).takeWhile(_ != null).filterNot(isOuterBracket).map {
        _ => (parser.currentTokenLocation.getLineNr.toLong, source(parser, text))
      }.toVector
    finally parser.close()
  }

  /** The text of the value that the parser is at, to whose end it moves. */
  private def source(parser: JsonParser, text: String): String = {
    val start = parser.currentTokenLocation.getCharOffset.toInt
    parser.skipChildren().finishToken()
    text.slice(start, parser.currentLocation.getCharOffset.toInt)
  }
}

private[files] object JsonFormat {
  private val BytesCure =
    " (b64 must be standard base64 with its padding, in a binary column unless it is UTF-8 text)"

  /** A value that Spark's inference passes over. */
  sealed trait Oddity extends Product with Serializable
  final case class EmptyString(key: String) extends Oddity

  /** A number that a double rounds. */
  final case class LongNumber(key: String) extends Oddity
  final case class Bytes(path: JsonBytes.Path) extends Oddity

  private def oddity(key: String, parser: JsonParser): Option[Oddity] = {
    val token = parser.currentToken
    if (token == JsonToken.VALUE_STRING && parser.getTextLength == 0) {
      Some(EmptyString(key))
    } else if (token.isNumeric && parser.getTextLength > 15 && !isDouble(parser.getText)) {
      Some(LongNumber(key))
    } else None
  }

  /** Whether this is some double, printed to that many digits. */
  private def isDouble(text: String): Boolean = Try {
    val (typed, double) = (new BigDecimal(text).stripTrailingZeros, text.toDouble)
    BigDecimal.valueOf(double).compareTo(typed) == 0 ||
    new BigDecimal(double).round(new MathContext(typed.precision)).compareTo(typed) == 0
  }.getOrElse(false)
}
