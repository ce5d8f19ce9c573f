package io.tfscore
package internal
package files

import java.io.PrintStream
import java.nio.file.{Files, Paths}
import java.util.Locale

import scala.util.Try

import bridge.Words

/** Shows a job's progress: a bar that is redrawn on a terminal, and a line now and then elsewhere. */
private[tfscore] class ProgressLine(
    out: PrintStream,
    terminal: Boolean,
    seconds: () => Double = () => System.nanoTime / 1e9)
    extends Watch with AutoCloseable {
  import ProgressLine._

  private var started: Option[Double] = None
  private var lastLine = 0.0
  private var last: Option[Progress] = None
  private var rate = 0.0
  private var secondsLeft: Option[Double] = None

  override def show(progress: Progress): Unit = {
    if (started.isEmpty) started = Some(seconds())
    val elapsed = seconds() - started.get
    // Figures arrive only with heartbeats; in between, the rate would seem to fall.
    if (!last.contains(progress) && elapsed > 0) {
      rate = progress.rows / elapsed
      secondsLeft = Some(progress.fraction).filter(_ > 0).map(done => elapsed * (1 - done) / done)
    }
    last = Some(progress)
    if (terminal) {
      val filled = (progress.fraction * BarWidth).toInt
      out.print(s"\r[${("#" * filled).padTo(BarWidth, '.')}] ${describe(progress)}$ClearLine")
      out.flush()
    } else if (elapsed - lastLine >= SecondsBetweenLines) {
      lastLine = elapsed
      out.println(describe(progress))
    }
  }

  override def close(): Unit = if (terminal && last.nonEmpty) out.print(s"\r$ClearLine")

  private def describe(progress: Progress): String = (Seq(
    s"${(progress.fraction * 100).toInt}%",
    s"${progress.parts}/${progress.allParts} parts",
    Words.count(progress.rows, "row"),
    s"${Words.number(rate.round)} rows/s"
  ) ++ secondsLeft.map(left => s"${clock(left)} left"))
    .mkString(", ")
}

private[tfscore] object ProgressLine {
  private val BarWidth = 12
  private val SecondsBetweenLines = 10
  private val ClearLine = s"${27.toChar}[K"

  def apply(): ProgressLine = new ProgressLine(Console.err, onTerminal)

  /** Java can tell this only of standard input and output, so Linux is asked. */
  def onTerminal: Boolean = !sys.env.get("TERM").contains("dumb") &&
    Try(Files.readSymbolicLink(Paths.get("/proc/self/fd/2")).toString).toOption
      .exists(device => device.startsWith("/dev/pts/") || device.startsWith("/dev/tty"))

  private def clock(seconds: Double): String = {
    val whole = seconds.ceil.toLong
    "%d:%02d:%02d".formatLocal(Locale.ROOT, whole / 3600, whole / 60 % 60, whole % 60)
  }
}
