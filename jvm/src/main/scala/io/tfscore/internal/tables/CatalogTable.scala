package io.tfscore
package internal
package tables

import java.util.Locale

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.{AnalysisException, DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.catalog.HiveTableRelation
import org.apache.spark.sql.catalyst.plans.logical.{SubqueryAlias, View}
import org.apache.spark.sql.connector.catalog.TableCapability
import org.apache.spark.sql.execution.datasources.{
  CatalogFileIndex,
  HadoopFsRelation,
  InMemoryFileIndex,
  LogicalRelation
}
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.types.StructType

/** What a table can promise. */
private[tables] sealed trait Kind

private[tables] object Kind {

  /** A format with a log, whose writes are atomic and whose streams are exactly once. */
  sealed abstract class Logged(val format: String) extends Kind
  case object Delta extends Logged("delta")
  case object Iceberg extends Logged("iceberg")

  def logged(format: String): Option[Logged] =
    Seq[Logged](Delta, Iceberg).find(_.format.equalsIgnoreCase(format))

  /** Spark's or Hive's folders of files, which Spark can replace a partition at a time. */
  final case class Files(format: String, options: Map[String, String]) extends Kind

  /** A stream's files, which readers find through a log that no batch job adds to. */
  case object StreamOutput extends Kind
  case object View extends Kind
  final case class Other(replacesByFilter: Boolean) extends Kind
}

/**
 * A table that exists, as the plan of reading it shows it.
 *
 * @param partitioning a column's name, or a transform such as `days(time)`, for each level
 * @param transformed the columns that those transforms take
 * @param folder its location, if no catalog names it
 * @param locations the folders or the files that hold it, where they are known
 */
private[tables] final case class CatalogTable(
    name: String,
    rows: DataFrame,
    kind: Kind,
    partitioning: Seq[String],
    transformed: Seq[String] = Nil,
    folder: Option[String] = None,
    locations: Seq[Path] = Nil) {

  private def spark = rows.sparkSession
  private def plan = rows.queryExecution.analyzed

  /** With its catalog and its namespace, which a copy of the session does not remember. */
  def fullName: String = plan match {
    case SubqueryAlias(alias, _) =>
      (alias.qualifier :+ alias.name).map(Columns.quoted).mkString(".")
    case _ => name
  }

  /** Whether it is written through a connector of Spark's DataSource V2. */
  def isV2: Boolean = plan.exists(_.isInstanceOf[DataSourceV2Relation])

  def replacesByFilter: Boolean = kind.isInstanceOf[Kind.Logged] || kind == Kind.Other(true)

  /** Its columns, with the metadata that says which of them it fills itself. */
  def definition: StructType =
    (if (kind == Kind.Delta) DeltaSnapshot.schema(rows) else None).getOrElse(rows.schema)

  def property(key: String): Option[String] =
    spark.sql(s"SHOW TBLPROPERTIES $fullName").where(col("key") === key).take(1)
      .headOption.map(_.getString(1))

  /** Its rows as they are now. */
  def current: DataFrame = spark.table(fullName)

  /** Makes the session forget what it has listed of the table. */
  def refresh(): Unit = if (folder.isEmpty) spark.catalog.refreshTable(fullName)

  /** The snapshots that led to an Iceberg table's current one. */
  def icebergSnapshots: DataFrame = {
    val ancestors = spark.table(s"$fullName.history").where("is_current_ancestor")
    spark.table(s"$fullName.snapshots").join(ancestors, Seq("snapshot_id"), "left_semi")
  }
}

private[tables] object CatalogTable {

  /** The table as it is now, whatever the session has seen of it before. */
  def find(spark: SparkSession, name: String): Option[CatalogTable] = {
    val exists =
      try spark.catalog.tableExists(name)
      catch {
        // Delta answers with an error for a path that holds no table yet.
        case e: AnalysisException if e.getMessage.contains("DELTA_MISSING_DELTA_TABLE") => false
      }
    Some(name).filter(_ => exists).map { _ =>
      of(name, spark.table(name)).refresh()
      of(name, spark.table(name))
    }
  }

  def of(name: String, rows: DataFrame): CatalogTable = {
    val plan = rows.queryExecution.analyzed
    val unknown = CatalogTable(name, rows, Kind.Other(replacesByFilter = false), Nil)
    plan.collectFirst {
      case _: View => unknown.copy(kind = Kind.View)
      case hive: HiveTableRelation =>
        val storage = hive.tableMeta.storage
        CatalogTable(
          name,
          rows,
          Kind.Files("hive", storage.properties),
          hive.partitionCols.map(_.name))
          .copy(locations = storage.locationUri.map(new Path(_)).toSeq)
      case scan: LogicalRelation =>
        scan.relation match {
          case files: HadoopFsRelation =>
            val roots = files.location.rootPaths
            val folder = roots.headOption.filter(_ => scan.catalogTable.isEmpty).map(_.toString)
            val partitioning = files.partitionSchema.fieldNames.toSeq
            CatalogTable(name, rows, kindOf(files), partitioning, Nil, folder, roots)
          case _ => unknown
        }
      case scan: DataSourceV2Relation =>
        val levels = scan.table.partitioning.toSeq.map { level =>
          if (level.name == "identity") level.references.head.fieldNames.mkString(".")
          else level.describe
        }
        val kind =
          if (scan.table.getClass.getName.contains("iceberg")) Kind.Iceberg
          else Kind.Other(scan.table.capabilities.contains(TableCapability.OVERWRITE_BY_FILTER))
        val taken = scan.table.partitioning.toSeq.flatMap(_.references.map(_.fieldNames.head).toSeq)
        val location = Option(scan.table.properties.get("location")).filter(_.nonEmpty)
        CatalogTable(name, rows, kind, levels, taken, None, location.map(new Path(_)).toSeq)
    }.getOrElse(unknown)
  }

  /** The names and the folders of each table that `rows` come from. */
  def sources(rows: DataFrame): Seq[Seq[String]] =
    rows.queryExecution.analyzed.collectWithSubqueries {
      case hive: HiveTableRelation =>
        hive.tableMeta.qualifiedName +: hive.tableMeta.storage.locationUri.map(_.toString).toSeq
      case scan: LogicalRelation =>
        val files = Seq(scan.relation).collect { case found: HadoopFsRelation => found }
        scan.catalogTable.map(_.qualifiedName).toSeq ++
          files.flatMap(_.location.rootPaths.map(_.toString))
      case scan: DataSourceV2Relation =>
        scan.table.name +: Option(scan.table.properties.get("location")).toSeq
      case leaf if leaf.children.isEmpty => Nil
    }

  // By name, since these classes are not ours to link to, or have moved.
  private def kindOf(files: HadoopFsRelation): Kind = files.location match {
    case _ if files.fileFormat.getClass.getSimpleName.startsWith("Delta") => Kind.Delta
    case _: CatalogFileIndex | _: InMemoryFileIndex =>
      Kind.Files(files.fileFormat.toString.toLowerCase(Locale.ROOT), files.options)
    case other if other.getClass.getSimpleName == "MetadataLogFileIndex" => Kind.StreamOutput
    case _ => Kind.Other(replacesByFilter = false)
  }
}
