package org.apache.spark.sql.tfscoreinternal

import org.apache.spark.sql.Column
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.classic.ExpressionUtils

/** The Column of an expression, as Spark 4 makes it. */
object ExpressionColumn {
  def apply(value: Expression): Column = ExpressionUtils.column(value)
}
