package io.tfscore.internal.sql

import org.apache.spark.sql.{DataFrame, Dataset, Encoders, SparkSession}
import org.apache.spark.sql.catalyst.expressions.FunctionTableSubqueryArgumentExpression
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan

/** What Spark 3.5 spells differently from Spark 4. */
private[tfscore] object Shims {
  def frame(spark: SparkSession, plan: LogicalPlan): DataFrame =
    new Dataset(spark, plan, Encoders.row(plan.schema))

  /** Its parser has no such clause. */
  def isRepartitioned(table: FunctionTableSubqueryArgumentExpression): Boolean = false
}
