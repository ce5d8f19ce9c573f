package io.tfscore.internal.sql

import org.apache.spark.sql.catalyst.expressions.FunctionTableSubqueryArgumentExpression

/** What Spark 4 spells differently from Spark 3.5. */
private[tfscore] object Shims {
  def isRepartitioned(table: FunctionTableSubqueryArgumentExpression): Boolean =
    table.hasRepartitioning
}
