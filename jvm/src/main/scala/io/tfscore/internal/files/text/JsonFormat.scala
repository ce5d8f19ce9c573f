package io.tfscore
package internal
package files
package text

import java.nio.charset.StandardCharsets.UTF_8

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

    // `None` if something follows the first value.
    def rowsOfLone(text: String): Option[Seq[InternalRow]] = {
      val parser = factory.createParser(text.getBytes(UTF_8))
      val lent: JsonParser = new JsonParserDelegate(parser) { override def close(): Unit = () }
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
      // Each value alone, so that one which does not fit costs no other.
      def oneByOne = Try(values(factory, record.text)).toOption
        .map(_.flatMap(text => rowsOf(text).getOrElse(Seq(misfit(text)))))
      def syntaxFault =
        if (isWholeFiles) "starts a file that is not valid JSON"
        else "is not valid JSON (for values that span lines, set the input option multiLine=true)"
      rowsOf(record.text).orElse(oneByOne).getOrElse(Seq(TextFormat.bad(record, syntaxFault)))
    }

    files.open(_)(_ => ()).iterator.flatMap { case (_, lines) =>
      records(lines).flatMap(parse) ++ TextFormat.ending(lines)
    }
  }

  /** Each value of a task's valid records, for Spark to take the columns from. */
  def valuesOf(env: Environment, task: String): Iterator[String] = {
    val (files, splits) = (new TextFiles(env, options), Split.fromText(task))
    TaskContext.get().addTaskCompletionListener[Unit](_ => files.close())
    files.announce(splits)
    val factory = options.json.factory
    for {
      split <- splits.iterator
      opened <- files.open(split)(_ => ()).iterator
      record <- records(opened._2)
      value <- Try(values(factory, record.text)).getOrElse(Nil)
    } yield value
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
