package io.tfscore
package internal
package tables

import org.apache.spark.sql.catalyst.csv.CSVOptions
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap
import org.apache.spark.sql.execution.datasources.orc.OrcOptions
import org.apache.spark.sql.execution.datasources.parquet.ParquetOptions
import org.apache.spark.sql.tfscoreinternal.JsonParsers

import bridge.{Usage, Words}
import hadoop.Locations

/** `--output-options` for a table. Spark passes over one that it cannot use, so we refuse it. */
private[tables] final class WriteOptions(asked: Map[String, String]) {
  import WriteOptions._

  val values: CaseInsensitiveMap[String] = CaseInsensitiveMap(asked)

  /** Those that a new table is made with. Its empty first commit must not use up a `txnVersion`. */
  def ofCreation: Map[String, String] = asked.filterNot(option => among(OfOneWrite, option._1))

  /** Those that each write passes on. */
  def ofWrite: Map[String, String] =
    asked.filterNot(option => among(Seq("path", OverwriteMode, "overwriteSchema"), option._1))

  /** Delta's key for a write that is made only once. */
  def transaction: Option[(String, Long)] =
    for (app <- values.get("txnAppId"); version <- values.get("txnVersion")) yield {
      if (!version.matches("\\d{1,18}"))
        throw Usage(s"txnVersion is '$version'; expected a number.")
      app -> version.toLong
    }

  /** Whether an overwrite spares the partitions that it does not write. */
  def isDynamic(table: CatalogTable): Boolean = values.get(OverwriteMode)
    .getOrElse(table.rows.sparkSession.conf.get(OverwriteModeSetting)).equalsIgnoreCase("dynamic")

  def addsColumns(table: CatalogTable): Boolean = {
    val setting = table.kind match {
      case Kind.Delta => Some("spark.databricks.delta.schema.autoMerge.enabled")
      case Kind.Iceberg => Some("spark.sql.iceberg.merge-schema")
      case _ => None
    }
    setting.exists { name =>
      values.get("mergeSchema").orElse(values.get("merge-schema"))
        .orElse(table.rows.sparkSession.conf.getOption(name)).exists(_.equalsIgnoreCase("true"))
    }
  }

  /** @param isNew whether this job has made the table, with these options */
  def check(table: CatalogTable, job: Job, isNew: Boolean): Unit =
    for ((name, value) <- asked;
      why <- conflict(name, value, table, job).orElse(unused(name, value, table, isNew))) {
      // The value may be a credential.
      throw Usage(
        s"The output option $name would have no effect on the table '${table.name}': $why")
    }

  private def conflict(
      name: String,
      value: String,
      table: CatalogTable,
      job: Job): Option[String] = {
    def is(names: String*) = among(names, name)
    def says(word: String) = value.equalsIgnoreCase(word)
    if (is(OverwriteMode) && !says("static") && !says("dynamic"))
      Some("expected static or dynamic.")
    else if (is(OverwriteMode) && says("static") && job.overwrites && job.hasCondition)
      Some("with --where, only the selected rows are replaced. Leave one of the two out.")
    else if (is("replaceWhere") && table.kind != Kind.Delta)
      Some("only Delta has it. Give its condition as --where, with --mode overwrite.")
    else if (is("replaceWhere") && !job.overwrites) Some("it needs --mode overwrite.")
    else if (is("replaceWhere") && job.hasCondition)
      Some("--where says which rows are replaced. Leave one of the two out.")
    else if (is("overwriteSchema") && !says("false"))
      Some("a job never replaces a table's definition. Drop the table, or add columns with mergeSchema.")
    else if (is("txnAppId", "txnVersion") && job.isIncremental)
      Some("--checkpoint already writes each row once. Leave it out.")
    else if (is("txnAppId", "txnVersion") && transaction.isEmpty)
      Some("give both txnAppId and txnVersion.")
    else if (is("mergeSchema", "merge-schema") && says(
        "true") && table.kind == Kind.Iceberg && job.hasMoreColumns &&
      !table.property(AnySchema).exists(_.equalsIgnoreCase("true")))
      Some(s"first run ALTER TABLE ${table.name} SET TBLPROPERTIES ('$AnySchema' = 'true').")
    else None
  }

  private def unused(
      name: String,
      value: String,
      table: CatalogTable,
      isNew: Boolean): Option[String] = {
    def unless(isUsed: Boolean)(why: => String) = if (isUsed) None else Some(why)
    def only(names: Seq[String]) = unless(among(names, name)) {
      s"its writer takes only ${names.mkString(", ")}. Leave it out."
    }
    def kept(stored: => Option[String]) = unless(isNew || stored.contains(value)) {
      "the table keeps the options that it was created with. Leave it out, or name a new table."
    }
    table.kind match {
      // Spark prefers the table's own.
      case Kind.Files(_, stored) if name.equalsIgnoreCase(OverwriteMode) =>
        CaseInsensitiveMap(stored).get(name).filterNot(_.equalsIgnoreCase(value)).flatMap(_ =>
          kept(None))
      case _ if among(Seq(OverwriteMode, "overwriteSchema"), name) => None
      case _ if name.equalsIgnoreCase("path") =>
        val conf = table.rows.sparkSession.sessionState.newHadoopConf()
        val locations = table.locations.map(path => Locations.qualify(path.toString, conf))
        kept(Some(value).filter(_ => locations.contains(Locations.qualify(value, conf))))
      case Kind.Delta if name.startsWith("delta.") => kept(table.property(name))
      case Kind.Delta => only(OfDelta)
      case Kind.Iceberg if name.startsWith("snapshot-property.") => None
      case Kind.Iceberg => only(OfIceberg)
      // A name with a dot is a setting of Hadoop's.
      case Kind.Files(format, _)
          if OfFiles.contains(format) && !name.contains(".") &&
            !among(OfFiles(format), name) =>
        Some(Words.unknown(s"$format option", name, OfFiles(format)).getMessage)
      case _ if among(OfOneWrite, name) =>
        Some("only Delta has it. Leave it out, or write a Delta table.")
      case Kind.Files(_, stored) => kept(CaseInsensitiveMap(stored).get(name))
      // A connector gets the options, and only it knows its own.
      case _ if table.isV2 => None
      case _ => kept(None)
    }
  }
}

