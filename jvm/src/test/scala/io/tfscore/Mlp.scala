package io.tfscore

import scala.sys.process.Process

import org.scalatest.Assertions

import internal.bridge.{Json, Scratch}

/** A SavedModel from `x` [N, 4] to `y` [N, 2], with what TensorFlow's Python API makes of it. */
object Mlp extends Assertions {
  val path: String = Scratch.createIn(Scratch.temporaryDir).resolve("mlp").toString

  private val printed = Json.parse {
    val command = Seq(sys.env("PYSPARK_PYTHON"), "jvm/src/test/resources/export_mlp.py", path)
    Process(command, None, "PYTHONPATH" -> ".", "TF_CPP_MIN_LOG_LEVEL" -> "2").!!
  }

  private def rows(name: String): Seq[Seq[Float]] =
    Json.elements(printed.get(name)).map(Json.elements(_).map(_.floatValue))

  val x: Seq[Seq[Float]] = rows("x")
  private val y: Seq[Seq[Float]] = rows("y")

  /** Checks the output for the input `x(row)`. */
  def check(row: Int, found: Any): Unit = {
    val values = found.asInstanceOf[collection.Seq[Float]]
    assert(values.size == 2)
    for ((ours, theirs) <- values.zip(y(row))) assert((ours - theirs).abs < 1e-5, s"in row $row")
  }
}
