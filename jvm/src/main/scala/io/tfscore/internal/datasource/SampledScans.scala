package io.tfscore
package internal
package datasource

import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.expressions.{Alias, Attribute}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.datasources.{HadoopFsRelation, LogicalRelation}

import bridge.Plan

/**
 * Makes the TFRecord scans under a job with a star fail on a feature that their sample missed.
 *
 * A scan cannot tell by itself: Spark asks it for the same columns if a job names them all.
 */
private[tfscore] object SampledScans {

  /** `df`, as the job of `plan` must read it. */
  def checkedFor(plan: Plan, df: DataFrame): DataFrame =
    if (!plan.takesAll) df
    else {
      val query = df.queryExecution.analyzed
      val changed = checkedFor(plan, query)
      if (changed eq query) df else Frames.of(df.sparkSession, changed)
    }

  def checkedFor(plan: Plan, query: LogicalPlan): LogicalPlan =
    if (!plan.takesAll) query
    else {
      val columns = carriedNames(query)
      query.transformUp { case scan: LogicalRelation =>
        scan.relation match {
          // A query that leaves out a sampled column has chosen its columns.
          case files: HadoopFsRelation
              if isSampled(files) && files.dataSchema.fieldNames.forall(columns) =>
            Scans.withFormat[LogicalPlan](scan, files, new CheckedTfRecordFormat)
          case _ => scan
        }
      }
    }

  /** The names of a query's columns, and those that they had before they were renamed. */
  private def carriedNames(query: LogicalPlan): Set[String] = {
    val renames = query.flatMap(_.expressions.collect { case alias @ Alias(old: Attribute, _) =>
      alias.name -> old.name
    })
    renames.foldLeft(query.output.map(_.name).toSet) { case (names, (now, before)) =>
      if (names(now)) names + before else names
    }
  }

  private def isSampled(files: HadoopFsRelation): Boolean = files.fileFormat match {
    case records: TfRecordFormat => records.hasSampled
    case _ => false
  }
}
