package io.tfscore

import java.util.Locale

import com.fasterxml.jackson.databind.JsonNode

import internal.{Counters, Json}

/**
 * What a job that writes part files did.
 *
 * After a resume the counts cover the whole output, and the times only this run. The time of each
 * stage is summed over the tasks, so together they can exceed `seconds`.
 *
 * @param files the part files, in order
 * @param seconds how long the call took
 * @param resumedParts the parts that an earlier run had finished
 */
@SerialVersionUID(1L)
final class Report private[tfscore] (
    thisRun: Counters,
    earlier: Counters,
    val files: Seq[String],
    val seconds: Double,
    val resumedParts: Int)
    extends Serializable {

  /** The rows written. */
  def rows: Long = thisRun.rows + earlier.rows

  /** The rows whose outputs are null because an input was. */
  def nullRows: Long = thisRun.nullRows + earlier.nullRows

  /** The bad rows that were kept or skipped. */
  def failedRows: Long = thisRun.failedRows + earlier.failedRows

  /** The bytes of damaged files that were passed over. */
  def lostBytes: Long = thisRun.lostBytes + earlier.lostBytes

  /** The batches scored in this run. */
  def batches: Long = thisRun.batches

  def readSeconds: Double = thisRun.readNanos / 1e9
  def decodeSeconds: Double = thisRun.decodeNanos / 1e9
  def modelSeconds: Double = thisRun.modelNanos / 1e9
  def encodeSeconds: Double = thisRun.encodeNanos / 1e9
  def writeSeconds: Double = thisRun.writeNanos / 1e9

  /** `files`, for Java. */
  def fileList: java.util.List[String] = java.util.Arrays.asList(files.toArray: _*)

  override def toString: String =
    "Report(rows=%d, nullRows=%d, failedRows=%d, files=%d, seconds=%.2f)"
      .formatLocal(Locale.ROOT, rows, nullRows, failedRows, files.size, seconds)

  private[tfscore] def rowsPerSecond: Double = thisRun.rows / seconds

  private[tfscore] def json: JsonNode = Json.obj(
    "rows" -> rows,
    "null_rows" -> nullRows,
    "failed_rows" -> failedRows,
    "files" -> files,
    "seconds" -> seconds,
    "lost_bytes" -> lostBytes,
    "batches" -> batches,
    "resumed_parts" -> resumedParts,
    "read_seconds" -> readSeconds,
    "decode_seconds" -> decodeSeconds,
    "model_seconds" -> modelSeconds,
    "encode_seconds" -> encodeSeconds,
    "write_seconds" -> writeSeconds
  )
}
