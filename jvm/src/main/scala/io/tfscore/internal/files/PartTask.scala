package io.tfscore
package internal
package files

import java.nio.ByteBuffer

import scala.util.{Failure, Success, Try}

import org.apache.hadoop.fs.Path
import org.apache.spark.{SparkEnv, TaskContext, TaskKilledException}
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.types.StructType

import arrow.BatchWriter
import bridge.{Counters, NativeTask, Plan, Split}
import hadoop.{Environment, Failures, HadoopHost, Meters, PinnedModel}

/** Where a task's rows come from; `T` is what its Spark partition holds. */
private[files] sealed trait Intake[T] extends Serializable {

  /** Opens a native task, with splits or without, and gives it all of the partition. */
  def run(partition: Iterator[T], open: Intake.Open): Counters

  /** Whether Spark counts this input by itself. */
  def isMetered: Boolean = false
}

private[files] object Intake {
  type Open = Option[Seq[Split]] => NativeTask

  /** Files that the native library reads; a partition is the JSON of its splits. */
  case object NativeFiles extends Intake[String] {
    override def run(partition: Iterator[String], open: Intake.Open): Counters =
      open(Some(Split.fromText(partition.next()))).finish()
  }

  /** Files that the JVM parses. */
  final case class ParsedFiles(reader: RowReader) extends Intake[String] {
    override def run(
        partition: Iterator[String],
        open: Intake.Open): Counters = {
      val splits = Split.fromText(partition.next())
      val task = open(Some(splits))
      reader.read(splits)(pushAll(task, _, reader.schema))
      task.finish()
    }
  }

  final case class Rows(schema: StructType) extends Intake[InternalRow] {
    override def run(
        rows: Iterator[InternalRow],
        open: Intake.Open): Counters = {
      val task = open(None)
      pushAll(task, rows, schema)
      task.finish()
    }

    override def isMetered: Boolean = true
  }

  /** Sends every row to the task's sink. The rows hold exactly the plan's inputs. */
  private def pushAll(task: NativeTask, rows: Iterator[InternalRow], schema: StructType): Unit = {
    val (batch, mostBytes) = (new BatchWriter(schema), task.plan.batchBytes)
    while (rows.hasNext) {
      val wanted = task.rowsWanted
      do batch.append(
        rows.next()) while (batch.rows < wanted && batch.bytes < mostBytes && rows.hasNext)
      task.push(batch.finish())
    }
  }
}

/**
 * One attempt at one part.
 *
 * A failure that no retry can cure is its result rather than an exception, which Spark would retry.
 * It is a class since Spark reads the bytecode of every lambda that it is handed.
 */
private[files] final class PartTask[T](
    env: Environment,
    model: PinnedModel,
    plan: Plan,
    intake: Intake[T],
    attempts: Attempts,
    gauges: Gauges)
    extends (Iterator[T] => Array[Byte])
    with Serializable {

  override def apply(partition: Iterator[T]): Array[Byte] = PartTask.encode(run(partition))

  private def run(partition: Iterator[T]): Try[Part] = {
    val task = TaskContext.get()
    val attempt = attempts.start(task, env.hadoopConf)
    try Success(attempt.commit(write(partition, task, attempt)))
    catch {
      case failure: Throwable =>
        Try(attempt.abort())
        failure match {
          case e: TfScoreException if e.kind == "cancelled" => throw new TaskKilledException(e.kind)
          case e: TfScoreException if Failures.isHopeless(e) && !task.isInterrupted() => Failure(e)
          case _ => throw failure
        }
    }
  }

  private def write(partition: Iterator[T], task: TaskContext, attempt: Attempt): Part = {
    val host = new TaskHost(task, attempt)
    var native: Option[NativeTask] = None
    try {
      val counters = intake.run(
        partition,
        splits => {
          native = Some(NativeTask(plan, env.process(Some(model)), host, splits))
          native.get
        })
      host.finishOutputs()
      gauges.finish(counters)
      Meters.setOutput(task, counters.rows, host.partBytes)
      Part(task.partitionId(), attempt.partFile.getName, host.partBytes, counters)
    } finally {
      try native.foreach(_.close())
      finally host.close()
    }
  }

  private def fileOf(attempt: Attempt)(channel: Int): Path =
    if (channel == HadoopHost.PartChannel) attempt.partFile else attempt.errorsFile

  private final class TaskHost(task: TaskContext, attempt: Attempt)
      extends HadoopHost(env.hadoopConf, fileOf(attempt)) {
    override def progress(rows: Long, bytesRead: Long): Unit = {
      val (newRows, newBytes) = gauges.advanceTo(rows, bytesRead)
      if (!intake.isMetered) Meters.addInput(task, newRows, newBytes)
    }
  }
}

/** Results travel as bytes, so that a Kryo that insists on registered classes takes them. */
private[files] object PartTask {
  private def serializer = SparkEnv.get.closureSerializer.newInstance()

  private def encode(result: Try[Part]): Array[Byte] =
    JavaUtils.bufferToArray(serializer.serialize(result))

  def decode(result: Array[Byte]): Try[Part] =
    serializer.deserialize[Try[Part]](ByteBuffer.wrap(result), getClass.getClassLoader)
}
