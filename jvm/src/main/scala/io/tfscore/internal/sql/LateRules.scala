package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, Subquery}
import org.apache.spark.sql.catalyst.rules.Rule

/** Our rules that follow Spark's own. A query that has nothing to do with a model is walked once. */
private[sql] object LateRules extends Rule[LogicalPlan] {
  override def apply(plan: LogicalPlan): LogicalPlan = plan match {
    case _ if !plan.exists(Results.arisesIn) => plan
    // Spark makes it a join, and optimises that with the outer query.
    case subquery: Subquery if subquery.correlated => ScoreLessLate(plan)
    case _ => GuardShuffles(ScoreLessLate(ExtractCalls(plan)))
  }
}
