package io.tfscore
package internal
package files
package text

import java.math.{BigDecimal, MathContext}
import java.nio.charset.StandardCharsets.UTF_8
import java.util.Locale

import scala.collection.mutable
import scala.util.Try

import com.fasterxml.jackson.core.{JsonFactory, JsonParser, JsonToken}
import com.fasterxml.jackson.core.util.JsonParserDelegate
import org.apache.spark.TaskContext
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.types.StructType
import org.apache.spark.unsafe.types.UTF8String

import bridge.Split
import hadoop.Environment

/** JSON Lines, or under `multiLine` whole files. Spark alone would stop at a record's first value. */
private[files] final case class JsonFormat(options: TextOptions) extends TextFormat {

  override def reader(files: TextFiles, columns: StructType): Split => Iterator[ParsedRow] = {
    val (sparks, factory) =
      (options.json.ofRows(columns), options.json.factory)
    val exact = columns.fieldNames.toSet
    val byLowerCase = exact.map(name => name.toLowerCase(Locale.ROOT) -> name).toMap
    def inOtherCase(key: String) =
      if (exact(key)) None else byLowerCase.get(key.toLowerCase(Locale.ROOT))
    var sawOtherCase = false

    // `None` if something follows the first value.
    def rowsOfLone(text: String): Option[Seq[InternalRow]] = {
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

    def parse(record: Line): Seq[ParsedRow] = {
      def rowsOf(text: String) = Try(rowsOfLone(text)).toOption.flatten.map(_.map(Right(_)))
      def misfit(text: String) =
        TextFormat.bad(record.copy(text = text), s"does not fit ${columns.simpleString}")
      // Spark's parser would leave the column null.
      def miscased(text: String) = {
        val keys = fields(factory, text)((key, _) => Some(key))
        keys.flatMap(key =>
          inOtherCase(key).filterNot(keys.contains).map { column =>
            val fault = s"has the key '$key' and not '$column' (spell it so in the schema and in " +
              "keep; score files that differ in this apart)"
            TextFormat.bad(record.copy(text = text), fault)
          }).headOption.map(Seq(_))
      }
      // Each value alone, so that one which does not fit costs no other.
      def oneByOne = Try(values(factory, record.text)).toOption
        .map(_.flatMap(text => miscased(text).orElse(rowsOf(text)).getOrElse(Seq(misfit(text)))))
      def syntaxFault =
        if (isWholeFiles) "starts a file that is not valid JSON"
        else "is not valid JSON (for values that span lines, set the input option multiLine=true)"
      sawOtherCase = false
      rowsOf(record.text).filter(_ => !sawOtherCase).orElse(oneByOne).getOrElse(Seq(TextFormat.bad(
        record,
        syntaxFault)))
    }

    files.open(_)(_ => ()).iterator.flatMap { case (_, lines) =>
      records(lines).flatMap(parse) ++ TextFormat.ending(lines)
    }
  }

  /**
   * Each value of a task's valid records, for Spark to take the columns from.
   *
   * @param note is told once of each oddity of a key in `keep`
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
      value <- Try(values(factory, record.text)).getOrElse(Nil)
    } yield {
      if (keep.nonEmpty) fields(factory, value)(oddity).filter(noted.add).foreach(note)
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

  private def isWholeFiles: Boolean = options.flag("multiLine").contains(true)

  private def records(lines: Lines): Iterator[Line] =
    if (isWholeFiles) Iterator(Line(1, lines.text(Long.MaxValue), "")) else lines

  /** The values of a record, with the items of an array in its place. */
  private def values(factory: JsonFactory, text: String): Seq[String] = {
    val parser = factory.createParser(text)
    def isOuterBracket(token: JsonToken) =
      (token == JsonToken.START_ARRAY && parser.getParsingContext.getParent.inRoot) ||
        token == JsonToken.END_ARRAY
    try
      Iterator.continually(parser.nextToken()).takeWhile(_ != null).filterNot(isOuterBracket).map {
        _ =>
          val start = parser.currentTokenLocation.getCharOffset.toInt
          parser.skipChildren().finishToken()
          text.slice(start, parser.currentLocation.getCharOffset.toInt)
      }.toVector
    finally parser.close()
  }
}

private[files] object JsonFormat {

  /** A key with a value that Spark's inference passes over: `""`, or one that a double rounds. */
  final case class Oddity(key: String, isEmptyString: Boolean)

  private def oddity(key: String, parser: JsonParser): Option[Oddity] = {
    val token = parser.currentToken
    if (token == JsonToken.VALUE_STRING && parser.getTextLength == 0) {
      Some(Oddity(key, isEmptyString = true))
    } else if (token.isNumeric && parser.getTextLength > 15 && !isDouble(parser.getText)) {
      Some(Oddity(key, isEmptyString = false))
    } else None
  }

  /** Whether this is some double, printed to that many digits. */
  private def isDouble(text: String): Boolean = Try {
    val (typed, double) = (new BigDecimal(text).stripTrailingZeros, text.toDouble)
    BigDecimal.valueOf(double).compareTo(typed) == 0 ||
    new BigDecimal(double).round(new MathContext(typed.precision)).compareTo(typed) == 0
  }.getOrElse(false)
}
