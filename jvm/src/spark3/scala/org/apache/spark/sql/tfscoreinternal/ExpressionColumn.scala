package org.apache.spark.sql.tfscoreinternal

import org.apache.spark.sql.Column
import org.apache.spark.sql.catalyst.expressions.Expression

/** The Column of an expression, as Spark 3.5 makes it. */
object ExpressionColumn {
  def apply(value: Expression): Column = new Column(value)
}
