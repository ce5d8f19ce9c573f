package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression

/**
 * A call in an expression.
 *
 * @param conditions what holds, in order, on the rows for which Spark would evaluate it
 */
private final case class CallSite(call: ModelCall, conditions: Seq[Expression]) {

  /** Whether it needs the result of no other call. */
  def isReady: Boolean = (call.children ++ conditions).forall(CallSite.in(_).isEmpty)

  def guard: Option[Expression] = conditions.reduceOption(And(_, _))
}

private object CallSite {

  /** The calls that can be batched. One in a lambda runs once an element, and cannot. */
  def in(expression: Expression): Seq[CallSite] = expression match {
    case _: LambdaFunction => Nil
    case call: ModelCall if call.isBatched => call.children.flatMap(in) :+ CallSite(call, Nil)
    case If(test, yes, no) => branches(Seq(test -> yes), Some(no))
    case CaseWhen(cases, otherwise) => branches(cases, otherwise)
    case And(left, right) => in(left) ++ under(Not(is(left, false)), in(right))
    case Or(left, right) => in(left) ++ under(Not(is(left, true)), in(right))
    case Coalesce(values) =>
      values.foldRight(Seq.empty[CallSite])((value, rest) =>
        in(value) ++ under(IsNull(value), rest))
    case aggregate: AggregateExpression if aggregate.filter.nonEmpty =>
      branches(aggregate.filter.toSeq.map(_ -> aggregate.aggregateFunction), None)
    case other => other.children.flatMap(in)
  }

  private def branches(
      cases: Seq[(Expression, Expression)],
      otherwise: Option[Expression]): Seq[CallSite] =
    cases.foldRight(otherwise.toSeq.flatMap(in)) { case ((test, value), rest) =>
      in(test) ++ under(is(test, true), in(value)) ++ under(Not(is(test, true)), rest)
    }

  private def is(test: Expression, value: Boolean): Expression = EqualNullSafe(test, Literal(value))

  /** A random condition cannot be asked twice, so the calls behind one run on every row. */
  private def under(condition: Expression, sites: Seq[CallSite]): Seq[CallSite] =
    if (!condition.deterministic) sites
    else sites.map(site => site.copy(conditions = condition +: site.conditions))
}
