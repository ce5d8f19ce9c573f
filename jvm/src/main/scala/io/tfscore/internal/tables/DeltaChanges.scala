package io.tfscore
package internal
package tables

import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.functions.{col, expr, lit}

import InputChanges.StartAgain
import bridge.Usage

/**
 * For a Delta input.
 *
 * @param selectedKeys what the output shows of the rows that `--where` selects, if it is given
 */
private[tables] final class DeltaChanges(
    stream: Incremental,
    selectedKeys: Option[DataFrame => DataFrame])
    extends InputChanges {
  import DeltaChanges._
  import stream.{checkpoint, input, options}

  private val spark = input.rows.sparkSession
  private val table = input.folder.fold(input.fullName)(path => s"delta.${Columns.quoted(path)}")
  private var lastChecked = -1L

  override def checkAtStart(): Unit = {
    for (option <- Seq("ignoreChanges", "ignoreFileDeletion").find(stream.isOn)) {
      throw Usage(
        s"The input option $option would score the rows of each rewritten file again. Give " +
          "skipChangeCommits=true in its place.")
    }
    if (checkpoint.position.isEmpty && options.get("startingVersion").exists(
        _.equalsIgnoreCase("latest"))) {
      val next = spark.sql(s"DESCRIBE HISTORY $table LIMIT 1").first().getAs[Long]("version") + 1
      throw Usage(
        "Under startingVersion=latest each run would start anew, and so never score a row. Give " +
          s"startingVersion=$next, once '${input.name}' has that version.")
    }
    checkSkipped()
  }

  override def checkSkipped(): Unit =
    for (isUnread <- unread if stream.readsChangeFeed || stream.isOn("skipChangeCommits")) {
      val adds = if (stream.readsChangeFeed) Replaces else s"$Merges OR $Replaces"
      val commits = spark.sql(s"DESCRIBE HISTORY $table")
        .where(isUnread && col("version") > lastChecked)
        .select(col("version"), col("operation"), expr(adds) <=> true, expr(Updates) <=> true)
        .collect().sortBy(_.getLong(0))
      for (commit <- commits; version = commit.getLong(0)) {
        val subject = s"Version $version of '${input.name}' is a ${commit.getString(1)} that"
        if (commit.getBoolean(2)) {
          throw Usage(
            s"$subject both added and replaced rows, so the stream would miss rows or score some " +
              s"twice. ${if (commit.getString(1) == "MERGE") MergeCure else StartAgain.capitalize}")
        }
        if (commit.getBoolean(3) && selectedKeys.exists(bringsRowsIn(version))) {
          throw Usage(
            s"$subject made --where select more rows or changed kept columns, and a stream does " +
              "not score updated rows. Select by, and keep, only columns that updates leave " +
              s"alone; then $StartAgain")
        }
        lastChecked = version
      }
    }

  /** Which commits the stream has yet to pass. A new one starts with the table as it is. */
  private def unread: Option[Column] = {
    val next = checkpoint.position.map { at =>
      at.path("reservoirVersion").asLong + (if (at.path("isStartingVersion").asBoolean) 1 else 0)
    }
    next.orElse(options.get("startingVersion").filter(_.matches("\\d+")).map(_.toLong))
      .map(col("version") >= _)
      .orElse(options.get("startingTimestamp").map(col("timestamp") >= lit(_).cast("timestamp")))
  }

  private def bringsRowsIn(version: Long)(keysOf: DataFrame => DataFrame): Boolean = {
    def at(when: Long) = spark.read.option("versionAsOf", when).table(input.fullName)
    lazy val feed = spark.read.option("readChangeFeed", true).option("startingVersion", version)
      .option("endingVersion", version).table(input.fullName)
    def image(kind: String) = feed.where(col("_change_type") === s"update_$kind")
    val (before, after) =
      if (stream.readsChangeFeed) (image("preimage"), image("postimage"))
      else (at(version - 1), at(version))
    !keysOf(after).exceptAll(keysOf(before)).isEmpty
  }
}

private object DeltaChanges {

  /** In SQL, whether a commit counts any of these. Lacking the first, it may have done anything. */
  private def counts(metric: String, more: String*): String = {
    val any = more.map(name => s"coalesce(operationMetrics['$name'] <> '0', false)")
    (s"coalesce(operationMetrics['$metric'] <> '0', true)" +: any).mkString("(", " OR ", ")")
  }

  private val Merges = s"operation = 'MERGE' AND ${counts("numTargetRowsInserted")} AND " +
    counts("numTargetFilesRemoved", "numTargetRowsUpdated", "numTargetRowsDeleted")

  private val Replaces = "(operation RLIKE 'RESTORE|CLONE|REPLACE TABLE AS' OR " +
    "operationParameters['mode'] = 'Overwrite' OR operationParameters['outputMode'] = 'Complete') " +
    s"AND ${counts("numOutputRows")} AND ${counts("numRemovedFiles", "numDeletedRows")}"

  private val Updates =
    s"operation = 'UPDATE' OR operation = 'MERGE' AND ${counts("numTargetRowsUpdated")}"

  private val MergeCure =
    "Give the input option readChangeFeed=true in place of skipChangeCommits. Unless the table " +
      "has had delta.enableChangeDataFeed since before the last rows that were scored, also set " +
      s"that property, $StartAgain"
}