private[tables] object WriteOptions {
  final case class Job(
      overwrites: Boolean,
      hasCondition: Boolean,
      isIncremental: Boolean,
      hasMoreColumns: Boolean)

  val OverwriteMode = "partitionOverwriteMode"
  val OverwriteModeSetting = "spark.sql.sources.partitionOverwriteMode"

  private val AnySchema = "write.spark.accept-any-schema"
  private val OfOneWrite =
    Seq(OverwriteMode, "overwriteSchema", "replaceWhere", "txnAppId", "txnVersion")
  private val OfDelta = Seq("replaceWhere", "mergeSchema", "txnAppId", "txnVersion") ++
    Seq(OverwriteMode, "userMetadata", "optimizeWrite", "maxRecordsPerFile", "compression")
  private val OfIceberg = ("mergeSchema merge-schema partitionOverwriteMode write-format " +
    "target-file-size-bytes compression-codec compression-level compression-strategy " +
    "distribution-mode fanout-enabled advisory-partition-size use-table-distribution-and-ordering " +
    "check-nullability check-ordering isolation-level validate-from-snapshot-id output-spec-id " +
    "output-sort-order-id shred-variants variant-inference-buffer-size snapshot-property.NAME")
    .split(" ").toSeq
  private lazy val OfFiles: Map[String, Seq[String]] = Map(
    "parquet" -> ParquetOptions.getAllOptions,
    "orc" -> OrcOptions.getAllOptions,
    "csv" -> CSVOptions.getAllOptions,
    "json" -> JsonParsers.optionNames,
    "text" -> Set("compression", "encoding", "lineSep", "wholetext")
  ).map { case (format, names) =>
    format -> (names.toSeq ++ Seq("maxRecordsPerFile", "timeZone")).distinct.sorted
  }

  private def among(names: Seq[String], name: String) =
    names.exists(_.equalsIgnoreCase(name))
}
