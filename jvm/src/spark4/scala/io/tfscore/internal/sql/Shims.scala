package io.tfscore.internal.sql

import org.apache.spark.sql.{DataFrame, Encoders, SparkSession, classic}
import org.apache.spark.sql.catalyst.expressions.FunctionTableSubqueryArgumentExpression
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan

/** What Spark 4 spells differently from Spark 3.5. */
private[tfscore] object Shims {
  def frame(spark: SparkSession, plan: LogicalPlan): DataFrame =
    new classic.Dataset(spark.asInstanceOf[classic.SparkSession], plan, Encoders.row(plan.schema))

  def isRepartitioned(table: FunctionTableSubqueryArgumentExpression): Boolean =
    table.hasRepartitioning
}
