package io.tfscore
package internal
package datasource

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, Path}
import org.apache.hadoop.mapreduce.Job
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.datasources.{FileFormat, OutputWriterFactory, PartitionedFile}
import org.apache.spark.sql.sources.{DataSourceRegister, Filter}
import org.apache.spark.sql.types.StructType

import ListedFiles.describesDataset
import arrow.RowCursor
import bridge.{End, FileEntry, Json, OptionValues, Request}
import hadoop.Environment

/** `format("tfrecord")`. Spark lists, splits and commits; the native library reads and writes. */
class TfRecordFormat extends FileFormat with DataSourceRegister with Serializable {
  // Spark makes an instance for each relation, and tells its reader nothing of the schema's source.
  @volatile private[this] var sampled = false

  /** Whether the schema of this format's relation came from a sample. */
  private[datasource] def hasSampled: Boolean = sampled

  /** Whether a feature that the schema lacks fails a scan of all the columns. */
  private[datasource] def needsAll: Boolean = false

  override def shortName(): String = "tfrecord"

  override def inferSchema(
      spark: SparkSession,
      options: Map[String, String],
      files: Seq[FileStatus]): Option[StructType] =
    if (files.isEmpty) None
    else {
      sampled = true
      val env = Environment(spark, spark.sessionState.newHadoopConfWithOptions(options))
      val shards = files.filterNot(file => describesDataset(file.getPath, env.hadoopConf))
      val sorted = shards.map(file => FileEntry(file.getPath.toString, file.getLen)).sortBy(_.path)
      Some(env.ask(Request.describeFiles(sorted, "tfrecord", readOptions(options), None)).schema)
    }

  /**
   * Only the content tells whether a file is compressed, and the driver does not open every file:
   * the task of a first range reads the whole of a file that turns out to be so.
   */
  override def isSplitable(spark: SparkSession, options: Map[String, String], path: Path): Boolean =
    !option(options, "split").exists(_.equalsIgnoreCase("false")) &&
      !Seq(".gz", ".gzip", ".deflate", ".zlib", ".zz").exists(path.getName.endsWith)

  override def supportBatch(spark: SparkSession, schema: StructType): Boolean =
    schema.forall(field => RowCursor.isPlain(field.dataType))

  override def buildReaderWithPartitionValues(
      spark: SparkSession,
      dataSchema: StructType,
      partitionSchema: StructType,
      requiredSchema: StructType,
      filters: Seq[Filter],
      options: Map[String, String],
      hadoopConf: Configuration): PartitionedFile => Iterator[InternalRow] = {
    val env = Environment(spark, hadoopConf)
    val asBatches = option(options, FileFormat.OPTION_RETURNING_BATCH).contains("true")
    val read = RecordReader(
      env,
      "tfrecord",
      readOptions(options),
      dataSchema,
      requiredSchema,
      partitionSchema,
      asBatches,
      needsAll && dataSchema.forall(field => requiredSchema.fieldNames.contains(field.name))
    )
    new ListedFiles(env, read)
  }

  override def prepareWrite(
      spark: SparkSession,
      job: Job,
      options: Map[String, String],
      dataSchema: StructType): OutputWriterFactory = {
    val env = Environment(spark, job.getConfiguration)
    val writing = OptionValues.of(
      "keep" -> dataSchema.map(_.name),
      "output_format" -> "tfrecord",
      "output_options" -> Json.obj("recordType" -> option(options, "recordType")),
      "compression" -> option(options, "codec").orElse(option(options, "compression"))
    )
    val plan = env.plan(None, dataSchema, None, End.Files, writing)
    new RecordWriters(env, plan)
  }

  override def toString: String = "TFRecord"

  // Spark compares formats to reuse a scan or its cached rows, and to append to a table.
  override def equals(other: Any): Boolean = other match {
    case that: TfRecordFormat => that.needsAll == needsAll
    case _ => false
  }

  override def hashCode: Int = classOf[TfRecordFormat].getName.hashCode

  private def option(options: Map[String, String], name: String): Option[String] =
    options.collectFirst { case (key, value) if key.equalsIgnoreCase(name) => value }

  /** The other options are Spark's and Hadoop's. */
  private def readOptions(options: Map[String, String]): Map[String, String] =
    Seq("recordType", "split", "batched", "sampleFiles", "sampleRecords")
      .flatMap(name => option(options, name).map(name -> _))
      .toMap
}

/** What [[SampledScans]] puts in a scan. */
private final class CheckedTfRecordFormat extends TfRecordFormat {
  override private[datasource] def needsAll: Boolean = true
}

/** The plural that TensorFlow's own Spark connector used. */
final class TfRecordsFormat extends TfRecordFormat {
  override def shortName(): String = "tfrecords"
}

/** A name that stays ours when another library claims `tfrecord`. */
final class QualifiedTfRecordFormat extends TfRecordFormat {
  override def shortName(): String = "tfscore.tfrecord"
}
