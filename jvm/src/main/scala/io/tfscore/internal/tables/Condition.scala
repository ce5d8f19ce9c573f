package io.tfscore
package internal
package tables

import org.apache.spark.sql.{Column, DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation
import org.apache.spark.sql.catalyst.trees.TreePattern.{CURRENT_LIKE, PLAN_EXPRESSION}
import org.apache.spark.sql.tfscoreinternal.ExpressionColumn
import org.apache.spark.sql.types.StringType

/** What `--where` means. */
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

  /**
   * The same condition, for a table format in which a comparison with null can be true, as Iceberg's
   * `<>` and `<` are. Each comparison also says that its columns are not null.
   */
  def withoutNulls(where: String, spark: SparkSession): Column = {
    def strict(part: Expression, isNegated: Boolean): Expression = {
      def joined(left: Expression, right: Expression, needsBoth: Boolean) =
        if (needsBoth) And(strict(left, isNegated), strict(right, isNegated))
        else Or(strict(left, isNegated), strict(right, isNegated))
      val signed = if (isNegated) Not(part) else part
      part match {
        case Not(inner) => strict(inner, !isNegated)
        case And(left, right) => joined(left, right, needsBoth = !isNegated)
        case Or(left, right) => joined(left, right, needsBoth = isNegated)
        case _: IsNull | _: IsNotNull | _: EqualNullSafe => signed
        case _ =>
          part.collect { case column: UnresolvedAttribute => IsNotNull(column) }
            .foldLeft(signed)(And(_, _))
      }
    }
    ExpressionColumn(strict(spark.sessionState.sqlParser.parseExpression(where), isNegated = false))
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
