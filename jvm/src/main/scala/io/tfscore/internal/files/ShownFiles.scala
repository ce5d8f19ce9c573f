package io.tfscore
package internal
package files

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.execution.datasources.{FileIndex, HadoopFsRelation, PartitionDirectory}
import org.apache.spark.sql.execution.datasources.text.TextFileFormat
import org.apache.spark.sql.types.StructType

/**
 * The input of `predict_files` in its query plan, as the relation that lineage tools know. The job
 * reads the files by itself, so Spark's scan of this is never run.
 */
private[files] object ShownFiles {
  def apply(spark: SparkSession, listing: Listing, columns: StructType): DataFrame = {
    val relation =
      HadoopFsRelation(new Listed(listing), new StructType(), columns, None, new Format, Map.empty)(
        spark)
    spark.baseRelationToDataFrame(relation)
  }

  private final class Format extends TextFileFormat {
    override def shortName(): String = "tfscore"
    override def toString: String = shortName()
  }

  private final class Listed(listing: Listing) extends FileIndex {
    override lazy val rootPaths: Seq[Path] = {
      val named = listing.files.map(_.getPath).filterNot(Tables.upwards(_).exists(listing.roots))
      listing.roots.toVector.sortBy(_.toString) ++ named
    }

    override def inputFiles: Array[String] = listing.files.map(_.getPath.toUri.toString).toArray
    override def sizeInBytes: Long = listing.files.map(_.getLen).sum
    override def partitionSchema: StructType = new StructType()
    override def refresh(): Unit = ()

    override def listFiles(
        partitionFilters: Seq[Expression],
        dataFilters: Seq[Expression]): Seq[PartitionDirectory] = Nil
  }
}
