package io.tfscore

import org.scalatest.funsuite.AnyFunSuite

import internal.bridge.{Counters, Json, Origin, Reply}
import internal.files.JobResult

class ReportSuite extends AnyFunSuite {
  private def found(counts: (String, Long)*) = {
    val (counters, model) = (Counters.zero + Counters(counts.toMap), Origin("m", None, "f", None))
    val report = new Report(JobResult(counters, Counters.zero, Nil, 1, 0, model))
    (report.precision, report.distance, report.int8Distance)
  }

  test("the precision is that of most rows, and the distance that of the rows in a lower one") {
    def of(name: String, rows: Long) =
      found("onnxruntimeRows" -> 10L, name -> rows, "distanceSum" -> rows * 250000)
    assert(of("float16Rows", 6) == (("float16", 0.25, 0.0)))
    assert(of("float16Rows", 4) == (("float32", 0.25, 0.0)))
    assert(of("bfloat16Rows", 6) == (("bfloat16", 0.25, 0.0)))
    assert(of("bfloat16Rows", 4) == (("float32", 0.25, 0.0)))
    assert(of("int8Rows", 10) == (("int8", 0.25, 0.25)))
  }

  test("the note names a lower precision even if few rows ran in it") {
    def note(counts: (String, Long)*) = (Counters.zero + Counters(counts.toMap)).precisionNote
    assert(note("onnxruntimeRows" -> 9000L).isEmpty)
    for (name <- Seq("float16", "bfloat16", "int8")) {
      val found =
        note("onnxruntimeRows" -> 9000L, s"${name}Rows" -> 1000L, "distanceSum" -> 417000L)
      assert(found.contains(s"$name moved the results of 1,000 rows by about 0.042% of their size"))
    }
  }

  test("counters that were stored before a precision existed have no rows in it") {
    val stored = (Counters.zero.values - "bfloat16Rows") ++ Map("int8Rows" -> 3L)
    val read = Counters.read(new Reply(Json.of(stored), "a receipt"))
    assert(read.lowerPrecisions.toMap == Map("float16" -> 0L, "bfloat16" -> 0L, "int8" -> 3L))
  }

  test("a job of no rows, or of served rows, ran in float32") {
    assert(Seq(found(), found("servedRows" -> 5L)).distinct == Seq(("float32", 0.0, 0.0)))
  }
}
