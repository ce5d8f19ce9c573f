package io.tfscore
package internal
package cli

import scala.util.Try

import bridge.Usage

/** The flags of `predict` that read and write tables. */
private[cli] object TableFlags {
  val flags: Seq[Flag] = Seq(
    Flag("input-table", "NAME", "a table or a view to score, in place of --input"),
    Flag("where", "CONDITION", "the rows of that table to score, in SQL"),
    Flag("output-table", "NAME", "the table to write, in place of --output"),
    Flag("partition-by", "COLUMN,...", "the partition columns of a new output table", true),
    Flag("checkpoint", "DIR", "score only the rows that are new since the last run with DIR")
  )

  private val AsTable = "To read files as a table, give --input-table 'parquet.`PATH`', with " +
    "their format."

  /** Each flag, those that it needs, and the cure. */
  private val needs = Seq(
    ("where", "input-table", AsTable),
    ("output-table", "input-table", AsTable),
    ("partition-by", "output-table", "For files, name one partition's folder as --output."),
    ("checkpoint", "output-table", "For files, --mode resume finishes a job that was cut off.")
  )

  /** The flags that only files take. */
  private val ofFiles = Seq(
    "input-table" -> Seq("input", "input-format", "schema", "schema-hint"),
    "output-table" ->
      Seq("output", "shards", "part-name", "layout", "layout-options", "compression")
  )

  /** Refuses flags that do not go together. */
  def check(arguments: Arguments): Unit = {
    for ((flag, other, cure) <- needs if arguments.has(flag) && !arguments.has(other)) {
      throw Usage(s"--$flag needs --$other. $cure")
    }
    for ((table, flags) <- ofFiles if arguments.has(table); flag <- flags.find(arguments.has)) {
      throw Usage(
        s"--$flag is for files, so it does not go with --$table. Spark's own options go in " +
          s"--${table.replace("table", "options")}.")
    }
  }

  /** Without a metastore an application knows no table. Spark's shells choose in the same way. */
  def catalog(arguments: Arguments): Option[String] = {
    val hive =
      Seq("org.apache.spark.sql.hive.HiveExternalCatalog", "org.apache.hadoop.hive.conf.HiveConf")
    def isPresent(name: String) = Try(getClass.getClassLoader.loadClass(name)).isSuccess
    Some("hive").filter(_ => arguments.has("input-table") && hive.forall(isPresent))
  }
}
