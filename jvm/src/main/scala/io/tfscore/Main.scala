package io.tfscore

import scala.util.control.NonFatal

import internal.cli.{Commands, Launch}
import internal.hadoop.Failures

/** The `tfscore` command, for `spark-submit`, a Databricks JAR task and the script alike. */
object Main {

  /**
   * Exits with 1 if the job failed, and with 2 if the call was wrong.
   *
   * Where Spark is already running, it throws instead, and leaves the JVM and that Spark alone.
   * It also throws in YARN's cluster mode, which shows the client an exception but not an exit.
   */
  def main(args: Array[String]): Unit =
    if (Launch.sparkIsRunning) execute(args)
    else {
      for (failure <- attempt(args)) {
        if (Launch.isYarnClusterDriver) throw failure else System.exit(statusOf(failure))
      }
    }

  /** Runs a command, prints any failure to standard error, and returns the exit status. */
  def run(args: Array[String]): Int = attempt(args).fold(0)(statusOf)

  private def statusOf(failure: TfScoreException): Int = if (failure.kind == "usage") 2 else 1

  /** The failure as it was printed, with no credentials and no causes. */
  private def attempt(args: Array[String]): Option[TfScoreException] =
    try {
      execute(args)
      None
    } catch {
      case NonFatal(failure) =>
        val (kind, message) = failure match {
          case e: TfScoreException => (e.kind, e.getMessage)
          case other => ("failed", other.toString.split("\n\tat ").head)
        }
        val shown = Failures.redact(message)
        Console.err.println(s"tfscore: $shown")
        if (args.contains("--verbose")) Console.err.print(Failures.trace(failure))
        Some(new TfScoreException(kind, shown))
    }

  private def execute(args: Array[String]): Unit =
    Failures.translated(Commands.run(args.toList))
}
