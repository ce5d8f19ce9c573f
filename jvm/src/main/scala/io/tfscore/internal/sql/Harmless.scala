package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.types.{DateType, TimestampNTZType, TimestampType}

/** The expressions that are known to fail on no row, and so may see rows that they would not. */
private object Harmless {
  def apply(expression: Expression): Boolean =
    expression.foldable || (neverFails(expression) && expression.children.forall(apply))

  private def neverFails(expression: Expression): Boolean = expression match {
    case _: Attribute | _: GetStructField | _: ScalarSubquery => true
    case _: And | _: Or | _: Not | _: IsNull | _: IsNotNull | _: IsNaN => true
    case _: BinaryComparison | _: In | _: InSet | _: Coalesce | _: If | _: CaseWhen => true
    case _: StringPredicate | _: Lower | _: Upper | _: Length | _: Substring => true
    case _: GetDateField | _: Size | _: ArrayContains | _: HashExpression[_] => true
    case pattern: StringRegexExpression => pattern.right.foldable
    case _: Remainder | _: Pmod => isPositive(expression.children.last)
    case cast: Cast => cast.evalMode != EvalMode.ANSI || holdsEveryValue(cast)
    case _ => false
  }

  private def isPositive(expression: Expression): Boolean = expression match {
    case Literal(number: Number, _) => number.doubleValue > 0
    case _ => false
  }

  private def holdsEveryValue(cast: Cast): Boolean = (cast.child.dataType, cast.dataType) match {
    case (TimestampType | TimestampNTZType, DateType) => true
    case (from, to) => Cast.canUpCast(from, to)
  }
}
