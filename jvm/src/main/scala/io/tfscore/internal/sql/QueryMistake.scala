package io.tfscore
package internal
package sql

import org.apache.spark.sql.AnalysisException

/**
 * A mistake in a query's call, as the kind of error that Spark's clients show in a few lines.
 * PySpark looks its condition up among Spark's, and this is the one that is nothing but a message.
 */
private final class QueryMistake(message: String, cause: TfScoreException)
    extends AnalysisException(
      message,
      None,
      None,
      Some(cause),
      Some("USER_RAISED_EXCEPTION"),
      Map("errorMessage" -> message),
      Array.empty)

private object QueryMistake {
  def in[T](function: String)(analyse: => T): T =
    try analyse
    catch {
      case e: TfScoreException => throw new QueryMistake(s"In $function: ${e.getMessage}", e)
    }
}
