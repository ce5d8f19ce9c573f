package io.tfscore
package internal
package sql

import scala.annotation.tailrec
import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression
import org.apache.spark.sql.catalyst.optimizer.{CollapseProject, ColumnPruning, PushDownPredicates}
import org.apache.spark.sql.catalyst.plans.InnerLike
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.rules.Rule
import org.slf4j.LoggerFactory

/**
 * Moves each [[ModelCall]] into a [[TfPredict]] below the node that uses it. It runs after Spark's
 * own rules, which have by then treated the call as any other expression.
 */
private[tfscore] object ExtractCalls extends Rule[LogicalPlan] {
  override def apply(plan: LogicalPlan): LogicalPlan =
    if (callsIn(plan).isEmpty) plan
    else {
      try {
        val extracted = new Extraction().from(plan)
        if (extracted.fastEquals(plan)) warnedOfRest(plan)
        else withoutRenaming(CollapseProject(ColumnPruning(PushDownPredicates(extracted))))
      } catch {
        case e: LinkageError =>
          warn(
            s"tfscore cannot batch a model's calls on this build of Spark ($e), so it scores " +
              "a row at a time. predict is faster here.")
          plan
      }
    }

  /** A projection that only names a result would copy each row, so the node takes that name. */
  private def withoutRenaming(plan: LogicalPlan): LogicalPlan = plan.transformUp {
    case Project(columns, node: TfPredict) =>
      def isUsedOnce(result: Attribute) = columns.count(_.references.contains(result)) == 1
      val names = AttributeMap(columns.collect {
        case alias @ Alias(result: Attribute, _)
            if node.producedAttributes.contains(result) && isUsedOnce(result) =>
          result -> alias.toAttribute
      })
      val renamed = columns.map {
        case Alias(result: Attribute, _) if names.contains(result) => names(result)
        case other => other
      }
      Project(renamed, node.copy(fetched = node.fetched.map(own => names.getOrElse(own, own))))
  }

  private def callsIn(plan: LogicalPlan): Seq[ModelCall] =
    plan.flatMap(_.expressions).flatMap(_.collect { case call: ModelCall => call })

  private def warnedOfRest(plan: LogicalPlan): LogicalPlan = {
    for (call <- callsIn(plan).find(_.isBatched)) {
      warn(
        s"$call stands in a lambda or in a join's condition, so it scores a row at a time, " +
          "which is much slower. Compute it in a select first, or use predict.")
    }
    plan
  }

  private def warn(text: String): Unit = LoggerFactory.getLogger("io.tfscore").warn(text)
}

/** One pass over a plan, from its leaves up. */
private final class Extraction {
  import Extraction.{hasCall, hasCalls}

  /** The calls that have run on every row, with their columns. */
  private val scored = mutable.Buffer.empty[(ModelCall, Seq[Attribute])]

  def from(plan: LogicalPlan): LogicalPlan = plan.transformUp {
    case node if hasCalls(node) => rewrite(node)
  }

  private def rewrite(node: LogicalPlan): LogicalPlan = node match {
    case filter: Filter => filtered(Conjuncts(filter.condition), filter.child)
    case join: Join => joined(join)
    case aggregate: Aggregate => aggregated(aggregate)
    case _: Project | _: Sort | _: Window | _: Generate | _: Expand | _: BaseEvalPython |
        _: RepartitionByExpression | _: RebalancePartitions => extracted(node)
    case _ => node
  }

  /** A call that all rows of one side reach runs below the join, and others above an inner one. */
  private def joined(join: Join): LogicalPlan = {
    def isOn(side: LogicalPlan, call: ModelCall) =
      call.deterministic && call.references.nonEmpty && call.references.subsetOf(side.outputSet)
    val calls = join.condition.toSeq.flatMap(CallSite.in).filter(_.guard.isEmpty).map(_.call)
    calls.find(call => join.children.exists(isOn(_, call))) match {
      case Some(call) =>
        val value = named(call)
        val sides = join.children.map { side =>
          if (isOn(side, call)) extracted(Project(side.output :+ value, side)) else side
        }
        val rest = join.withNewChildren(sides).transformExpressionsDown {
          case use: ModelCall if use.semanticEquals(call) => value.toAttribute
        }
        Project(join.output, if (hasCalls(rest)) rewrite(rest) else rest)
      case None if join.joinType.isInstanceOf[InnerLike] =>
        val (early, late) = split(join.condition.toSeq.flatMap(Conjuncts(_)))
        filtered(late, join.copy(condition = early.reduceOption(And(_, _))))
      case None => join
    }
  }

  /** The conditions that may be asked before any model runs, and the others. */
  private def split(conditions: Seq[Expression]): (Seq[Expression], Seq[Expression]) = {
    val (leading, rest) = conditions.span(!hasCall(_))
    val (movable, fixed) = rest.span(_.deterministic)
    val (harmless, late) = movable.partition(Harmless(_))
    (leading ++ harmless, late ++ fixed)
  }

  /** A filter for each condition, so that a model sees only the rows that are still there. */
  private def filtered(conditions: Seq[Expression], child: LogicalPlan): LogicalPlan = {
    val (early, late) = split(conditions)
    (early ++ late).foldLeft(child)((rows, condition) => extracted(Filter(condition, rows)))
  }

