package io.tfscore
package internal
package sql

import java.util.Locale

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.analysis.{TempResolvedColumn, UnresolvedAttribute}
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.types.{BooleanType, NumericType, StructField, StructType}

import bridge.{End, ModelRef, OptionValues, Parameters, Request, Usage}
import hadoop.{Environment, Failures, Shipping}

/** A model with the options of scoring, which makes a [[ModelCall]] of a call's arguments. */
private[tfscore] final case class ScalarFunction(
    model: ModelRef,
    options: OptionValues,
    parameters: Parameters,
    isColumn: Boolean = false) {

  /** Spark's analyser calls this once it knows the arguments' types. */
  def call(name: String, arguments: Seq[Expression]): Expression = QueryMistake.in(name) {
    arguments match {
      case Seq() => throw Usage(s"It needs arguments: ${usage(name)}.")
      case Seq(lone) if !lone.isInstanceOf[NamedArgumentExpression] => callOnLone(name, lone)
      case _ => joinedOrNamed(name, arguments)(bound(name, arguments.map(named(name, _))))
    }
  }

  def usage(name: String): String =
    if (isColumn) parameters.all.map(each => s"$each=...").mkString("model(", ", ", ")")
    else parameters.all.map(each => s"${quoted(each)} => ...").mkString(s"$name(", ", ", ")")

  /** A struct that fits no input stands for its fields, as it does for MLflow's `spark_udf`. */
  private def callOnLone(name: String, value: Expression): Expression = {
    val fed = Some(parameters.columns).filter(_.size == 1).map(_.head)
    def whole = bound(name, Seq(fed.orElse(ownName(value)).getOrElse("value") -> value))
    value.dataType match {
      case struct: StructType =>
        val fields = struct.fieldNames.toSeq.zipWithIndex.map { case (field, at) =>
          field -> GetStructField(value, at, Some(field))
        }
        try whole
        catch { case Usage(_) => joinedOrNamed(name, fields.map(_._2))(bound(name, fields)) }
      case _ => whole
    }
  }

  /** By name, an input x would take one of the numbers x, y and z, and drop the others. */
  private def joinedOrNamed(name: String, values: Seq[Expression])(
      byName: => Expression): Expression = {
    def isNumber(value: Expression) =
      value.dataType.isInstanceOf[NumericType] || value.dataType == BooleanType
    if (canJoin(values) && values.exists(value => namesParameter(value) && isNumber(value))) {
      try joined(name, values)
      catch { case Usage(_) => byName }
    } else orJoined(name, values)(byName)
  }

  /** As for `spark_udf`, columns that name no input are the values of the only one, in order. */
  private def orJoined(name: String, values: Seq[Expression])(byName: => Expression): Expression =
    try byName
    catch {
      case Usage(mistake) if canJoin(values) =>
        try joined(name, values)
        catch { case Usage(_) if values.exists(namesParameter) => throw mistake }
    }

  private def canJoin(values: Seq[Expression]): Boolean =
    parameters.all.size == 1 && !parameters.isOpen &&
      !values.exists(_.isInstanceOf[NamedArgumentExpression])

  private def namesParameter(value: Expression): Boolean = ownName(value).exists(parameters.has)

  /** The only parameter becomes `concat` of the values, each under its own name if it can be. */
  private def joined(name: String, values: Seq[Expression]): Expression = Failures.translated {
    val own = values.flatMap(ownName)
    val areDistinct = own.map(_.toLowerCase(Locale.ROOT)).distinct.size == values.size
    val columns = if (areDistinct) own else values.indices.map(at => s"_${at + 1}")
    val spark = SparkSession.active
    val env = Environment(spark)
    val request = Request.joinColumns(model, options, parameters.all.head, columns)
    val feeds = env.ask(request, Some(Shipping.pinHere(spark, env.hadoopConf, model)))
    copy(options = options.updated("feed", feeds)).bound(name, columns.zip(values))
  }

  private def named(name: String, argument: Expression): (String, Expression) = argument match {
    case NamedArgumentExpression(key, value) =>
      if (!parameters.has(key)) {
        throw Usage(s"It has no argument '$key'. Call it as ${usage(name)}.")
      }
      key -> value
    case value => ownName(value).map(_ -> value).getOrElse {
        throw Usage(s"The argument ${value.sql} needs a name, as in ${usage(name)}.")
      }
  }

  private def ownName(value: Expression): Option[String] = value match {
    case column: NamedExpression => Some(column.name)
    case column: TempResolvedColumn => column.nameParts.lastOption
    case field: GetStructField => field.name
    case _ => None
  }

  private def bound(name: String, arguments: Seq[(String, Expression)]): Expression =
    Failures.translated {
      val keys = arguments.map(_._1.toLowerCase(Locale.ROOT))
      for (key <- keys.diff(keys.distinct)) throw Usage(s"It was given '$key' twice.")
      val spark = SparkSession.active
      val schema = StructType(arguments.map { case (key, value) =>
        StructField(key, value.dataType)
      })
      val pinned = Shipping.pin(spark, model)
      val scorer = Predict.scorer(spark, schema, pinned, options, End.Value)
      val fed = scorer.plan.inputs.map(arguments).map { case (key, value) =>
        NamedArgumentExpression(key, value)
      }
      val isBatched = Predict.linked(spark, scorer)(PlanNode.install(spark, scorer, schema))
      ModelCall(scorer, fed, isBatched.nonEmpty)(name)
    }

  private def quoted(name: String): String = UnresolvedAttribute.quoted(name).sql
}
