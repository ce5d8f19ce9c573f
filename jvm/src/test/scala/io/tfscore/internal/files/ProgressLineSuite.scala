package io.tfscore
package internal
package files

import java.io.{ByteArrayOutputStream, PrintStream}

import org.scalatest.funsuite.AnyFunSuite

class ProgressLineSuite extends AnyFunSuite {
  private def shown(terminal: Boolean): String = {
    val text = new ByteArrayOutputStream()
    var now = 100.0
    val line = new ProgressLine(new PrintStream(text, true), terminal, () => now)
    for (second <- 0 to 25) {
      now = 100.0 + second
      line.show(Progress(second * 5000L, second / 100.0, second / 10, 10))
    }
    line.close()
    text.toString
  }

  test("a log gets a plain line every ten seconds") {
    assert(shown(terminal = false).split("\n").toSeq == Seq(
      "10%, 1/10 parts, 50,000 rows, 5,000 rows/s, 0:01:30 left",
      "20%, 2/10 parts, 100,000 rows, 5,000 rows/s, 0:01:20 left"))
  }

  test("a terminal gets one bar, which is redrawn and at last erased") {
    val frames = shown(terminal = true).replace(s"${27.toChar}[K", "").split("\r", -1).toSeq
    assert(frames.takeRight(2) ==
      Seq("[###.........] 25%, 2/10 parts, 125,000 rows, 5,000 rows/s, 0:01:15 left", ""))
    assert(!frames.exists(_.contains("\n")))
  }
}
