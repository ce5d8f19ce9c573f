package io.tfscore
package internal
package sql

import java.nio.charset.StandardCharsets.UTF_8
import java.util.UUID
import java.util.concurrent.ConcurrentHashMap

import org.apache.spark.sql.{Column, SparkSession, functions}
import org.apache.spark.sql.catalyst.expressions.{
  Expression,
  ExpressionInfo,
  NamedArgumentExpression
}

import bridge.{Json, Reply, Usage}

/**
 * Puts models among a session's functions.
 *
 * A Column is a call of the SQL function `tfscore_call`, since a Spark Connect client can send
 * nothing else. Its arguments are a function's id, the names of the last arguments as a JSON list,
 * and then the model's arguments.
 */
private[tfscore] object Functions {
  val ColumnFunction = "tfscore_call"

  // For the process, so that a Column also works in a session's copies, such as a stream's.
  private val byId = new ConcurrentHashMap[String, ScalarFunction]()

  /** The id that Columns know a function by. Equal functions share one. */
  def define(spark: SparkSession, function: ScalarFunction): String = {
    val content = function.model.text + function.options.text
    val id = UUID.nameUUIDFromBytes(content.getBytes(UTF_8)).toString
    byId.put(id, function)
    add(spark, columnFunctionInfo, columnCall)
    id
  }

  def column(id: String, names: Seq[String], arguments: Seq[Column]): Column = {
    val constants = Seq(id, Json.of(names).toString).map(functions.lit(_))
    functions.call_function(ColumnFunction, constants ++ arguments: _*)
  }

  def register(spark: SparkSession, name: String, function: ScalarFunction): Unit = {
    val usage = s"${function.usage(name)} - Scores a row with the model at " +
      s"${bridge.Lookup.redact(function.model.path)}. One fetch gives its value, and several a struct."
    add(spark, info(name, usage), function.call(name, _))
  }

  def info(name: String, usage: String): ExpressionInfo =
    new ExpressionInfo(classOf[ModelCall].getName, null, name, usage, "", "", "", "", "", "", "")

  def columnFunctionInfo: ExpressionInfo =
    info(ColumnFunction, "What a model's Column calls. In SQL, use model.register or tf_predict.")

  def columnCall(arguments: Seq[Expression]): Expression = {
    val constants = arguments.take(2).filter(_.foldable).map(each => s"${each.eval()}")
    val function = QueryMistake.in(ColumnFunction) {
      Some(constants).filter(_.size == 2).flatMap(found => Option(byId.get(found.head))).getOrElse {
        throw Usage("This Spark does not know the model. Load it again, and make a new Column.")
      }
    }
    val names = Reply.parse(constants(1), "the names of the arguments").texts
    val (bare, values) = arguments.drop(2).splitAt(arguments.size - 2 - names.size)
    val named = names.zip(values).map { case (name, value) => NamedArgumentExpression(name, value) }
    function.copy(isColumn = true).call("predict", bare ++ named)
  }

  private def add(
      spark: SparkSession,
      info: ExpressionInfo,
      builder: Seq[Expression] => Expression): Unit = {
    val registry = spark.sessionState.functionRegistry
    registry.createOrReplaceTempFunction(info.getName, builder, "scala_udf")
    // That takes no description, and the identifier that it chooses differs between versions.
    for (key <- registry.listFunction() if registry.lookupFunctionBuilder(key).contains(builder)) {
      registry.registerFunction(key, info, builder)
    }
  }
}
