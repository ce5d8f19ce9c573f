package io.tfscore.internal.datasource

import org.apache.spark.sql.{DataFrame, Encoders, SparkSession, classic}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan

/** The DataFrame of a plan, as Spark 4 makes it. */
private[tfscore] object Frames {
  def of(spark: SparkSession, plan: LogicalPlan): DataFrame =
    new classic.Dataset(spark.asInstanceOf[classic.SparkSession], plan, Encoders.row(plan.schema))
}
