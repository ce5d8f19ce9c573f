package io.tfscore
package internal
package tables

import java.net.URI
import java.nio.charset.StandardCharsets.UTF_8

import scala.util.Try

import com.fasterxml.jackson.databind.JsonNode
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path

import bridge.{Json, Usage}
import hadoop.{Locations, OutputFile, SmallFiles}

/**
 * A stream's folder, and our record in it of which job it serves. Spark remembers only how far the
 * input was read, so under another condition or output the earlier rows would never be scored.
 */
private[tables] final class Checkpoint(
    text: String,
    conf: Configuration,
    job: Seq[(String, Option[String])]) {

  if (text.isEmpty) throw Usage("--checkpoint is empty; name a folder.")

  val folder: Path = Locations.qualify(text, conf)
  private val fs = folder.getFileSystem(conf)
  private val record = new Path(folder, "tfscore.json")
  private val metadata = new Path(folder, "metadata")
  private val mark = new Path(folder, "tfscore.written")

  /** Whether a stream has started here. */
  def isUsed: Boolean = fs.exists(metadata)

  if (isUsed) {
    val before = Locations.status(fs, record).map(_ => SmallFiles.text(record, conf))
      .flatMap(content => Try(Json.parse(content)).toOption)
      .filter(_.path("version").asInt == Checkpoint.Version)
      .getOrElse(throw refusal("belongs to another stream, or to a later tfscore"))
    def quoted(value: Option[String]) = value.fold("not given")(shown => s"'$shown'")
    for ((flag, now) <- job; was = Json.optional(before, flag).map(_.asText) if was != now) {
      throw refusal(s"belongs to another job: --$flag was ${quoted(was)} and is now ${quoted(now)}")
    }
  }

  def claim(): Unit = if (!isUsed) {
    val json = Json.obj(("version" -> Checkpoint.Version) +: job: _*)
    OutputFile.put(record, conf, json.toPrettyString.getBytes(UTF_8))
  }

  /** Whether a run has left rows in the output. */
  def hasWritten: Boolean = fs.exists(mark)

  def markWritten(): Unit = OutputFile.put(mark, conf, Array.emptyByteArray)

  /** The id that Spark gave the stream when it first started. */
  def streamId: String = Json.parse(SmallFiles.text(metadata, conf)).path("id").asText

  /** How far the finished batches have read, in the source's own terms. */
  def position: Option[JsonNode] = log("commits").map(_._1).lastOption.map { batch =>
    val line = SmallFiles.text(new Path(folder, s"offsets/$batch"), conf).trim.split('\n').last
    Json.parse(line.dropWhile(_ != '{'))
  }

  /** The files that a stream of plain files has taken, with their modification times then. */
  def filesRead: Map[Path, Long] = {
    val batches = log(Checkpoint.FileLog).map(_._2)
    // A compacted batch repeats those before it. The first line of each is a version.
    batches.drop(batches.lastIndexWhere(_.getName.endsWith(".compact")))
      .flatMap(SmallFiles.text(_, conf).split('\n').toSeq.drop(1)).map(Json.parse)
      .map(file => new Path(new URI(file.path("path").asText)) -> file.path("timestamp").asLong)
      .toMap
  }

  /**
   * Forgets a batch that the output never took. Spark would repeat exactly that batch, so a few bad
   * rows would hold up all later ones. This way the next run takes them along with what is new.
   */
  def takeBack(batch: Long): Unit = {
    val lastOfFiles = position.fold(-1L)(_.path("logOffset").asLong(Long.MaxValue))
    val rest =
      if (batch == 0) Seq(new Path(folder, "sources"), metadata, record)
      else log(Checkpoint.FileLog).filter(_._1 > lastOfFiles).map(_._2).reverse
    for (path <- new Path(folder, s"offsets/$batch") +: rest) fs.delete(path, true)
  }

  /** The numbered files of one of Spark's logs, in order. */
  private def log(name: String): Seq[(Long, Path)] =
    Seq(new Path(folder, name)).filter(fs.exists).flatMap(fs.listStatus(_).toSeq).map(_.getPath)
      .filter(_.getName.matches("""\d+(\.compact)?"""))
      .map(path => path.getName.stripSuffix(".compact").toLong -> path).sortBy(_._1)

  def refusal(why: String): TfScoreException = Usage(
    s"The checkpoint '$folder' $why. Going on from it would leave out the rows that it has " +
      "passed. To score from the start, name a new checkpoint, and a new or an empty output table.")
}

private object Checkpoint {
  private val Version = 1
  private val FileLog = "sources/0"
}
