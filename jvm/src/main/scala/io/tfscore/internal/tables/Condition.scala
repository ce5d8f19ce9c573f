package io.tfscore
package internal
package tables

import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.expressions.{Cast, Expression, Literal, Nondeterministic, Rand}
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation
import org.apache.spark.sql.catalyst.trees.TreePattern.{CURRENT_LIKE, PLAN_EXPRESSION}
import org.apache.spark.sql.types.StringType

/** What `--where` may say. */
private[tables] object Condition {
  private val MovingDate = "(?:now|today|yesterday|tomorrow)"
  // Spark's parser has made a constant of such a literal.
  private val MovingLiteral = s"""(?i)\\b(?:date|timestamp\\w*)\\s*['"]\\s*$MovingDate\\b""".r

  /** Whether a row's own values decide, and not the clock, a variable or another table. */
  def isFixed(where: String, rows: DataFrame): Boolean = {
    val table = rows.queryExecution.analyzed
    val filter = rows.where(where).queryExecution.analyzed.transformDown {
      case same if same.fastEquals(table) => LocalRelation(table.output)
    }
    MovingLiteral.findFirstIn(where).isEmpty &&
    !filter.containsAnyPattern(CURRENT_LIKE, PLAN_EXPRESSION) &&
    !filter.flatMap(_.expressions).exists(_.exists(moves))
  }

  private def moves(part: Expression): Boolean = part match {
    case cast: Cast =>
      cast.child match {
        case Literal(text, _: StringType) => s"$text".trim.matches(s"(?i)$MovingDate\\b.*")
        case _ => false
      }
    // A sample is meant to leave rows out.
    case _: Rand => false
    case _: Nondeterministic => true
    case _ => part.getClass.getSimpleName == "VariableReference"
  }
}
