package io.tfscore
package internal
package datasource

import java.io.Closeable

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, Path}
import org.apache.hadoop.mapreduce.Job
import org.apache.spark.SparkException
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.{FileSourceOptions, InternalRow}
import org.apache.spark.sql.execution.datasources.{FileFormat, OutputWriterFactory, PartitionedFile}
import org.apache.spark.sql.sources.Filter
import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.ColumnarBatch
import org.slf4j.LoggerFactory

import arrow.{BatchReader, BatchWriter}
import hadoop.Environment

/**
 * Stands in for Spark's Parquet format, and falls back to it for what our reader declines.
 *
 * Asked for rows, it gives each as a [[BatchRow]], which suits the TFRecord writer alone.
 */
private[tfscore] final case class NativeParquet(original: FileFormat) extends FileFormat {
  override def supportBatch(spark: SparkSession, schema: StructType): Boolean = true

  override def isSplitable(spark: SparkSession, options: Map[String, String], path: Path): Boolean =
    original.isSplitable(spark, options, path)

  override def inferSchema(
      spark: SparkSession,
      options: Map[String, String],
      files: Seq[FileStatus]): Option[StructType] =
    original.inferSchema(spark, options, files)

  override def prepareWrite(
      spark: SparkSession,
      job: Job,
      options: Map[String, String],
      schema: StructType): OutputWriterFactory =
    original.prepareWrite(spark, job, options, schema)

  override def buildReaderWithPartitionValues(
      spark: SparkSession,
      dataSchema: StructType,
      partitionSchema: StructType,
      requiredSchema: StructType,
      filters: Seq[Filter],
      options: Map[String, String],
      conf: Configuration): PartitionedFile => Iterator[InternalRow] = {
    val sparks = original.buildReaderWithPartitionValues(
      spark,
      dataSchema,
      partitionSchema,
      requiredSchema,
      filters,
      options.updated(FileFormat.OPTION_RETURNING_BATCH, "true"),
      conf)
    val ours = RecordReader(
      Environment(spark, conf).withFallback,
      "parquet",
      Map.empty,
      requiredSchema,
      requiredSchema,
      partitionSchema,
      asBatches = true)
    val schema = StructType(requiredSchema.fields ++ partitionSchema.fields)
    val asBatches = options.get(FileFormat.OPTION_RETURNING_BATCH).contains("true")
    // Only Spark's own reader may decide that rows are corrupt and can be dropped.
    val first = if (new FileSourceOptions(options).ignoreCorruptFiles) sparks else ours
    file => {
      val batches = new EitherReader(file, first, sparks, schema)
      val items = if (asBatches) batches else new Closing(BatchRow.allOf(batches), batches)
      items.asInstanceOf[Iterator[InternalRow]]
    }
  }

  override def toString: String = "Parquet (tfscore)"
}

private[tfscore] object NativeParquet {
  val Setting = "spark.tfscore.nativeParquet"

  // Our reader fills these in itself.
  private val Provided = Set("_file", "_offset", "_record")

  /** Whether both readers are sure to agree: no calendar to rebase, no field id and no default. */
  def reads(field: StructField): Boolean =
    field.metadata == Metadata.empty && !Provided(field.name) && (field.dataType match {
      case ArrayType(element, _) => isSimple(element)
      case other => isSimple(other)
    })

  private def isSimple(dataType: DataType): Boolean =
    Seq(BooleanType, IntegerType, LongType, FloatType, DoubleType, StringType, BinaryType).contains(
      dataType)
}

/** Our batches of a file, and Spark's from where our reader declines to go on. */
private final class EitherReader(
    file: PartitionedFile,
    ours: PartitionedFile => Iterator[InternalRow],
    sparks: PartitionedFile => Iterator[InternalRow],
    schema: StructType)
    extends Iterator[ColumnarBatch]
    with Closeable {

  private[this] var opened: Option[Iterator[InternalRow]] = None
  private[this] var batches: Iterator[ColumnarBatch] = _
  private[this] var isOurs = true
  private[this] var delivered = 0L

  override def hasNext: Boolean =
    try {
      if (batches == null) batches = open(ours)
      batches.hasNext
    } catch {
      case e: SparkException if isOurs && isDeclined(e.getCause) =>
        LoggerFactory.getLogger("io.tfscore").info(s"Using Spark's Parquet reader: ${e.getMessage}")
        isOurs = false
        batches = dropRows(open(sparks), delivered)
        batches.hasNext
      case e: TfScoreException if e.kind == "damaged" =>
        val cure = s"If other programs read the file, set ${NativeParquet.Setting}=false."
        throw new TfScoreException(e.kind, s"${e.getMessage}. $cure", e)
    }

  override def next(): ColumnarBatch = {
    if (!hasNext) throw new NoSuchElementException("The file has no more rows.")
    val batch = batches.next()
    delivered += batch.numRows
    batch
  }

  override def close(): Unit =
    opened.collect { case reader: Closeable => reader }.foreach(_.close())

  /** A type, an encoding or a size that our reader refuses on purpose. Anything else is a fault. */
  private def isDeclined(failure: Throwable): Boolean = failure match {
    case e: TfScoreException => e.kind == "usage" || e.kind == "limit"
    case _ => false
  }

  private def open(reader: PartitionedFile => Iterator[InternalRow]) = {
    opened = Some(reader(file))
    opened.get.asInstanceOf[Iterator[ColumnarBatch]]
  }

  private def dropRows(all: Iterator[ColumnarBatch], count: Long): Iterator[ColumnarBatch] = {
    var left = count
    all.flatMap { batch =>
      val dropped = left.min(batch.numRows.toLong).toInt
      left -= dropped
      if (dropped == batch.numRows) None
      else Some(if (dropped == 0) batch else tail(batch, dropped))
    }
  }

  /** Spark's batches cannot be sliced, so this is a copy. */
  private def tail(batch: ColumnarBatch, from: Int): ColumnarBatch = {
    val (writer, reader) = (new BatchWriter(schema), new BatchReader(schema))
    writer.append(batch, from, batch.numRows - from)
    new ColumnarBatch(reader.columns, reader.load(writer.finishToArray()))
  }
}
