package io.tfscore
package internal
package tables

import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap
import org.apache.spark.sql.streaming.{StreamingQueryException, Trigger}

import bridge.{Usage, Words}
import hadoop.Failures

/** `--checkpoint`: a stream that scores what is new, and ends. */
private[tables] final class Incremental(
    val input: CatalogTable,
    val options: CaseInsensitiveMap[String],
    val checkpoint: Checkpoint) {

  def isOn(option: String): Boolean = options.get(option).exists(_.equalsIgnoreCase("true"))

  def readsChangeFeed: Boolean =
    input.kind == Kind.Delta && Seq("readChangeFeed", "readChangeData").exists(isOn)

  /** The rows that the input gains. */
  def rows: DataFrame =
    if (!readsChangeFeed) stream
    else stream.where("_change_type = 'insert'").drop(Incremental.FeedColumns: _*)

  /** Spark cannot stream a name such as ``delta.`PATH` ``, but can stream its format and its path. */
  private def stream: DataFrame = {
    val spark = input.rows.sparkSession
    // By default Spark passes over a new file that is dated a week before the newest.
    val reader = spark.readStream.option("maxFileAge", "36500d").options(options)
    (spark.sessionState.sqlParser.parseMultipartIdentifier(input.name), input.folder) match {
      case (_ :+ format :+ path, Some(_)) =>
        val typed = if (input.kind == Kind.Delta) reader else reader.schema(input.rows.schema)
        typed.format(format).load(path)
      case _ => reader.table(input.fullName)
    }
  }

  /** A format's own sink would commit a batch before its totals could be checked. */
  def run(
      scored: DataFrame,
      table: CatalogTable,
      writer: Writer,
      scores: Scores,
      changes: InputChanges): Unit = {
    if (!table.kind.isInstanceOf[Kind.Logged]) throw Incremental.notOnce(table.name)
    @volatile var failed: Option[Long] = None
    def isWritten(batch: Long) = writer.hasBatch(checkpoint.streamId, batch)
    val write = (rows: DataFrame, batch: Long) =>
      try if (!isWritten(batch).contains(true)) Failures.translated {
          changes.checkSkipped()
          def append(): Unit = writer.appendBatch(rows, checkpoint.streamId, batch)
          Failures.sayingWhatIsWritten(leftByFailure(table, batch, scores.total.rows)) {
            scores.checked(rows, writer, mustHold = false)(append())
          }
        }
      catch {
        // After a failure of storage, the commit may yet arrive.
        case e: TfScoreException if e.kind != "io" =>
          failed = Some(batch)
          throw e
      }
    checkpoint.claim()
    val query = scored.writeStream.foreachBatch(write).trigger(Trigger.AvailableNow())
      .option("checkpointLocation", checkpoint.folder.toString).start()
    // Its own message holds the whole plan.
    try query.awaitTermination()
    catch { case e: StreamingQueryException if e.getCause != null => throw withCure(e.getCause) }
    finally {
      query.stop()
      for (batch <- failed if isWritten(batch).contains(false)) checkpoint.takeBack(batch)
    }
    table.refresh()
    if (!checkpoint.hasWritten && !table.current.isEmpty) checkpoint.markWritten()
  }

  private def leftByFailure(table: CatalogTable, batch: Long, rowsOfThisRun: Long): String =
    if (batch == 0) s"Nothing was committed to the table '${table.name}'."
    else
      s"The table '${table.name}' keeps the checkpoint's batches before batch $batch, of which " +
        s"this run committed ${Words.count(rowsOfThisRun, "row")} in the lower precision. The " +
        s"next run starts at batch $batch, and scores no earlier row again."

  private def withCure(failure: Throwable): Throwable = {
    def says(pattern: String) = pattern.r.findFirstIn(s"${failure.getMessage}").nonEmpty
    def changed(cure: String) = new TfScoreException(
      "usage",
      s"Rows of '${input.name}' have been updated or deleted. To pass over that, give $cure.",
      failure)
    val limit = options.keys.find(_.matches("max.*pertrigger|streaming-max-.*"))
    failure match {
      case e: TfScoreException if e.kind == "failed" && limit.nonEmpty =>
        val cure = s"To take this batch along with later rows, drop the input option ${limit.get}."
        new TfScoreException(e.kind, s"${e.getMessage} $cure")
      case _ if says("DELTA_SOURCE_(TABLE_IGNORE_CHANGES|IGNORE_DELETE)") =>
        changed(
          "the input option skipChangeCommits=true, or readChangeFeed=true if it has a change feed")
      case _ if says("Cannot process (overwrite|delete) snapshot") =>
        changed("the input options streaming-skip-delete-snapshots=true and streaming-skip-overwrite-snapshots=true")
      case _ if says("DELTA_MISSING_CHANGE_DATA") =>
        Usage(
          s"The change feed of '${input.name}' does not reach back to the last rows that were " +
            s"scored. Leave readChangeFeed out until a run has scored newer rows, or ${InputChanges.StartAgain}")
      case _ => failure
    }
  }
}

private[tables] object Incremental {
  private val FeedColumns = Seq("_change_type", "_commit_version", "_commit_timestamp")

  def notOnce(name: String): TfScoreException = Usage(
    s"--checkpoint needs a Delta or an Iceberg table as the output, and '$name' is neither: after " +
      "a crash it could get rows twice. Give a new table --output-format delta or iceberg; or " +
      "use --where and --mode overwrite, which can also be run again.")
}
