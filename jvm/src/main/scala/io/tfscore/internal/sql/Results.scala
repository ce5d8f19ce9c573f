package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.execution.{LogicalRDD, SparkPlan}
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec
import org.apache.spark.sql.execution.columnar.InMemoryRelation

import hadoop.Lineage

/** The columns of a query whose values depend on a model's results. */
private[sql] final case class Results(columns: AttributeSet) {
  def decide(value: Expression): Boolean =
    value.references.exists(columns.contains) || Results.hasCall(value)
}

private[sql] object Results {

  /** The name of the RDD that holds a model's results. */
  val RddName = "tfscore results"

  private val Positions = TreeNodeTag[Seq[Int]]("tfscore.results")

  def of(plan: LogicalPlan): Results = {
    val inputs = below(plan)
    Results(inputs.columns ++ AttributeSet(scoredBy(plan) ++ derivedBy(plan, inputs)))
  }

  /** Those that reach a node from its children. */
  def below(node: LogicalPlan): Results =
    Results(AttributeSet.fromAttributeSets(node.children.map(of(_).columns)))

  /** Whether this node runs a model, or reads rows that Spark would score again if it lost them. */
  def arisesIn(node: LogicalPlan): Boolean =
    node.expressions.exists(hasCall) || scoredBy(node).nonEmpty

  private def hasCall(value: Expression) = value.exists(_.isInstanceOf[ModelCall])

  /** The results that enter the query at this node. */
  private def scoredBy(node: LogicalPlan): Seq[Attribute] = node match {
    case predict: TfPredict => predict.fetched
    case cached: InMemoryRelation => positionsIn(cached.cachedPlan).map(cached.output)
    case rows: LogicalRDD if Lineage(rows.rdd).exists(_.name == RddName) => rows.output
    case _ => Nil
  }

  /** The columns that this node computes from results. */
  private def derivedBy(node: LogicalPlan, below: Results): Seq[Attribute] = node match {
    case _ if below.columns.isEmpty && !node.expressions.exists(hasCall) => Nil
    case _: Union =>
      node.children.flatMap(side => alongside(node.output, side.output)(below.decide))
    case expand: Expand => expand.projections.flatMap(alongside(expand.output, _)(below.decide))
    // A result chooses the rows that are paired.
    case join: Join if join.condition.exists(below.decide) => join.output
    case _ =>
      val aliases = node.expressions.flatMap(_.collect { case alias: Alias => alias })
      val unexplained = node.outputSet -- node.inputSet -- aliases.map(_.toAttribute)
      aliases.filter(alias => below.decide(alias) || seesOtherRows(alias)).map(_.toAttribute) ++
        (if (node.expressions.exists(below.decide)) unexplained.toSeq else Nil)
  }

  /** Such a value changes when a filter on a result lets another row through. */
  private def seesOtherRows(value: Expression): Boolean = !value.deterministic || value.exists {
    case _: AggregateExpression | _: WindowExpression => true
    case _ => false
  }

  /** Remembered, since caches that build on each other can be reached by very many routes. */
  private def positionsIn(cached: SparkPlan): Seq[Int] = cached.getTagValue(Positions).getOrElse {
    val inside = queryOf(cached).map(of)
    val found = cached.output.indices.filter(at => inside.exists(_.decide(cached.output(at))))
    cached.setTagValue(Positions, found)
    found
  }

  private def alongside(columns: Seq[Attribute], values: Seq[Expression])(
      isResult: Expression => Boolean): Seq[Attribute] =
    columns.zip(values).collect { case (column, value) if isResult(value) => column }

  private def queryOf(plan: SparkPlan): Option[LogicalPlan] = plan match {
    case adaptive: AdaptiveSparkPlanExec => queryOf(adaptive.inputPlan)
    case _ => plan.logicalLink.orElse(plan.children.headOption.flatMap(queryOf))
  }
}
