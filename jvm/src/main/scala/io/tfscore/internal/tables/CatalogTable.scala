package io.tfscore
package internal
package tables

import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.catalog.HiveTableRelation
import org.apache.spark.sql.catalyst.plans.logical.View
import org.apache.spark.sql.connector.catalog.TableCapability
import org.apache.spark.sql.execution.datasources.{
  CatalogFileIndex,
  HadoopFsRelation,
  InMemoryFileIndex,
  LogicalRelation
}
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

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
  final case class Files(options: Map[String, String]) extends Kind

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
 */
private[tables] final case class CatalogTable(
    name: String,
    rows: DataFrame,
    kind: Kind,
    partitioning: Seq[String],
    transformed: Seq[String] = Nil,
    folder: Option[String] = None) {

  /** Its partition columns; none unless each level is a plain column. */
  def partitionColumns: Seq[String] =
    if (partitioning.forall(rows.columns.contains(_))) partitioning else Nil

  def replacesByFilter: Boolean = kind.isInstanceOf[Kind.Logged] || kind == Kind.Other(true)
}

private[tables] object CatalogTable {
  def of(name: String, rows: DataFrame): CatalogTable = {
    val plan = rows.queryExecution.analyzed
    val unknown = CatalogTable(name, rows, Kind.Other(replacesByFilter = false), Nil)
    plan.collectFirst {
      case _: View => unknown.copy(kind = Kind.View)
      case hive: HiveTableRelation =>
        CatalogTable(name, rows, Kind.Files(Map.empty), hive.partitionCols.map(_.name))
      case scan: LogicalRelation =>
        scan.relation match {
          case files: HadoopFsRelation =>
            val folder = files.location.rootPaths.headOption.filter(_ => scan.catalogTable.isEmpty)
            val partitioning = files.partitionSchema.fieldNames.toSeq
            CatalogTable(name, rows, kindOf(files), partitioning, Nil, folder.map(_.toString))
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
        CatalogTable(name, rows, kind, levels, taken)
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
    case _: CatalogFileIndex | _: InMemoryFileIndex => Kind.Files(files.options)
    case other if other.getClass.getSimpleName == "MetadataLogFileIndex" => Kind.StreamOutput
    case _ => Kind.Other(replacesByFilter = false)
  }
}
