package io.tfscore
package internal
package tables

import java.util.concurrent.{ConcurrentHashMap, ThreadLocalRandom}

import scala.collection.mutable
import scala.util.Try

import org.apache.hadoop.fs.{FileSystem, Path}
import org.apache.hadoop.mapreduce.{JobContext, TaskAttemptContext}
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter
import org.apache.spark.TaskContext
import org.apache.spark.internal.io.{FileNameSpec, HadoopMapReduceCommitProtocol}
import org.apache.spark.internal.io.FileCommitProtocol.TaskCommitMessage

import bridge.ProcessWide

/**
 * Commits to a table of plain files. Spark's own protocol deletes the old files before any task
 * runs. This one changes nothing until the new files are whole, and undoes a commit that fails.
 *
 * @param isDynamic whether the partitions that get files are replaced
 */
private[tables] final class StagedCommit(jobId: String, table: String, isDynamic: Boolean)
    extends HadoopMapReduceCommitProtocol(jobId, table, isDynamic) {

  /** On the driver, the folders that Spark wanted to delete first. */
  private val emptied = mutable.Buffer.empty[String]

  /** In a task, each of its files and the folder that it belongs in. */
  private val written = mutable.Buffer.empty[(String, String)]

  private def staging = new Path(table, s".tfscore-staging-$jobId")
  private def attempt = new Path(staging, s"attempt-${TaskContext.get().taskAttemptId()}")
  private def fileSystem(context: JobContext) = staging.getFileSystem(context.getConfiguration)

  override def deleteWithJob(fs: FileSystem, path: Path, recursive: Boolean): Boolean = {
    emptied += path.toString
    true
  }

  override def setupJob(job: JobContext): Unit = ()

  override def setupTask(task: TaskAttemptContext): Unit = written.clear()

  override def newTaskTempFile(
      task: TaskAttemptContext,
      partition: Option[String],
      spec: FileNameSpec): String =
    newTaskTempFileAbsPath(task, partition.fold(table)(new Path(table, _).toString), spec)

  override def newTaskTempFileAbsPath(
      task: TaskAttemptContext,
      folder: String,
      spec: FileNameSpec): String = {
    // A task's files have the same name in every partition.
    val file = new Path(attempt, s"${written.size}/${getFilename(task, spec)}").toString
    written += file -> folder
    file
  }

  /** Spark gives the driver one attempt of each task, so tasks need not agree on one. */
  override def commitTask(task: TaskAttemptContext): TaskCommitMessage =
    new TaskCommitMessage(written.toVector)

  override def abortTask(task: TaskAttemptContext): Unit =
    fileSystem(task).delete(attempt, true): Unit

  override def commitJob(job: JobContext, tasks: Seq[TaskCommitMessage]): Unit = {
    StagedCommit.checks.get(job.getConfiguration.get(StagedCommit.Attempt)).run()
    val fs = fileSystem(job)
    val files = tasks.flatMap(_.obj.asInstanceOf[Vector[(String, String)]])
    val byFolder = files.groupBy(file => fs.makeQualified(new Path(file._2))).toSeq
      .map { case (folder, inside) => folder -> inside.map(file => new Path(file._1)) }
    new Swap(fs, fs.makeQualified(staging))
      .publish(byFolder, emptied.map(name => fs.makeQualified(new Path(name))).toVector, isDynamic)
    // The rows are in, so nothing that follows may fail the job.
    if (job.getConfiguration.getBoolean(
        FileOutputCommitter.SUCCESSFUL_JOB_OUTPUT_DIR_MARKER,
        true)) {
      Try(fs.create(new Path(table, FileOutputCommitter.SUCCEEDED_FILE_NAME)).close())
    }
    Try(fs.delete(staging, true)): Unit
  }

  override def abortJob(job: JobContext): Unit = {
    val fs = fileSystem(job)
    if (!fs.exists(new Path(staging, Swap.Kept))) fs.delete(staging, true): Unit
  }
}

private[tables] object StagedCommit {
  val Attempt = "mapreduce.job.application.attempt.id"

  private lazy val checks =
    ProcessWide.once("commitChecks")(new ConcurrentHashMap[String, Runnable])

  /** Gives `write` a value for [[Attempt]], under which a commit starts with `check`. */
  def checkedBy(check: () => Unit)(write: String => Unit): Unit = {
    // With a number of its own, a job never publishes the tasks that a killed one left behind.
    val attempt = ThreadLocalRandom.current.nextInt(1, Int.MaxValue).toString
    checks.put(attempt, () => check())
    try write(attempt)
    finally checks.remove(attempt): Unit
  }
}
