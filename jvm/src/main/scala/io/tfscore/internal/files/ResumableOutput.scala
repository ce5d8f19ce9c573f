package io.tfscore
package internal
package files

import java.io.IOException
import java.nio.charset.StandardCharsets.UTF_8
import java.util.UUID

import scala.util.Try

import com.fasterxml.jackson.databind.JsonNode
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.spark.TaskContext

import bridge.{Counters, Json, Lookup, Reply, Usage, Words}
import hadoop.{Locations, OutputFile, SmallFiles}

/**
 * The mode `resume`: each part is published as soon as it is whole.
 *
 * Attempts write hidden files. Spark reports one attempt a part, and the driver alone renames that
 * one, so no two attempts race for a name, even where a rename is a copy.
 */
private[files] final class ResumableOutput(folder: OutputFolder, wanted: ResumeRecord)
    extends Output {
  import ResumableOutput._

  private val state = folder.child(OutputFolder.Resume)
  private val recordFile = new Path(state, "job.json")
  private val receipts = new Path(state, "parts")
  private val attempts = new Path(state, "attempts")
  private val errors = folder.child(OutputFolder.Errors)
  private val earlier = if (folder.fs.exists(recordFile)) Some(readRecord()) else None

  if (earlier.isEmpty && folder.names.exists(_ != OutputFolder.Resume)) {
    throw Usage(
      s"The output '${folder.path}' cannot be resumed: it was not started with mode=resume. " +
        "Choose another folder, or replace it with mode=overwrite.")
  }
  for (differences <- earlier.map(_.differences(wanted)) if differences.nonEmpty) {
    throw Usage(
      s"The output '${folder.path}' cannot be resumed, since it was started by another job: " +
        s"${Words.some(differences)}. Run that job again, or delete the output to start afresh.")
  }

  /** The record that this run follows. */
  val record: ResumeRecord = earlier.getOrElse(wanted)

  /** A part counts only with its receipt, and at the length that the receipt states. */
  override val finished: Seq[Part] = {
    val lengths = folder.entries().map(status => status.getPath.getName -> status.getLen).toMap
    // A receipt of an earlier release lacks the counters that were added since.
    val zero = Lookup.zeroCounters
    def counters(receipt: JsonNode) = {
      val stored = new Reply(receipt, "a receipt")("counters").fields.toMap.map {
        case (name, value) => name -> value.long
      }
      // Before `int8Rows`, an int8 job ran nothing else on ONNX Runtime.
      val int8Rows = stored.get("onnxruntimeRows").filter(_ => record.isInt8).map("int8Rows" -> _)
      Counters(zero.values ++ int8Rows ++ stored)
    }
    for {
      (name, index) <- record.names.zipWithIndex if lengths.contains(name)
      receipt <- readReceipt(index) if receipt.path("bytes").asLong(-1) == lengths(name)
    } yield Part(index, name, lengths(name), counters(receipt))
  }

  override def begin(): Attempts = {
    if (finished.size < record.names.size) folder.delete(folder.child(OutputFolder.Success))
    folder.delete(attempts)
    if (earlier.isEmpty) writeRecord()
    new HiddenAttempts(new Path(attempts, UUID.randomUUID().toString).toString, record.names)
  }

  /** The part's own rename comes last: whenever the driver dies, it is whole or it is redone. */
  override def accept(part: Part): Unit = for (attempt <- part.attemptFolder.map(new Path(_))) {
    val listed = OutputFolder.within(errors, Attempt.errorsName(part.name))
    if (earlier.nonEmpty) Seq(folder.child(part.name), listed).foreach(folder.delete)
    val receipt = Json.obj("bytes" -> part.bytes, "counters" -> part.counters.json)
    OutputFile.put(receiptFile(part.index), folder.conf, receipt.toString.getBytes(UTF_8))
    if (folder.fs.exists(new Path(attempt, ErrorsFile))) {
      folder.fs.mkdirs(errors)
      folder.rename(new Path(attempt, ErrorsFile), listed)
    }
    folder.rename(OutputFolder.within(attempt, part.name), folder.child(part.name))
  }

  override def commit(parts: Seq[Part]): Unit = {
    folder.verify(folder.path, parts)
    // An attempt that lost may still be writing there.
    Try(folder.delete(attempts))
    folder.markComplete()
  }

  override def abort(accepted: Seq[Part]): Unit = {
    folder.delete(attempts)
    // With nothing to resume, the record would only stand in the way of a corrected command.
    if (earlier.isEmpty && folder.names.forall(_ == OutputFolder.Resume)) {
      folder.delete(if (folder.existed) state else folder.path)
    }
  }

  override def leftByFailure(accepted: Int): String =
    if (earlier.isEmpty && accepted == 0) s"Nothing was committed to '${folder.path}'."
    else
      s"'${folder.path}' keeps its finished parts, ${finished.size + accepted} of " +
        s"${record.names.size}, with results in the lower precision. A resume cannot change the " +
        "precision, so for float32 choose another output, or mode=overwrite."

  /** Also proves, before any task starts, that this file system can rename. */
  private def writeRecord(): Unit = {
    val draft = new Path(state, "job.json.draft")
    OutputFile.put(draft, folder.conf, record.json.toPrettyString.getBytes(UTF_8))
    try folder.rename(draft, recordFile)
    catch {
      case e @ (_: IOException | _: UnsupportedOperationException) =>
        throw Usage(
          s"mode=resume needs a file system that can rename a file, and that of " +
            s"'${folder.path}' cannot ($e). Choose another mode.")
    }
  }

  private def readRecord(): ResumeRecord = {
    val json = readJson(recordFile).getOrElse {
      throw Usage(s"The resume record '$recordFile' is damaged; delete the output to start afresh.")
    }
    if (json.path("version").asInt != ResumeRecord.Version) {
      throw Usage(
        s"The resume record '$recordFile' has version ${json.path("version")}, and this tfscore " +
          s"reads version ${ResumeRecord.Version}. Resume with the release that started the job.")
    }
    ResumeRecord(json)
  }

  private def receiptFile(index: Int): Path = new Path(receipts, s"$index.json")

  private def readReceipt(index: Int): Option[JsonNode] =
    Locations.status(folder.fs, receiptFile(index)).flatMap(status => readJson(status.getPath))

  private def readJson(path: Path): Option[JsonNode] = {
    val text = SmallFiles.text(path, folder.conf)
    Try(Json.parse(text)).toOption.filter(_.isObject)
  }
}

private object ResumableOutput {
  private val ErrorsFile = "_errors.json"

  private final class HiddenAttempts(root: String, names: Seq[String]) extends Attempts {
    override def start(task: TaskContext, conf: Configuration): Attempt = new Attempt {
      private val home = new Path(root, task.taskAttemptId().toString)

      override val partFile: Path = OutputFolder.within(home, names(task.partitionId()))
      override def errorsFile: Path = new Path(home, ErrorsFile)
      override def commit(part: Part): Part = part.copy(attemptFolder = Some(home.toString))
      override def abort(): Unit = home.getFileSystem(conf).delete(home, true): Unit
    }
  }
}
