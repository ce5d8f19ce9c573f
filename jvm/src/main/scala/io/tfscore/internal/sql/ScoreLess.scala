package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.expressions.{And, AttributeSet, Expression, IntegerLiteral}
import org.apache.spark.sql.catalyst.optimizer.{CollapseProject, ColumnPruning, PushDownPredicates}
import org.apache.spark.sql.catalyst.plans.logical.{Filter, LocalLimit, LogicalPlan, Project}
import org.apache.spark.sql.catalyst.rules.Rule

/** Spares a [[TfPredict]] the rows, the columns and the outputs that the query does not use. */
private[tfscore] object ScoreLess extends Rule[LogicalPlan] {
  override def apply(plan: LogicalPlan): LogicalPlan =
    if (!plan.exists(_.isInstanceOf[TfPredict])) plan
    else {
      plan.transformDown {
        case filter @ Filter(_, node: TfPredict) if node.scorer.plan.deterministic =>
          pushFilter(filter, node)
        case project @ Project(columns, node: TfPredict) =>
          val pruned = prune(node, project.references)
          // Spark's own rule for idle projections may have run already.
          if (columns == pruned.output) pruned else project.withNewChildren(Seq(pruned))
        case project @ Project(_, filter @ Filter(_, node: TfPredict)) =>
          val pruned = prune(node, project.references ++ filter.references)
          project.withNewChildren(Seq(filter.withNewChildren(Seq(pruned))))
        case limit @ LocalLimit(rows, node: TfPredict) =>
          limit.withNewChildren(Seq(pushLimit(rows, node)))
        case limit @ LocalLimit(rows, project @ Project(_, node: TfPredict)) =>
          limit.withNewChildren(Seq(project.withNewChildren(Seq(pushLimit(rows, node)))))
      }
    }

  private def pushFilter(filter: Filter, node: TfPredict): LogicalPlan = {
    def needsNoScore(condition: Expression) = condition.references.subsetOf(node.child.outputSet)
    // A random condition must still see the rows that it saw, so nothing overtakes one.
    val (movable, fixed) = Conjuncts(filter.condition).span(_.deterministic)
    // One that can fail must not meet the rows that `skip` or an earlier condition would remove.
    val leading = if (node.scorer.plan.skipsBadRows) Nil else movable.takeWhile(needsNoScore)
    val (harmless, above) =
      movable.drop(leading.size).partition(each => needsNoScore(each) && Harmless(each))
    val below = leading ++ harmless
    if (below.isEmpty) filter
    else {
      val scored = node.copy(child = Filter(below.reduce(And(_, _)), node.child))
      (above ++ fixed).reduceOption(And(_, _)).fold[LogicalPlan](scored)(Filter(_, scored))
    }
  }

  private def prune(node: TfPredict, needed: AttributeSet): LogicalPlan = {
    val used = node.fetched.filter(needed.contains)
    if (used.isEmpty && !node.scorer.plan.skipsBadRows) node.child
    else {
      val consumed = node.inputs.indices.filterNot(at => needed.contains(node.inputs(at))).toSet
      // Where bad rows are borne, any output can make a row bad, and so change the others.
      if (used.size == node.fetched.size || node.scorer.plan.onError != "fail") {
        node.copy(consumed = consumed)
      } else {
        // By position, since a column may have taken the name of its alias.
        val names = used.map(column => node.scorer.plan.outputs(node.fetched.indexOf(column)).name)
        TfPredict(node.scorer.withOutputs(names), node.inputs, used, consumed, node.child)
      }
    }
  }

  private def pushLimit(limit: Expression, node: TfPredict): TfPredict = limit match {
    case IntegerLiteral(rows)
        if !node.isStreaming && !node.scorer.plan.skipsBadRows &&
          node.child.maxRowsPerPartition.forall(_ > rows) =>
      node.copy(child = LocalLimit(limit, node.child))
    case _ => node
  }
}

/**
 * [[ScoreLess]] for a session without our extension. There it runs after Spark's own rules, so it
 * runs again those that carry its filters and projections on to the scan.
 */
private[tfscore] object ScoreLessLate extends Rule[LogicalPlan] {
  override def apply(plan: LogicalPlan): LogicalPlan = {
    val changed = ScoreLess(plan)
    if (changed.fastEquals(plan)) plan
    else CollapseProject(ColumnPruning(PushDownPredicates(changed)))
  }
}
