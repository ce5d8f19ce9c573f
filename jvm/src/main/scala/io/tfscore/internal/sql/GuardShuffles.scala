package io.tfscore
package internal
package sql

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, RoundRobinPartitioning}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}
import org.apache.spark.sql.execution.datasources.WriteFiles
import org.apache.spark.tfscoreinternal.Unrepeatable

/**
 * A score that is computed again may differ in its last bit, and so send its row to another
 * partition. Where a result decides that, Spark must rerun all of the shuffle after a lost executor,
 * or it would lose some rows and double others. Other shuffles still rerun only what was lost.
 */
private[tfscore] object GuardShuffles extends Rule[LogicalPlan] {
  override def apply(plan: LogicalPlan): LogicalPlan = plan match {
    // The plan of `Dataset.rdd`, which does not show the shuffles that follow.
    case objects: DeserializeToObject if Results.below(objects).decide(objects.deserializer) =>
      objects.mapChildren(rows => Rerun(guard(rows)))
    case _ => guard(plan)
  }

  private def guard(plan: LogicalPlan): LogicalPlan = {
    lazy val results = Results.below(plan)
    plan match {
      case top @ Limit(IntegerLiteral(rows), _) if rows < conf.topKSortFallbackThreshold =>
        // Spark takes the first rows of a sort in one task, with no ranges.
        def unsorted(node: LogicalPlan): LogicalPlan = node match {
          case _: LocalLimit | Project(_, _: Sort) => node.mapChildren(unsorted)
          case _: Sort => node.mapChildren(guard)
          case _ => guard(node)
        }
        top.mapChildren(unsorted)
      case _ if isRoundRobin(plan) || keys(plan).exists(key => results.decide(key)) =>
        val scoresItself = Results.arisesIn(plan)
        plan.mapChildren(rows => if (scoresItself) Rerun(rows) else unrepeatable(rows))
      case _ => plan.mapChildren(guard)
    }
  }

  /** Our own node needs no [[Rerun]], which would split Spark's generated code in two. */
  private def unrepeatable(rows: LogicalPlan): LogicalPlan = {
    val marked = rows.transformUp { case node: TfPredict =>
      node.copy(scorer = node.scorer.decidingShuffle)
    }
    val hasOthers = rows.exists(node => !node.isInstanceOf[TfPredict] && Results.arisesIn(node))
    if (hasOthers && !rows.isInstanceOf[Rerun]) Rerun(marked) else marked
  }

  /** It deals rows out in the order of their bytes. */
  private def isRoundRobin(plan: LogicalPlan): Boolean = plan match {
    case repartition: RepartitionOperation =>
      repartition.shuffle && repartition.partitioning.isInstanceOf[RoundRobinPartitioning]
    case rebalance: RebalancePartitions => rebalance.partitionExpressions.isEmpty
    // Spark turns a common table expression that it has not inlined into a repartition.
    case _: CTERelationDef => true
    case _ => false
  }

  /** What the node's input may be shuffled by. For an unknown node, that is all that it reads. */
  private def keys(node: LogicalPlan): Seq[Expression] = node match {
    case sort: Sort if !sort.global => Nil
    case aggregate: Aggregate =>
      aggregate.groupingExpressions ++ aggregate.aggregateExpressions.flatMap(_.collect {
        case call: AggregateExpression if call.isDistinct => call.aggregateFunction.children
      }).flatten
    case window: Window => window.partitionSpec
    case window: WindowGroupLimit => window.partitionSpec
    case join: Join =>
      join.condition.toSeq.flatMap(Conjuncts(_)).collect { case equal @ Equality(_, _) => equal }
    case _: Project | _: Filter | _: Generate | _: Expand | _: TfPredict | _: CollectMetrics |
        _: BaseEvalPython | _: MapInPandas | _: DeserializeToObject | _: ObjectConsumer |
        _: TypedFilter | _: Command | _: WriteFiles => Nil
    case _ => node.expressions
  }
}

/** Its child's rows, which Spark must not compute again in part. */
private[tfscore] final case class Rerun(child: LogicalPlan) extends UnaryNode {
  override def output: Seq[Attribute] = child.output

  override protected def withNewChildInternal(newChild: LogicalPlan): Rerun = Rerun(newChild)
}

private[tfscore] final case class RerunExec(child: SparkPlan) extends UnaryExecNode {
  override def output: Seq[Attribute] = child.output

  override def outputPartitioning: Partitioning = child.outputPartitioning

  override def outputOrdering: Seq[SortOrder] = child.outputOrdering

  override protected def doExecute(): RDD[InternalRow] = new Unrepeatable(child.execute())

  override protected def withNewChildInternal(newChild: SparkPlan): RerunExec = RerunExec(newChild)
}
