package io.tfscore
package internal
package files

import java.io.IOException
import java.util.UUID
import java.util.concurrent.ThreadLocalRandom

import scala.util.Try

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.hadoop.mapred.JobConf
import org.apache.hadoop.mapreduce.{Job, JobID, TaskAttemptID, TaskID, TaskType}
import org.apache.hadoop.mapreduce.lib.output.{FileOutputCommitterFactory, FileOutputFormat}
import org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl
import org.apache.spark.TaskContext
import org.apache.spark.internal.io.{FileCommitProtocol, FileNameSpec}
import org.apache.spark.sql.SparkSession
import org.slf4j.LoggerFactory

import hadoop.{LocalFiles, Locations, OutputFile}

/**
 * The modes `error`, `overwrite` and `append`, through Spark's commit protocol.
 *
 * An overwrite commits to a hidden folder, and swaps only when that is complete.
 */
private[files] final class CommittedOutput(
    spark: SparkSession,
    folder: OutputFolder,
    mode: String,
    names: Seq[String],
    extension: String)
    extends Output {
  import CommittedOutput._

  private val id = UUID.randomUUID().toString
  private val swaps = mode == "overwrite" && folder.existed
  private val staging = folder.child(OutputFolder.StagingPrefix + id)
  private val target = if (swaps) staging else folder.path
  private val protocolClass = spark.conf.get("spark.sql.sources.commitProtocolClass")
  private val isSparksOwn = SparksOwnProtocols(protocolClass.split('.').last)
  private val protocol = FileCommitProtocol.instantiate(protocolClass, id, target.toString)
  private val job = Job.getInstance(folder.conf)
  private val wasComplete = mode == "append" && folder.fs.exists(folder.child(OutputFolder.Success))
  private var swapping = false

  /** Says so if the parts will not get the names that `part_name` asks for. */
  def warnIfNamesAreDropped(): Unit = if (!isSparksOwn && mode != "append") {
    log.warn(
      s"part_name is not used, because $protocolClass names the parts itself. To keep it, $Cure")
  }

  override def begin(): Attempts = {
    // With a number of its own, a job never publishes the tasks that a dead one left behind.
    val run = ThreadLocalRandom.current.nextInt(1, Int.MaxValue)
    val conf = job.getConfiguration
    val before = entriesOf(conf)
    if (isSparksOwn) {
      conf.setInt("mapreduce.job.application.attempt.id", run)
      // Hadoop would start a chmod process for each folder that it makes.
      for (local <- Locations.local(folder.fs, target)) {
        LocalFiles.createFolders(local.resolve(s"_temporary/$run"), conf)
      }
    }
    // Given a cloud committer, which it cannot drive, the plain protocol would write in place.
    if (isSparksOwn && !protocolClass.endsWith("PathOutputCommitProtocol")) {
      conf.set(
        "mapreduce.outputcommitter.factory.class",
        classOf[FileOutputCommitterFactory].getName)
    }
    // Algorithm 2 publishes each part as its task ends, even if the job then fails.
    conf.setInt("mapreduce.fileoutputcommitter.algorithm.version", 1)
    conf.setBoolean("mapreduce.fileoutputcommitter.marksuccessfuljobs", false)
    conf.setBoolean("fs.s3a.committer.staging.unique-filenames", false)
    conf.set("spark.sql.sources.writeJobUUID", id)
    FileOutputFormat.setOutputPath(job, target)
    protocol.setupJob(job)
    val changed = entriesOf(conf).filter { case (key, value) => !before.get(key).contains(value) }
    val ourNames = Some(names).filter(_ => isSparksOwn && mode != "append")
    new ProtocolAttempts(protocol, isSparksOwn, changed, run.toString, ourNames, extension)
  }

  override def accept(part: Part): Unit = part.commit.foreach(protocol.onTaskCommit)

  override def commit(parts: Seq[Part]): Unit = {
    // Should the driver die now, this shows that only some of the parts may have arrived.
    if (!swaps) OutputFile.put(staging, folder.conf, Array.emptyByteArray)
    // While an append's parts arrive one by one, the folder is not complete.
    if (mode == "append") folder.delete(folder.child(OutputFolder.Success))
    protocol.commitJob(job, parts.flatMap(_.commit))
    folder.verify(target, if (isSparksOwn) parts else stillNamed(parts))
    if (swaps) swap()
    folder.markComplete()
    if (!swaps) Try(folder.delete(staging)): Unit
  }

  override def abort(accepted: Seq[Part]): Unit = if (!swapping) {
    try protocol.abortJob(job)
    catch { case e: IOException => log.warn("The commit protocol failed to abort: {}", e.toString) }
    if (swaps) folder.delete(target)
    else {
      // A commit that failed halfway has published some parts.
      for (part <- accepted) {
        folder.delete(folder.child(part.name))
        if (part.counters.failedRows > 0) folder.delete(errorsOf(folder.path, part.name))
      }
      folder.delete(staging)
      val errors = folder.child(OutputFolder.Errors)
      if (folder.entries(errors).isEmpty) folder.delete(errors)
      if (!folder.existed) folder.delete(folder.child(OutputFolder.Success))
      if (!folder.existed && folder.names.forall(Listing.isHidden)) folder.delete(folder.path)
      if (wasComplete && !folder.names.contains(OutputFolder.Success)) folder.markComplete()
    }
  }

  override def leftByFailure(accepted: Int): String = s"Nothing was committed to '${folder.path}'."

  /** The parts that can be found: a vendor's protocol may publish one under another name. */
  private def stillNamed(parts: Seq[Part]): Seq[Part] = {
    val published = folder.entries(target).map(_.getPath.getName).toSet
    val (found, others) = parts.partition(part => published(part.name))
    if (others.nonEmpty) {
      log.warn(
        s"${others.size} of ${parts.size} parts, such as ${others.head.name}, are not in " +
          s"'$target' under the names that $protocolClass gave them, so tfscore cannot check " +
          s"that they arrived. To have that checked, $Cure")
    }
    found
  }

  private def swap(): Unit = {
    folder.delete(folder.child(OutputFolder.Success))
    swapping = true
    try {
      folder.entries().map(_.getPath).filter(_.getName != target.getName).foreach(folder.delete)
      for (entry <- folder.entries(target).map(_.getPath)) {
        if (!Set(OutputFolder.Success, "_temporary")(entry.getName)) {
          folder.rename(entry, folder.child(entry.getName))
        }
      }
      folder.delete(target)
    } catch {
      case e: IOException =>
        throw new TfScoreException(
          "io",
          s"Replacing '${folder.path}' failed halfway ($e), so it has no _SUCCESS. The new parts " +
            s"that were not moved yet are in ${target.getName}. Run the job again.",
          e
        )
    }
  }
}

