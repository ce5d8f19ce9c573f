package io.tfscore.internal.sql

import org.apache.spark.sql.catalyst.expressions.FunctionTableSubqueryArgumentExpression

/** What Spark 3.5 spells differently from Spark 4. */
private[tfscore] object Shims {

  /** Its parser has no such clause. */
  def isRepartitioned(table: FunctionTableSubqueryArgumentExpression): Boolean = false
}
