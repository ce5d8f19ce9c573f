package io.tfscore.internal.datasource

import org.apache.spark.sql.{DataFrame, Dataset, Encoders, SparkSession}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan

/** The DataFrame of a plan, as Spark 3.5 makes it. */
private[tfscore] object Frames {
  def of(spark: SparkSession, plan: LogicalPlan): DataFrame =
    new Dataset(spark, plan, Encoders.row(plan.schema))
}
