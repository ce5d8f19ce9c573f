package io.tfscore
package internal

import com.fasterxml.jackson.databind.JsonNode

/** What a task did, or the sum over tasks. */
private[tfscore] final case class Counters(values: Map[String, Long]) {
  def apply(name: String): Long = values.getOrElse(name, 0L)

  def rows: Long = apply("rows")
  def nullRows: Long = apply("nullRows")
  def failedRows: Long = apply("failedRows")
  def inputRows: Long = apply("inputRows")
  def lostBytes: Long = apply("lostBytes")
  def batches: Long = apply("batches")
  def readNanos: Long = apply("readNanos")
  def decodeNanos: Long = apply("decodeNanos")
  def modelNanos: Long = apply("modelNanos")
  def encodeNanos: Long = apply("encodeNanos")
  def writeNanos: Long = apply("writeNanos")

  def +(other: Counters): Counters =
    Counters((values.keySet ++ other.values.keySet).map(k => k -> (apply(k) + other(k))).toMap)

  def -(other: Counters): Counters = this + Counters(other.values.map { case (k, v) => k -> -v })

  def json: JsonNode = Json.of(values)
}

private[tfscore] object Counters {
  val zero: Counters = Counters(
    ("rows nullRows failedRows inputRows lostBytes batches " +
      "readNanos decodeNanos modelNanos encodeNanos writeNanos").split(" ").map(_ -> 0L).toMap)

  def fromJson(node: JsonNode): Counters =
    Counters(Json.fields(node).map { case (name, value) => name -> value.asLong }.toMap)
}