  /** A call on a group's results runs above the aggregation, and one on its rows below. */
  private def aggregated(aggregate: Aggregate): LogicalPlan = {
    val results = mutable.LinkedHashMap.empty[Expression, NamedExpression]
    def isResult(part: Expression) =
      part.isInstanceOf[AggregateExpression] || part.isInstanceOf[Attribute] ||
        aggregate.groupingExpressions.exists(key => !key.foldable && key.semanticEquals(part))
    def lifted(part: Expression): Expression =
      if (isResult(part)) results.getOrElseUpdate(part, named(part)).toAttribute
      else if (part.isInstanceOf[LambdaFunction]) part.transformUp {
        case column: Attribute => lifted(column)
      }
      else part.mapChildren(lifted)
    // Aliases are not group keys, though they equal the key that they hold.
    val above = aggregate.aggregateExpressions.map {
      case alias: Alias => alias.mapChildren(lifted).asInstanceOf[NamedExpression]
      case column => lifted(column).asInstanceOf[NamedExpression]
    }
    // Apart even with no call above, since a condition on a group cannot guard a call on its rows.
    val below = extracted(aggregate.copy(aggregateExpressions = results.values.toVector))
    extracted(Project(above, below))
  }

  /** The node, with the same columns, over what its calls need. */
  private def extracted(node: LogicalPlan): LogicalPlan = {
    @tailrec def withoutCalls(current: LogicalPlan): LogicalPlan = {
      val ready = current.expressions.flatMap(CallSite.in).filter(_.isReady)
      if (ready.isEmpty) current else withoutCalls(withoutFirst(current, ready))
    }
    val changed = withoutCalls(node)
    if (changed.output.size == node.output.size) changed else Project(node.output, changed)
  }

  private def withoutFirst(node: LogicalPlan, ready: Seq[CallSite]): LogicalPlan = {
    val call = ready.find(_.guard.isEmpty).getOrElse(ready.head).call
    def isSame(other: Expression) = (other eq call) || other.semanticEquals(call)
    val guards = ready.filter(site => isSame(site.call)).map(_.guard)
    // A use that waits for another call might need rows that these guards leave out.
    val uses = node.expressions.flatMap(_.collect { case use: ModelCall if isSame(use) => use })
    val guard =
      if (guards.contains(None) || guards.size < uses.size) None
      else guards.flatten.reduceOption(Or(_, _))
    val child = node.children.head
    val (below, fetched) = reused(call, child).getOrElse(predicted(call, guard, child))
    val value = call.valueOf(fetched)
    node.withNewChildren(Seq(below)).transformExpressionsDown {
      case use: ModelCall if isSame(use) => value
      // So that the outputs which nothing reads are not computed.
      case field: GetStructField if isSame(field.child) && fetched.size > 1 =>
        fetched(field.ordinal)
    }
  }

  /** The model skips a row whose inputs are null, which is how `guard` keeps rows from it. */
  private def predicted(
      call: ModelCall,
      guard: Option[Expression],
      child: LogicalPlan): (LogicalPlan, Seq[Attribute]) = {
    val inputs = call.arguments.map { value =>
      named(guard.fold(value)(If(_, value, Literal(null, value.dataType))))
    }
    val computed = inputs.filter(_.isInstanceOf[Alias])
    val rows = if (computed.isEmpty) child else Project(child.output ++ computed, child)
    val fetched = call.scorer.newColumns()
    if (guard.isEmpty) scored += call -> fetched
    (TfPredict(call.scorer, inputs.map(_.toAttribute), fetched, Set.empty, rows), fetched)
  }

  /** Spark copies a call into a filter on its result, so the same call may have run below. */
  private def reused(call: ModelCall, child: LogicalPlan): Option[(LogicalPlan, Seq[Attribute])] =
    scored.toSeq.filter(_._1.semanticEquals(call)).flatMap { case (_, fetched) =>
      exposing(fetched, child).map(_ -> fetched)
    }.headOption

  private def exposing(columns: Seq[Attribute], plan: LogicalPlan): Option[LogicalPlan] =
    plan match {
      case _ if columns.forall(plan.outputSet.contains) => Some(plan)
      case project: Project =>
        val missing = columns.filterNot(project.outputSet.contains)
        exposing(columns, project.child).map(Project(project.projectList ++ missing, _))
      case _: Filter | _: Sort | _: LocalLimit | _: GlobalLimit | _: RepartitionOperation |
          _: Window | _: BaseEvalPython | _: TfPredict =>
        exposing(columns, plan.children.head).map(child => plan.withNewChildren(Seq(child)))
      case _ => None
    }

  private def named(value: Expression): NamedExpression = value match {
    case column: Attribute => column
    case _ => Alias(value, "_value")()
  }
}

private object Extraction {
  def hasCall(expression: Expression): Boolean =
    expression.exists(_.isInstanceOf[ModelCall]) && CallSite.in(expression).nonEmpty

  def hasCalls(node: LogicalPlan): Boolean = node.expressions.exists(hasCall)
}
