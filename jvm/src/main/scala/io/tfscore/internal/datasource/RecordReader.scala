package io.tfscore
package internal
package datasource

import java.io.Closeable

import scala.util.Try

import org.apache.spark.{SparkException, TaskContext}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{JoinedRow, UnsafeProjection}
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.execution.vectorized.{ColumnVectorUtils, ConstantColumnVector}
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.vectorized.ColumnarBatch

import arrow.BatchReader
import bridge.{End, Json, NativeTask, OptionValues, Plan, Request, Split}
import hadoop.{Environment, HadoopHost}

/** Reads ranges of files as rows or as columnar batches. Each task has its own copy. */
private final class RecordReader(
    env: Environment,
    plan: Plan,
    schema: StructType,
    partitionSchema: StructType,
    asBatches: Boolean)
    extends (PartitionedFile => Iterator[InternalRow])
    with Serializable {

  @transient private lazy val reader = new BatchReader(schema)
  @transient private lazy val toUnsafe =
    UnsafeProjection.create((schema.fields ++ partitionSchema.fields).map(_.dataType))

  override def apply(file: PartitionedFile): Iterator[InternalRow] = checking(file)(() => ())

  /** @param check runs after the last row, and before a failure is reported */
  def checking(file: PartitionedFile)(check: () => Unit): Iterator[InternalRow] =
    unignorable(open(file, check))

  /** Under `ignoreCorruptFiles` Spark swallows any `RuntimeException`, but only damage may be. */
  private def unignorable[T](read: => T): T =
    try read
    catch {
      case e: TfScoreException if e.kind != "damaged" && e.kind != "io" =>
        throw new SparkException(e.getMessage, e)
    }

  private def open(file: PartitionedFile, check: () => Unit): Iterator[InternalRow] = {
    val split = Split(file.toPath.toString, file.start, file.start + file.length, file.fileSize)
    val host = new HadoopHost(env.hadoopConf)
    val task = NativeTask.owning(host)(plan, env.process(), Some(Seq(split)))
    val closer = new ClosedOnce(task)
    Option(TaskContext.get()).foreach(_.addTaskCompletionListener[Unit](_ => closer.close()))
    def next() = {
      val batch = Try(task.next())
      if (!batch.toOption.exists(_ != null)) check()
      unignorable(batch.get)
    }
    val sizes = Iterator.continually(next()).takeWhile(_ != null).map(reader.load)
    val items =
      if (asBatches) batches(sizes, file.partitionValues)
      else rows(sizes, file.partitionValues)
    // Spark passes batches through an iterator that is declared to be of rows.
    new Closing(items, closer).asInstanceOf[Iterator[InternalRow]]
  }

  private def batches(sizes: Iterator[Int], partition: InternalRow) =
    sizes.map { size =>
      val constants = partitionSchema.indices.map { at =>
        val column = new ConstantColumnVector(size, partitionSchema(at).dataType)
        ColumnVectorUtils.populate(column, partition, at)
        column
      }
      new ColumnarBatch(reader.columns ++ constants, size)
    }

  private def rows(sizes: Iterator[Int], partition: InternalRow) = {
    val joined = new JoinedRow
    sizes.flatMap { size =>
      val direct = if (partitionSchema.isEmpty) reader.unsafeRows(size) else None
      direct.getOrElse(Iterator.tabulate(size)(at => toUnsafe(joined(reader.row(at), partition))))
    }
  }
}

private object RecordReader {

  /**
   * A reader of the `required` columns among those that files of this format have `stored`.
   *
   * @param needsAll whether it fails on meeting any other column
   */
  def apply(
      env: Environment,
      format: String,
      options: Map[String, String],
      stored: StructType,
      required: StructType,
      partitionSchema: StructType,
      asBatches: Boolean,
      needsAll: Boolean = false): RecordReader = {
    val request =
      Request.describeFiles(Nil, format, options, Some(Json.of(stored)), isInferred = needsAll)
    val keeping = if (needsAll) OptionValues.of("keep" -> Seq("*")) else OptionValues.empty
    val plan = env.plan(None, required, Some(env.ask(request).source), End.Beside, keeping)
    new RecordReader(env, plan, required, partitionSchema, asBatches)
  }
}

/** Lets go of what it has closed. Spark keeps a listener for each file until the task ends. */
private final class ClosedOnce(private[this] var open: AutoCloseable) extends AutoCloseable {
  override def close(): Unit = {
    val closing = Option(open)
    open = null
    closing.foreach(_.close())
  }
}

/** Frees a file's reader at the file's end, or when Spark moves on from it. */
private final class Closing(items: Iterator[AnyRef], reader: AutoCloseable)
    extends Iterator[AnyRef]
    with Closeable {

  private[this] var isClosed = false

  override def hasNext: Boolean = {
    val more =
      try !isClosed && items.hasNext
      catch {
        // Under ignoreCorruptFiles, Spark carries on without closing this.
        case failure: Exception =>
          close()
          throw failure
      }
    if (!more) close()
    more
  }

  override def next(): AnyRef = items.next()

  override def close(): Unit = {
    isClosed = true
    reader.close()
  }
}
