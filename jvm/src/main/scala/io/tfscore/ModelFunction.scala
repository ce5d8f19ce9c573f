package io.tfscore

import scala.annotation.varargs

import org.apache.spark.sql.Column
import org.apache.spark.sql.functions.col

import internal.bridge.Usage
import internal.sql.Functions

/**
 * A model as a function of columns. One fetch gives that value, and several a struct.
 *
 * {{{
 * df.withColumn("p", churn("age" -> "age", "plan" -> lower(col("plan"))))
 * }}}
 */
abstract class ModelFunction private[tfscore] () {
  private[tfscore] def functionId: String

  /** For a lone input, any column. For several, columns that have their names, or one struct. */
  @varargs final def apply(first: Column, more: Column*): Column =
    Functions.column(functionId, Nil, first +: more)

  /** The same, by the columns' names. */
  @varargs final def apply(first: String, more: String*): Column =
    apply(col(first), more.map(col): _*)

  /** Arguments by name. Each value is a Column, or a column's name. */
  final def apply(first: (String, Any), more: (String, Any)*): Column = byName(first +: more)

  /** The same, for Java. */
  final def apply(arguments: java.util.Map[String, _]): Column =
    byName(arguments.keySet.toArray(Array.empty[String]).toVector.map(k => k -> arguments.get(k)))

  private def byName(arguments: Seq[(String, Any)]): Column = {
    val columns = arguments.map {
      case (_, column: Column) => column
      case (_, name: String) => col(name)
      case (name, other) =>
        throw Usage(s"The argument '$name' is $other; expected a Column, or a column's name.")
    }
    Functions.column(functionId, arguments.map(_._1), columns)
  }
}
