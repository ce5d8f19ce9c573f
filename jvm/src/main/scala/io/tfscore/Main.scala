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
   */
  def main(args: Array[String]): Unit =
    if (Launch.sparkIsRunning) execute(args)
    else {
      val status = run(args)
      if (status != 0) System.exit(status)
    }

  /** Runs a command, prints any failure to standard error, and returns the exit status. */
  def run(args: Array[String]): Int =
    try {
      execute(args)
      0
    } catch {
      case NonFatal(failure) =>
        val (status, message) = failure match {
          case e: TfScoreException => (if (e.kind == "usage") 2 else 1, e.getMessage)
          case other => (1, other.toString.split("\n\tat ").head)
        }
        Console.err.println(s"tfscore: ${Failures.redact(message)}")
        if (args.contains("--verbose")) Console.err.print(Failures.trace(failure))
        status
    }

  private def execute(args: Array[String]): Unit =
    Failures.translated(Commands.run(args.toList))
}
