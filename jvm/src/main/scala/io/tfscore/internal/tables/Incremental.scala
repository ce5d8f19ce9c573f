package io.tfscore
package internal
package tables

import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap
import org.apache.spark.sql.streaming.{StreamingQueryException, Trigger}

import bridge.Usage
import hadoop.Failures

/** `--checkpoint`: a stream that scores what is new, and ends. */
private[tables] final class Incremental(
    input: CatalogTable,
    options: Map[String, String],
    checkpoint: Checkpoint) {

  /** The rows that the input gains. */
  def rows: DataFrame =
    if (!Incremental.readsChangeFeed(input, options)) stream
    else stream.where("_change_type = 'insert'").drop(
      "_change_type",
      "_commit_version",
      "_commit_timestamp")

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
    val write = (rows: DataFrame, batch: Long) =>
      if (!writer.hasBatch(checkpoint.streamId, batch).contains(true)) {
        try Failures.translated {
            changes.checkSkipped()
            scores.checked(rows, mustHold = false)(writer.appendBatch(
              rows,
              checkpoint.streamId,
              batch))
          }
        catch {
          // After a failure of storage, the commit may yet arrive.
          case e: TfScoreException if e.kind != "io" =>
            failed = Some(batch)
            throw e
        }
      }
    checkpoint.claim()
    val query = scored.writeStream.foreachBatch(write).trigger(Trigger.AvailableNow())
      .option("checkpointLocation", checkpoint.folder.toString).start()
    // Its own message holds the whole plan.
    try query.awaitTermination()
    catch { case e: StreamingQueryException if e.getCause != null => throw e.getCause }
    finally {
      query.stop()
      failed.filter(writer.hasBatch(checkpoint.streamId, _).contains(false)).foreach(
        checkpoint.takeBack)
    }
    table.refresh()
    if (!checkpoint.hasWritten && !table.current.isEmpty) checkpoint.markWritten()
  }
}

private[tables] object Incremental {
  def isOn(options: Map[String, String], name: String): Boolean =
    CaseInsensitiveMap(options).get(name).exists(_.equalsIgnoreCase("true"))

  def readsChangeFeed(input: CatalogTable, options: Map[String, String]): Boolean =
    input.kind == Kind.Delta && Seq("readChangeFeed", "readChangeData").exists(isOn(options, _))

  def notOnce(name: String): TfScoreException = Usage(
    s"--checkpoint needs a Delta or an Iceberg table as the output, and '$name' is neither: after " +
      "a crash it could get rows twice. Give a new table --output-format delta or iceberg; or " +
      "use --where and --mode overwrite, which can also be run again.")
}
