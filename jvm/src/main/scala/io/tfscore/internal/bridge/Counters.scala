package io.tfscore
package internal
package bridge

import com.fasterxml.jackson.databind.JsonNode

/**
 * What a task did, or the sum over tasks. A counter that only the native library uses needs no
 * name here: it is summed, stored and handed back like the others.
 */
private[tfscore] final case class Counters(values: Map[String, Long]) {
  def apply(name: String): Long = values(name)

  def rows: Long = apply("rows")
  def nullRows: Long = apply("nullRows")
  def failedRows: Long = apply("failedRows")
  def truncatedRows: Long = apply("truncatedRows")
  def inputRows: Long = apply("inputRows")
  def lostBytes: Long = apply("lostBytes")
  def batches: Long = apply("batches")
  def tensorflowRows: Long = apply("tensorflowRows")
  def onnxruntimeRows: Long = apply("onnxruntimeRows")
  def servedRows: Long = apply("servedRows")
  def gpuRows: Long = apply("gpuRows")
  def float16Rows: Long = apply("float16Rows")
  def bfloat16Rows: Long = apply("bfloat16Rows")
  def int8Rows: Long = apply("int8Rows")
  def distanceSum: Long = apply("distanceSum")
  def readNanos: Long = apply("readNanos")
  def decodeNanos: Long = apply("decodeNanos")
  def modelNanos: Long = apply("modelNanos")
  def onnxruntimeNanos: Long = apply("onnxruntimeNanos")
  def encodeNanos: Long = apply("encodeNanos")
  def writeNanos: Long = apply("writeNanos")

  /** The rows that were scored in each precision below float32. */
  def lowerPrecisions: Seq[(String, Long)] =
    Seq("float16" -> float16Rows, "bfloat16" -> bfloat16Rows, "int8" -> int8Rows)

  def lowerRows: Long = lowerPrecisions.map(_._2).sum

  /** How far the results of those rows lay from float32's, as a share of their size. */
  def distance: Double = distanceSum / 1e6 / lowerRows.max(1L)

  /** Which lower precision ran and at what distance, if any did, for a log or a summary. */
  def precisionNote: Option[String] = lowerPrecisions.find(_._2 > 0).map { case (name, rows) =>
    s"$name moved the results of ${Words.count(rows, "row")} by about " +
      s"${Words.percent(distance)} of their size"
  }

  /** Of the null rows, how many are null in each column. */
  def nullColumns: Map[String, Long] = values.collect {
    case (name, rows) if name.startsWith("nullIn:") => name.stripPrefix("nullIn:") -> rows
  }

  def +(other: Counters): Counters =
    Counters(values ++ other.values.map { case (k, v) => k -> (values.getOrElse(k, 0L) + v) })

  def -(other: Counters): Counters = this + Counters(other.values.map { case (k, v) => k -> -v })

  def json: JsonNode = Json.of(values)
}

private[tfscore] object Counters {
  private val Required = ("rows nullRows failedRows inputRows lostBytes batches " +
    "readNanos decodeNanos modelNanos encodeNanos writeNanos").split(" ").toSet

  /** The parts of an older resume record lack these. */
  private val Later = Set(
    "apartRows",
    "truncatedRows",
    "tensorflowRows",
    "onnxruntimeRows",
    "servedRows",
    "gpuRows",
    "float16Rows",
    "bfloat16Rows",
    "int8Rows",
    "distanceSum",
    "onnxruntimeNanos"
  )

  /** Those that a job of no task must have too. */
  val zero: Counters = Counters((Required ++ Later).map(_ -> 0L).toMap)

  def read(reply: Reply): Counters = {
    val names = Required ++ reply.fields.map(_._1)
    zero + Counters(names.map(name => name -> reply(name).long).toMap)
  }
}
