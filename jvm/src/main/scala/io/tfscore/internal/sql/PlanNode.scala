package io.tfscore
package internal
package sql

import java.util.Collections

import org.apache.spark.sql.{DataFrame, Row, SparkSession}
import org.apache.spark.sql.catalyst.expressions.Alias
import org.apache.spark.sql.catalyst.plans.logical.Project
import org.apache.spark.sql.types.StructType

import datasource.Frames

/** `predict` as a node of Spark's plans. */
private[tfscore] object PlanNode {
  def predict(df: DataFrame, scorer: Scorer): DataFrame = {
    val child = df.queryExecution.analyzed
    val fetched = scorer.newColumns()
    val node = TfPredict(scorer, scorer.plan.inputs.map(child.output), fetched, Set.empty, child)
    val shown = if (scorer.plan.skipsBadRows) fetched.init else fetched
    // In a self-join Spark gives new ids to aliases, but not to the columns of an unknown node.
    val columns = child.output ++ shown.map(column => Alias(column, column.name)())
    Frames.of(df.sparkSession, Project(columns, node))
  }

  /**
   * Teaches a session the node, and plans a query over no rows, so that a Spark whose internals
   * differ throws its `LinkageError` here and not in the user's action.
   */
  def install(spark: SparkSession, scorer: Scorer, schema: StructType): Unit = synchronized {
    val methods = spark.experimental
    val (strategies, rules) = (methods.extraStrategies, methods.extraOptimizations)
    if (!strategies.contains(TfPredictStrategy) || !rules.contains(LateRules)) {
      try {
        methods.extraStrategies = (strategies :+ TfPredictStrategy).distinct
        methods.extraOptimizations = (rules :+ LateRules).distinct
        val empty = spark.createDataFrame(Collections.emptyList[Row](), schema)
        predict(empty, scorer).queryExecution.toRdd: Unit
      } catch {
        case failure: Throwable =>
          methods.extraStrategies = strategies
          methods.extraOptimizations = rules
          throw failure
      }
    }
  }
}
