package io.tfscore

import java.util.Locale

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.Row

import internal.bridge.Json
import internal.files.JobResult

/**
 * What a job that writes part files or a table did.
 *
 * After a resume the counts cover the whole output, and the times only this run. The time of each
 * stage is summed over the tasks, so together they can exceed `seconds`.
 */
@SerialVersionUID(2L)
final class Report private[tfscore] (result: JobResult) extends Serializable {
  private def thisRun = result.thisRun
  private def earlier = result.earlier
  private def all = thisRun + earlier

  /** The part files, in order. */
  def files: Seq[String] = result.files

  /** How long the call took. */
  def seconds: Double = result.seconds

  /** The parts that an earlier run had finished. */
  def resumedParts: Int = result.resumedParts

  /** The rows written. */
  def rows: Long = thisRun.rows + earlier.rows

  /** The rows whose outputs are null because an input was. */
  def nullRows: Long = thisRun.nullRows + earlier.nullRows

  /** The columns behind `nullRows`, each with how many of those rows are null in it. */
  def nullColumns: Map[String, Long] = all.nullColumns

  /** The bad rows that were kept or skipped. */
  def failedRows: Long = thisRun.failedRows + earlier.failedRows

  /** The rows whose text `tokenize` cut. */
  def truncatedRows: Long = all.truncatedRows

  /** The bytes of damaged files that were passed over. */
  def lostBytes: Long = thisRun.lostBytes + earlier.lostBytes

  /** The batches scored in this run. */
  def batches: Long = thisRun.batches

  /** The engine that scored most of the rows: `tensorflow`, `onnxruntime` or `serving`. */
  def engine: String =
    if (all.servedRows > 0) "serving"
    else if (all.onnxruntimeRows > all.tensorflowRows) "onnxruntime"
    else "tensorflow"

  /** Where most of the rows were scored: `cpu` or `gpu`. */
  def device: String =
    if (2 * all.gpuRows > all.tensorflowRows + all.onnxruntimeRows) "gpu" else "cpu"

  /** The precision of most of the rows: `float32`, `float16`, `bfloat16` or `int8`. */
  def precision: String = {
    val others = all.tensorflowRows + all.onnxruntimeRows - all.lowerRows
    (("float32" -> others) +: all.lowerPrecisions).maxBy(_._2)._1
  }

  /** How far results in a lower precision lay from `float32`, as a share of their size; else 0. */
  def distance: Double = all.distance

  /** Under `int8`, how far results lay from the float ones, as a share of their size; else 0. */
  def int8Distance: Double = if (all.int8Rows > 0) distance else 0

  def readSeconds: Double = thisRun.readNanos / 1e9
  def decodeSeconds: Double = thisRun.decodeNanos / 1e9
  def modelSeconds: Double = thisRun.modelNanos / 1e9
  def encodeSeconds: Double = thisRun.encodeNanos / 1e9
  def writeSeconds: Double = thisRun.writeNanos / 1e9

  /** The part of `modelSeconds` that was spent in ONNX Runtime. */
  def onnxruntimeSeconds: Double = thisRun.onnxruntimeNanos / 1e9

  /** The `uri`, `version` and `fingerprint` of the model that scored the rows. */
  def modelUri: String = result.model.uri
  def modelVersion: Option[Long] = result.model.version
  def modelFingerprint: String = result.model.fingerprint

  /** `files`, for Java. */
  def fileList: java.util.List[String] = java.util.Arrays.asList(files.toArray: _*)

  override def toString: String =
    "Report(rows=%d, nullRows=%d, failedRows=%d, files=%d, seconds=%.2f)"
      .formatLocal(Locale.ROOT, rows, nullRows, failedRows, files.size, seconds)

  private[tfscore] def observed: Map[String, Row] = result.observed

  private[tfscore] def rowsPerSecond: Double = thisRun.rows / seconds

  private[tfscore] def precisionNote: Option[String] = all.precisionNote

  private[tfscore] def json: JsonNode = Json.message(
    "rows" -> rows,
    "null_rows" -> nullRows,
    "null_columns" -> nullColumns,
    "failed_rows" -> failedRows,
    "truncated_rows" -> truncatedRows,
    "files" -> files,
    "seconds" -> seconds,
    "lost_bytes" -> lostBytes,
    "batches" -> batches,
    "resumed_parts" -> resumedParts,
    "read_seconds" -> readSeconds,
    "decode_seconds" -> decodeSeconds,
    "model_seconds" -> modelSeconds,
    "encode_seconds" -> encodeSeconds,
    "write_seconds" -> writeSeconds,
    "engine" -> engine,
    "device" -> device,
    "precision" -> precision,
    "distance" -> distance,
    "int8_distance" -> int8Distance,
    "onnxruntime_seconds" -> onnxruntimeSeconds,
    "model_uri" -> modelUri,
    "model_version" -> modelVersion,
    "model_fingerprint" -> modelFingerprint
  )
}
