package io.tfscore
package internal
package tables

import java.util.concurrent.ThreadLocalRandom

import org.apache.spark.sql.{Column, DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.expressions.Cast
import org.apache.spark.sql.functions.expr

/** Spark's writes to a table that exists. They leave its partitioning and properties alone. */
private[tables] final class Writer(table: CatalogTable, asked: Map[String, String]) {
  // `insertInto` ignores this option, and follows only the session's setting.
  private val (overwriteMode, options) =
    asked.partition(_._1.equalsIgnoreCase("partitionOverwriteMode"))

  def append(rows: DataFrame): Unit = insert(rows, "append")

  /** As `INSERT OVERWRITE`, which follows `partitionOverwriteMode`. */
  def replaceAll(rows: DataFrame): Unit =
    Writer.withSettings(rows.sparkSession, overwriteMode.values.map(Writer.Mode -> _).toSeq) {
      insert(rows, "overwrite")
    }

  /** Only for [[Kind.Files]]. */
  def replacePartitions(rows: DataFrame): Unit =
    Writer.keepingPartitions(rows.sparkSession)(insert(rows, "overwrite"))

  def replaceWhere(rows: DataFrame, condition: Column): Unit =
    rows.writeTo(table.name).options(options).overwrite(condition)

  /** Delta gets the text, since the filter that Spark makes of it may select other rows. */
  def replaceSelected(rows: DataFrame, where: String): Unit =
    if (table.kind != Kind.Delta) replaceWhere(rows, expr(where))
    else {
      // Only these two calls follow the option; `insertInto` would replace every row.
      val writer = asStored(rows).write.format("delta").mode("overwrite").options(options)
        .option("replaceWhere", where).option("overwriteSchema", false)
      Writer.withSettings(rows.sparkSession, Seq(Writer.Mode -> "static")) {
        table.folder.fold(writer.saveAsTable(table.name))(writer.save(_))
      }
    }

  /** With the checked casts that an `INSERT` would make. */
  private def asStored(rows: DataFrame): DataFrame =
    Writer.withSettings(rows.sparkSession, Seq("spark.sql.ansi.enabled" -> "true")) {
      rows.select(rows.schema.zip(table.rows.schema).map { case (from, to) =>
        val column = Columns.named(from.name)
        if (Cast.canANSIStoreAssign(from.dataType, to.dataType)) column.cast(to.dataType)
        else column
      }: _*)
    }

  private def insert(rows: DataFrame, mode: String): Unit = {
    val settings = Seq(
      "hive.exec.dynamic.partition.mode" -> "nonstrict",
      // With a number of its own, a job never publishes the tasks that a killed one left behind.
      "mapreduce.job.application.attempt.id" ->
        ThreadLocalRandom.current.nextInt(1, Int.MaxValue).toString
    ).filter(_ => table.kind.isInstanceOf[Kind.Files])
    Writer.withSettings(rows.sparkSession, settings) {
      rows.write.options(options).mode(mode).insertInto(table.name)
    }
  }
}

private[tables] object Writer {
  private val Mode = "spark.sql.sources.partitionOverwriteMode"

  /** While `body` runs, an overwrite spares the partitions that it does not write. */
  def keepingPartitions[T](spark: SparkSession)(body: => T): T =
    withSettings(spark, Seq(Mode -> "dynamic"))(body)

  private def withSettings[T](
      spark: SparkSession,
      settings: Seq[(String, String)])(body: => T): T = {
    val before = spark.conf.getAll
    try {
      for ((key, value) <- settings) spark.conf.set(key, value)
      body
    } finally for ((key, _) <- settings) {
        before.get(key).fold(spark.conf.unset(key))(spark.conf.set(key, _))
      }
  }
}
