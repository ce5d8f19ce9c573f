package io.tfscore
package internal
package files

import java.net.URI

import scala.util.Try

import org.apache.hadoop.fs.Path
import org.apache.spark.rdd.{HadoopRDD, NewHadoopRDD, RDD}
import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.catalog.HiveTableRelation
import org.apache.spark.sql.execution.{ExternalRDD, FileRelation, LogicalRDD}
import org.apache.spark.sql.execution.datasources.{FileScanRDD, LogicalRelation}
import org.apache.spark.sql.execution.datasources.v2.{DataSourceV2Relation, FileTable}

import bridge.{Plan, Usage}
import hadoop.{Environment, Lineage, Locations, PinnedModel, Shipping}

/** The files that a job reads, each with its role. No overwrite may delete one. */
private[tfscore] final class ReadFiles private (env: Environment, files: Seq[(String, Path)]) {

  def and(role: String, paths: Seq[Path]): ReadFiles =
    new ReadFiles(env, paths.map(role -> _) ++ files)

  /** @param output the folder, or the table that is stored in it, as messages name it */
  def refuseInside(folder: Path, output: String): Unit =
    for (inside <- new OutputFolder(folder.toString, env.hadoopConf).findInside(files.map(_._2))) {
      val role = files.find(_._2 == inside).get._1
      throw Usage(
        s"The output $output contains the job's $role '$inside', which overwriting would " +
          "destroy. Choose another output, or move that file out of it.")
    }
}

private[tfscore] object ReadFiles {
  private val PathSettings = Seq("tensorflow.path", "serving.caFile", "python")

  /** All that a job reads besides its rows. */
  def of(env: Environment, model: PinnedModel, plan: Plan): ReadFiles = {
    val ref = model.ref
    val own = if (ref.isServed) Nil else ref.path +: ref.files
    val ofSettings = PathSettings.flatMap(name => env.settings.get(s"spark.tfscore.$name"))
    val byRole = Seq(
      "model" -> (own ++ ref.companions.map(_._2) ++ ref.origin.source),
      "op library" -> Shipping.opLibraries(ref),
      "file" -> (plan.filesRead ++ ofSettings.filter(_.startsWith("/")).map("file:" + _))
    )
    new ReadFiles(env, for ((role, paths) <- byRole; path <- paths) yield role -> new Path(path))
  }

  /** `inputFiles` alone misses those of caches, subqueries and RDDs. */
  def behind(df: DataFrame): Seq[Path] = {
    def parsed(uris: Array[String]) = uris.toSeq.map(uri => new Path(new URI(uri)))
    parsed(df.inputFiles) ++ df.queryExecution.analyzed.collectWithSubqueries {
      case scan: LogicalRelation =>
        Seq(scan.relation).collect { case files: FileRelation => parsed(files.inputFiles) }.flatten
      case scan: DataSourceV2Relation =>
        Seq(scan.table).collect { case table: FileTable => parsed(table.fileIndex.inputFiles) }
          .flatten
      case hive: HiveTableRelation => hive.tableMeta.storage.locationUri.map(new Path(_)).toSeq
      case rows: LogicalRDD => behind(rows.rdd)
      case objects: ExternalRDD[_] => behind(objects.rdd)
    }.flatten
  }

  private def behind(rdd: RDD[_]): Seq[Path] = Lineage(rdd).flatMap {
    case scan: FileScanRDD => scan.filePartitions.flatMap(_.files.toSeq).map(_.toPath)
    // Spark names these after the paths that they were given.
    case files @ (_: HadoopRDD[_, _] | _: NewHadoopRDD[_, _]) =>
      val conf = rdd.context.hadoopConfiguration
      for {
        name <- Option(files.name).toSeq.flatMap(_.split(',').toSeq)
        path <- Try(Locations.qualify(name, conf)).toOption.toSeq
        found <- Option(path.getFileSystem(conf).globStatus(path)).toSeq.flatMap(_.toSeq)
      } yield found.getPath
    case _ => Nil
  }
}
