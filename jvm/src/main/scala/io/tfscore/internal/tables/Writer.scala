package io.tfscore
package internal
package tables

import java.util.Locale

import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.execution.datasources.SQLHadoopMapReduceCommitProtocol
import org.apache.spark.sql.functions.{coalesce, col, lit}
import org.apache.spark.sql.tfscoreinternal.Sessions

import datasource.Frames

/** Spark's writes to a table that exists. They leave its partitioning and properties alone. */
private[tables] final class Writer(table: CatalogTable, asked: WriteOptions, check: () => Unit) {
  import Writer._

  private val options = asked.ofWrite

  /** Whether each write runs `check` once its tasks have ended, and before the table changes. */
  def checksFirst: Boolean = table.kind match {
    case Kind.Files(format, _) =>
      format != "hive" && !table.isV2 && table.rows.sparkSession.conf.get(
        Protocol) == SparksProtocol
    case _ => false
  }

  def append(rows: DataFrame): Unit = table.kind match {
    case Kind.Delta => toDelta(rows, "append")
    case _ if table.isV2 => v2(rows).append()
    case _ => insert(rows, "append", isDynamic = false)
  }

  /** As `INSERT OVERWRITE`, which follows `partitionOverwriteMode`. */
  def replaceAll(rows: DataFrame): Unit = {
    val isDynamic = asked.isDynamic(table)
    table.kind match {
      case Kind.Delta =>
        val mode = asked.values.get(WriteOptions.OverwriteMode)
        toDelta(rows, "overwrite", mode.map(WriteOptions.OverwriteMode -> _).toSeq: _*)
      case _ if table.isV2 && isDynamic && table.partitioning.nonEmpty =>
        v2(rows).overwritePartitions()
      case _ if table.isV2 => v2(rows).overwrite(lit(true))
      case _ => insert(rows, "overwrite", isDynamic)
    }
  }

  /** Only for [[Kind.Files]]. */
  def replacePartitions(rows: DataFrame): Unit = insert(rows, "overwrite", isDynamic = true)

  def replaceWhere(rows: DataFrame, condition: Column): Unit = v2(rows).overwrite(condition)

  /** Delta gets the text, since the filter that Spark makes of it may select other rows. */
  def replaceSelected(rows: DataFrame, where: String): Unit =
    if (table.kind == Kind.Delta) toDelta(rows, "overwrite", "replaceWhere" -> where)
    else replaceWhere(rows, Condition.withoutNulls(where, rows.sparkSession))

  /**
   * Adds a stream's batch, under the marks that the format's own sink would give it. Delta passes
   * over one that it has.
   */
  def appendBatch(rows: DataFrame, stream: String, batch: Long): Unit =
    if (table.kind == Kind.Delta)
      toDelta(rows, "append", "txnAppId" -> stream, "txnVersion" -> s"$batch")
    else {
      v2(rows).option(s"snapshot-property.$StreamId", stream)
        .option(s"snapshot-property.$BatchId", s"$batch").append()
    }

  /** Whether the table has taken this batch of a stream or of a `txnAppId`, if it tells. */
  def hasBatch(stream: String, batch: Long): Option[Boolean] =
    if (table.kind == Kind.Delta) {
      DeltaSnapshot.transactions(table.current).map(_.get(stream).exists(_ >= batch))
    } else {
      // A batch writer's options lose their capitals, which the sink's marks have.
      def mark(key: String) =
        coalesce(col("summary")(key), col("summary")(key.toLowerCase(Locale.ROOT)))
      val isThis = mark(StreamId) === stream && mark(BatchId).cast("long") >= batch
      Some(!table.icebergSnapshots.where(isThis).isEmpty)
    }

  private def v2(rows: DataFrame) = rows.writeTo(table.fullName).options(options)

  /** Only these two calls follow all of Delta's options. */
  private def toDelta(rows: DataFrame, mode: String, more: (String, String)*): Unit = {
    val writer = rows.write.format("delta").mode(mode).options(options).options(more.toMap)
    table.folder.fold(writer.saveAsTable(table.fullName))(writer.save(_))
  }

  /** `insertInto` takes no options, and follows only its session's settings. */
  private def insert(rows: DataFrame, mode: String, isDynamic: Boolean): Unit = {
    val session = Sessions.copyOf(rows)
    val settings = session.conf
    settings.set(WriteOptions.OverwriteModeSetting, if (isDynamic) "dynamic" else "static")
    settings.set("hive.exec.dynamic.partition.mode", "nonstrict")
    // Another protocol was chosen for its storage, but would delete before it writes.
    if (mode == "overwrite" || settings.get(Protocol) == SparksProtocol) {
      settings.set(Protocol, classOf[StagedCommit].getName)
    }
    StagedCommit.checkedBy(check) { attempt =>
      settings.set(StagedCommit.Attempt, attempt)
      Frames.of(session, rows.queryExecution.analyzed).write.mode(mode).insertInto(table.fullName)
    }
    table.refresh()
  }
}

private object Writer {
  private val Protocol = "spark.sql.sources.commitProtocolClass"
  private val SparksProtocol = classOf[SQLHadoopMapReduceCommitProtocol].getName
  private val StreamId = "spark.sql.streaming.queryId"
  private val BatchId = "spark.sql.streaming.epochId"
}
