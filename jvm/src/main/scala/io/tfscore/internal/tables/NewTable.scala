package io.tfscore
package internal
package tables

import java.util.{Collections, Locale}

import scala.util.Try

import org.apache.spark.sql.{AnalysisException, Row, SparkSession}
import org.apache.spark.sql.types.StructType

import bridge.Usage
import hadoop.Locations

/** An output table that does not exist yet. */
private[tables] final class NewTable(
    spark: SparkSession,
    name: String,
    askedFormat: Option[String],
    input: CatalogTable,
    options: WriteOptions) {

  private val parts = partsOf(name)
  private val isPath = name.toLowerCase(Locale.ROOT).startsWith("delta.`")

  /** Unless Spark is to choose. */
  private val format = askedFormat.orElse(Some("delta").filter(_ => isPath)).orElse {
    Some(input.kind).collect {
      case logged: Kind.Logged if catalogOf(input.name) == catalogOf(name) => logged.format
    }
  }

  def wouldBePlainFiles: Boolean = catalogOf(name) == "spark_catalog" &&
    Kind.logged(format.getOrElse(spark.conf.get("spark.sql.sources.default"))).isEmpty

  /** Creates the table for `fill`. If that fails, the table is dropped, unless it is needed. */
  def filled(schema: StructType, partitionBy: Seq[String], isNeeded: => Boolean)(
      fill: CatalogTable => Unit): Unit = {
    val conf = spark.sessionState.newHadoopConf()
    // Dropping a table leaves a folder that the user has named, which would then be in the way.
    val ownFolder = options.values.get("path").orElse(parts.lastOption.filter(_ => isPath))
      .map(Locations.qualify(_, conf)).map(path => path -> path.getFileSystem(conf))
      .filter { case (path, fs) => !fs.exists(path) || fs.listStatus(path).isEmpty }
    val table = create(schema, partitionBy)
    try fill(table)
    catch {
      case failure: Throwable =>
        Try(if (withoutJobTags(!isNeeded && table.current.isEmpty)) {
          if (table.folder.isEmpty) spark.sql(s"DROP TABLE ${table.fullName}")
          for ((path, fs) <- ownFolder) fs.delete(path, true)
        }).failed.foreach(failure.addSuppressed)
        throw failure
    }
  }

  /** Ctrl-C cancels jobs by their tag until the call ends, and would stop those that clean up. */
  private def withoutJobTags[T](body: => T): T = {
    val context = spark.sparkContext
    val tags = context.getJobTags()
    context.clearJobTags()
    try body
    finally tags.foreach(context.addJobTag)
  }

  /** Empty at first: a job that is killed while it creates a table leaves a folder in the way. */
  private def create(schema: StructType, partitionBy: Seq[String]): CatalogTable = {
    val empty = spark.createDataFrame(Collections.emptyList[Row](), schema)
    val writer = format.foldLeft(empty.write.options(options.ofCreation))(_.format(_))
    val keys = partitionBy.flatMap(Columns.find(schema.fieldNames.toSeq, _))
      // Only for a table of plain files does Spark take these names as they are.
      .map(key => if (wouldBePlainFiles) key else Columns.quoted(key))
    val partitioned = if (keys.isEmpty) writer else writer.partitionBy(keys: _*)
    try partitioned.saveAsTable(name)
    catch {
      case e: AnalysisException =>
        throw Usage(
          s"Spark cannot create the table '$name': ${e.getSimpleMessage} Create it first, " +
            s"with the columns ${schema.toDDL}.")
    }
    CatalogTable.of(name, spark.table(name))
  }

  private def partsOf(table: String) = spark.sessionState.sqlParser.parseMultipartIdentifier(table)

  private def catalogOf(table: String): String = {
    def isCatalog(first: String) =
      first == "spark_catalog" || spark.conf.getOption(s"spark.sql.catalog.$first").nonEmpty
    partsOf(table).init.headOption.filter(isCatalog).getOrElse(spark.catalog.currentCatalog())
  }
}
