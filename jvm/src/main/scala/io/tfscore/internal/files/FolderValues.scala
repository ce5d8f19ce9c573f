package io.tfscore
package internal
package files

import scala.util.control.NonFatal

import org.apache.hadoop.fs.{FileStatus, Path}
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.execution.datasources.{FileStatusCache, InMemoryFileIndex}
import org.apache.spark.sql.types._
import org.slf4j.LoggerFactory

import bridge.Usage

/**
 * The values of one partition column, as Spark's partition discovery types them.
 *
 * @param values by their text in a folder's name; a date is in days, a timestamp in microseconds
 */
private[files] final case class FolderValues(
    dataType: DataType,
    values: Map[String, Option[String]])

private[files] object FolderValues {
  private val Root = new Path("file:/tfscore")

  /** `None` if Spark makes no column of these, which must not stop a job that needs none. */
  def apply(
      spark: SparkSession,
      name: String,
      texts: Seq[String],
      wanted: Option[DataType]): Option[FolderValues] = {
    def refusal(why: String) =
      Usage(s"The partition folders $name=... do not fit the type in the schema: $why")
    for (unfit <- wanted if !isCarried(unfit))
      throw refusal(s"give string in place of ${unfit.sql}.")
    try {
      val found = discover(spark, texts, wanted)
      Some(if (isCarried(found.dataType)) found else discover(spark, texts, Some(StringType)))
    } catch {
      case NonFatal(e) if wanted.nonEmpty => throw refusal(e.getMessage)
      case e @ (NonFatal(_) | _: LinkageError) =>
        LoggerFactory.getLogger("io.tfscore").warn(s"The folders $name=... give no column: $e")
        None
    }
  }

  private def isCarried(dataType: DataType): Boolean = dataType match {
    case _: NumericType | _: StringType | BooleanType | NullType => true
    case DateType | TimestampType | TimestampNTZType => true
    case _ => false
  }

  /** Spark is shown a made-up table of one column, so it lists nothing and any layout suits it. */
  private def discover(spark: SparkSession, texts: Seq[String], wanted: Option[DataType]) = {
    val files = texts.map { text =>
      new FileStatus(1, false, 1, 1, 1, new Path(OutputFolder.within(Root, s"value=$text"), "part"))
    }
    val listed = new FileStatusCache {
      override def getLeafFiles(path: Path): Option[Array[FileStatus]] = Some(files.toArray)
      override def putLeafFiles(path: Path, leafFiles: Array[FileStatus]): Unit = ()
      override def invalidateAll(): Unit = ()
    }
    val schema = wanted.map(new StructType().add("value", _))
    val spec = new InMemoryFileIndex(spark, Seq(Root), Map.empty, schema, listed).partitionSpec()
    val dataType = spec.partitionColumns.head.dataType
    val values = spec.partitions.map { partition =>
      val value = Option(partition.values.get(0, dataType)).map {
        case number: Decimal => number.toJavaBigDecimal.toPlainString
        case other => other.toString
      }
      partition.path.getName.stripPrefix("value=") -> value
    }.toMap
    FolderValues(dataType, texts.map(text => text -> values(text)).toMap)
  }
}
