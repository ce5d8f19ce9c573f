package io.tfscore
package internal
package sql

import java.util.{Collections, UUID, WeakHashMap}

import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.sql.types.StructType
import org.slf4j.LoggerFactory

import bridge.{End, Lookup, OptionValues}
import datasource.SampledScans
import hadoop.{Environment, PinnedModel}

/** Plans `predict`, and chooses between the plan node and the fallback. */
private[tfscore] object Predict {
  private val FallbackSetting = "spark.tfscore.fallback"
  private val log = LoggerFactory.getLogger("io.tfscore")
  private val unlinked = Collections.synchronizedMap(new WeakHashMap[SparkSession, Unit]())

  def apply(
      df: DataFrame,
      model: PinnedModel,
      options: OptionValues,
      tally: Option[Tally] = None): DataFrame = {
    val spark = df.sparkSession
    val scorer = this.scorer(spark, df.schema, model, options, End.Beside, tally)
    val rows = SampledScans.checkedFor(scorer.plan, df)
    val planned = linked(spark, scorer) {
      PlanNode.install(spark, scorer, df.schema)
      PlanNode.predict(rows, scorer)
    }
    planned.getOrElse(Fallback.predict(rows, scorer))
  }

  def scorer(
      spark: SparkSession,
      schema: StructType,
      model: PinnedModel,
      options: OptionValues,
      end: End,
      tally: Option[Tally] = None): Scorer = {
    val env = Environment(spark)
    val plan = env.plan(Some(model), schema, None, end, options)
    val callId = if (plan.deterministic) None else Some(UUID.randomUUID.toString)
    tally.foreach(_.follow(plan))
    Scorer(plan, model, callId)(env, Lookup.redact(model.ref.path), tally)
  }

  /** Uses the plan node, unless it does not fit this Spark or the user has turned it off. */
  def linked[T](spark: SparkSession, scorer: Scorer)(useNode: => T): Option[T] =
    if (scorer.env.flag(FallbackSetting) || unlinked.containsKey(spark)) None
    else {
      try Some(useNode)
      catch {
        case e: Throwable if isLinkError(e) =>
          log.warn(
            s"tfscore's plan node does not fit this build of Spark ($e), so predict uses the " +
              s"slower Dataset.mapPartitions. Set $FallbackSetting=true to go straight to it.")
          unlinked.put(spark, ())
          None
      }
    }

  private def isLinkError(error: Throwable): Boolean =
    Iterator.iterate(error)(_.getCause).takeWhile(_ != null).take(10).exists {
      _.isInstanceOf[LinkageError]
    }
}