private object CommittedOutput {
  private val log = LoggerFactory.getLogger("io.tfscore")

  private val Cure = "set spark.sql.sources.commitProtocolClass to " +
    "org.apache.spark.sql.execution.datasources.SQLHadoopMapReduceCommitProtocol."

  /** These take whatever file an attempt leaves in its folder; a vendor's may insist on its names. */
  private val SparksOwnProtocols = Set(
    "SQLHadoopMapReduceCommitProtocol",
    "HadoopMapReduceCommitProtocol",
    "PathOutputCommitProtocol")

  private def entriesOf(conf: Configuration): Map[String, String] = {
    val entries = Map.newBuilder[String, String]
    conf.forEach(entry => entries += entry.getKey -> entry.getValue)
    entries.result()
  }

  private def errorsOf(folder: Path, partName: String): Path =
    OutputFolder.within(new Path(folder, OutputFolder.Errors), Attempt.errorsName(partName))

  /** @param settings what the job adds to the session's Hadoop configuration */
  private final class ProtocolAttempts(
      protocol: FileCommitProtocol,
      isSparksOwn: Boolean,
      settings: Map[String, String],
      tracker: String,
      names: Option[Seq[String]],
      extension: String)
      extends Attempts {

    override def start(task: TaskContext, shared: Configuration): Attempt = new Attempt {
      private val context = {
        val taskId =
          new TaskID(new JobID(tracker, task.stageId()), TaskType.MAP, task.partitionId())
        val attemptId = new TaskAttemptID(taskId, task.taskAttemptId().toInt & Int.MaxValue)
        val conf = new JobConf(shared)
        for ((key, value) <- settings) conf.set(key, value)
        conf.set("mapreduce.job.id", taskId.getJobID.toString)
        conf.set("mapreduce.task.id", taskId.toString)
        conf.set("mapreduce.task.attempt.id", attemptId.toString)
        conf.setBoolean("mapreduce.task.ismap", true)
        conf.setInt("mapreduce.task.partition", 0)
        new TaskAttemptContextImpl(conf, attemptId)
      }
      protocol.setupTask(context)

      override lazy val partFile: Path = {
        val assigned =
          new Path(protocol.newTaskTempFile(context, None, FileNameSpec("", extension)))
        names.fold(assigned)(all =>
          OutputFolder.within(assigned.getParent, all(task.partitionId())))
      }

      override def errorsFile: Path = {
        val spec = FileNameSpec("", ".json")
        val assigned = new Path(protocol.newTaskTempFile(context, Some(OutputFolder.Errors), spec))
        if (isSparksOwn) errorsOf(assigned.getParent.getParent, partFile.getName) else assigned
      }

      override def commit(part: Part): Part = part.copy(commit = Some(protocol.commitTask(context)))
      override def abort(): Unit = protocol.abortTask(context)
    }
  }
}
