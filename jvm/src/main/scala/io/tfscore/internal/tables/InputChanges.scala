package io.tfscore
package internal
package tables

import scala.collection.mutable

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.{DataFrame, Row}
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap
import org.apache.spark.sql.functions.{col, expr, lit}

import bridge.Usage

/**
 * Refuses a stream whose input has changed so that it would pass over rows, or score some twice.
 *
 * @param keysOf the input's rows, as far as the output shows them
 */
private[tables] final class InputChanges(
    input: CatalogTable,
    asked: Map[String, String],
    checkpoint: Checkpoint,
    keysOf: DataFrame => DataFrame) {
  import InputChanges._

  private val spark = input.rows.sparkSession
  private val options = CaseInsensitiveMap(asked)
  private val checkedSnapshots = mutable.Set.empty[Long]

  private def isOn(option: String) = Incremental.isOn(asked, option)

  /** @param isConfirmed whether the user has said that files which look like scored ones are new */
  def checkAtStart(isConfirmed: Boolean): Unit = {
    input.kind match {
      case _: Kind.Files if checkpoint.isUsed => checkFiles(isConfirmed)
      case Kind.Iceberg if !checkpoint.isUsed && !options.contains(Since) => checkReplay()
      case Kind.Delta =>
        for (option <- Seq("ignoreChanges", "ignoreFileDeletion").find(isOn)) {
          throw Usage(
            s"The input option $option would score the rows of each rewritten file again. Give " +
              "skipChangeCommits=true in its place.")
        }
      case _ =>
    }
    checkSkipped()
  }

  /** The commits that an input option makes the stream skip must not have added rows. */
  def checkSkipped(): Unit = input.kind match {
    case Kind.Delta if Incremental.readsChangeFeed(input, asked) => checkDelta(followsMerges = true)
    case Kind.Delta if isOn("skipChangeCommits") => checkDelta(followsMerges = false)
    case Kind.Iceberg if isOn(SkipOverwrites) => checkIceberg()
    case _ =>
  }

  /** Spark knows a file only by its path, but its log also has the time when it was written. */
  private def checkFiles(isConfirmed: Boolean): Unit = {
    val before = checkpoint.filesRead
    val now = spark.read.format("binaryFile").options(asked).option("recursiveFileLookup", true)
      .option("__globPaths__", false).load(input.locations.map(_.toString): _*)
      .select(col("path"), expr("unix_millis(modificationTime)")).collect()
      .map(row => new Path(row.getString(0)) -> row.getLong(1)).toMap
    for ((file, _) <- now.find { case (file, time) => before.get(file).exists(_ != time) }) {
      throw Usage(
        s"$file has been written again since it was scored, and a stream never reads a name " +
          "twice. If all of its rows are new, give it a new name and confirm with --mode append. " +
          s"Otherwise, $StartAgain")
    }
    val (gone, added) = (before -- now.keys, now -- before.keys)
    // An object store gives a file that is moved a new time.
    def mark(file: Path, time: Long) =
      file.getName -> (if (Unique.findFirstIn(file.getName).isEmpty) time else 0L)
    val origins = gone.map { case (file, time) => mark(file, time) -> file }
    for ((file, time) <- added; origin <- origins.get(mark(file, time))) {
      throw Usage(
        s"$origin was scored, and has been moved to $file, so its rows would be scored twice. " +
          s"Move it back, or $StartAgain")
    }
    val (folders, times) = (gone.keySet.map(_.getParent), gone.values.toSet)
    for ((file, time) <- added if !isConfirmed && (folders(file.getParent) || times(time))) {
      throw Usage(
        s"In ${file.getParent}, new files have replaced some that were scored, so their rows may " +
          s"be scored twice. If the rows are new, confirm with --mode append. Otherwise, $StartAgain")
    }
  }

  private def checkDelta(followsMerges: Boolean): Unit = {
    val unread = checkpoint.position.map { at =>
      val first = at.path("reservoirVersion").asLong
      col("version") >= first + (if (at.path("isStartingVersion").asBoolean) 1 else 0)
    }.orElse(options.get("startingVersion").filter(_.matches("\\d+")).map(col(
      "version") >= _.toLong))
      .orElse(options.get("startingTimestamp").map(col("timestamp") >= lit(_).cast("timestamp")))
    // A writer that does not report a metric may have done anything.
    def any(metric: String, unknown: Boolean) =
      s"coalesce(operationMetrics['$metric'] <> '0', $unknown)"
    def removes(files: String, more: String*) =
      (any(files, unknown = true) +: more.map(any(_, unknown = false))).mkString("(", " OR ", ")")
    val merges = s"operation = 'MERGE' AND ${any("numTargetRowsInserted", unknown = true)} AND " +
      removes("numTargetFilesRemoved", "numTargetRowsUpdated", "numTargetRowsDeleted")
    val replaces = "(operation RLIKE 'RESTORE|CLONE|REPLACE TABLE AS' OR " +
      "operationParameters['mode'] = 'Overwrite' OR operationParameters['outputMode'] = 'Complete') " +
      s"AND ${any("numOutputRows", unknown = true)} AND ${removes("numRemovedFiles", "numDeletedRows")}"
    val table = input.folder.fold(input.fullName)(path => s"delta.`$path`")
    for {
      isUnread <- unread
      commit <- spark.sql(s"DESCRIBE HISTORY $table").where(isUnread)
        .where(if (followsMerges) replaces else s"$merges OR $replaces").select(
          "version",
          "operation").take(1)
    } {
      val cure =
        if (commit.getString(1) != "MERGE") StartAgain.capitalize
        else
          "Set the table's property delta.enableChangeDataFeed to true, and give the input option " +
            s"readChangeFeed=true in place of skipChangeCommits. If the property was not yet set, also $StartAgain"
      throw Usage(
        s"Version ${commit.getLong(0)} of '${input.name}' is a ${commit.getString(1)} that both " +
          s"added and replaced rows, so the stream would miss rows or score some twice. $cure")
    }
  }

  /** Iceberg does not say which rows of an overwrite are new, so its two states are compared. */
  private def checkIceberg(): Unit = {
    val snapshots = input.icebergSnapshots.select(
      col("snapshot_id"),
      col("parent_id"),
      expr("unix_millis(committed_at)"),
      expr("operation = 'overwrite' AND coalesce(summary['added-records'] <> '0', false)")
    ).collect()
    val last = checkpoint.position.map(_.path("snapshot_id").asLong)
    val since = snapshots.find(row => last.contains(row.getLong(0))).map(_.getLong(2))
      .orElse(options.get(Since).map(_.toLong)).getOrElse(0L)
    def keysAt(snapshot: Long) =
      keysOf(spark.read.option("versionAsOf", snapshot).table(input.fullName))
    def addsRows(snapshot: Row) = !snapshots.exists(_.get(0) == snapshot.get(1)) ||
      !keysAt(snapshot.getLong(0)).exceptAll(keysAt(snapshot.getLong(1))).isEmpty
    for {
      snapshot <- snapshots if snapshot.getBoolean(3) && snapshot.getLong(2) >= since
      id = snapshot.getLong(0)
      if !last.contains(id) && checkedSnapshots.add(id) && addsRows(snapshot)
    } throw Usage(
      s"The snapshot $id of '${input.name}' is an overwrite that added rows or changed kept " +
        s"columns, and $SkipOverwrites would pass over those rows. ${StartAgain.capitalize}")
  }

  /** Iceberg's stream replays snapshots, so a new one would miss the rows of those that expired. */
  private def checkReplay(): Unit = {
    val snapshots = input.icebergSnapshots
    def refuse(why: String) = throw Usage(
      s"$why. Score the table once without --checkpoint; then go on from that moment with " +
        s"--mode append --input-options $Since=MILLISECONDS.")
    if (snapshots.orderBy("committed_at").select("parent_id").take(1).exists(!_.isNullAt(0))) {
      refuse(
        s"The first snapshots of '${input.name}' have expired, so a new stream would miss their rows")
    }
    if (!snapshots.where("operation IN ('delete', 'overwrite')").isEmpty) {
      refuse(
        s"Rows of '${input.name}' have been deleted or changed, which a new stream cannot replay")
    }
  }
}

private object InputChanges {
  private val Since = "stream-from-timestamp"
  private val SkipOverwrites = "streaming-skip-overwrite-snapshots"
  private val Unique = """\p{XDigit}{8}(-\p{XDigit}{4}){3}-\p{XDigit}{12}""".r
  private val StartAgain = "drop the output table, and score from the start with a new checkpoint."
}
