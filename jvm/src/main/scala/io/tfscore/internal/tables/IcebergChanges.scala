package io.tfscore
package internal
package tables

import scala.collection.mutable

import org.apache.spark.sql.{DataFrame, Row}
import org.apache.spark.sql.functions.{col, expr}

import InputChanges.StartAgain
import bridge.Usage

/** For an Iceberg input. */
private[tables] final class IcebergChanges(stream: Incremental, keysOf: DataFrame => DataFrame)
    extends InputChanges {
  import IcebergChanges._
  import stream.{checkpoint, input, options}

  private val spark = input.rows.sparkSession
  private val checkedSnapshots = mutable.Set.empty[Long]

  override def checkAtStart(): Unit = {
    if (!checkpoint.isUsed && !options.contains(Since)) checkReplay()
    checkSkipped()
  }

  /** Iceberg does not say which rows of an overwrite are new, so its two states are compared. */
  override def checkSkipped(): Unit = if (stream.isOn(SkipOverwrites)) {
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

private object IcebergChanges {
  private val Since = "stream-from-timestamp"
  private val SkipOverwrites = "streaming-skip-overwrite-snapshots"
}
