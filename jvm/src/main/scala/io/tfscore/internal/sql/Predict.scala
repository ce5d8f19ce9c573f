package io.tfscore
package internal
package sql

import java.util.{Collections, UUID, WeakHashMap}

import org.apache.spark.sql.{DataFrame, SparkSession}
import org.slf4j.LoggerFactory

import bridge.{Lookup, OptionValues}
import hadoop.{Environment, PinnedModel}

/** Plans `predict`, and chooses between the plan node and the fallback. */
private[tfscore] object Predict {
  private val FallbackSetting = "spark.tfscore.fallback"
  private val log = LoggerFactory.getLogger("io.tfscore")
  private val unlinked = Collections.synchronizedMap(new WeakHashMap[SparkSession, Unit]())

  def apply(df: DataFrame, model: PinnedModel, options: OptionValues): DataFrame = {
    val spark = df.sparkSession
    val env = Environment(spark)
    val plan = env.plan(Some(model), df.schema, None, writes = false, options)
    val name = Lookup.redact(model.ref.path)
    val callId = if (plan.deterministic) None else Some(UUID.randomUUID.toString)
    val scorer = Scorer(plan, model, callId)(env, name)
    if (env.flag(FallbackSetting) || unlinked.containsKey(spark)) Fallback.predict(df, scorer)
    else {
      try {
        PlanNode.install(spark, scorer, df.schema)
        PlanNode.predict(df, scorer)
      } catch {
        case e: Throwable if isLinkError(e) =>
          log.warn(
            s"tfscore's plan node does not fit this build of Spark ($e), so predict uses the " +
              s"slower Dataset.mapPartitions. Set $FallbackSetting=true to go straight to it.")
          unlinked.put(spark, ())
          Fallback.predict(df, scorer)
      }
    }
  }

  private def isLinkError(error: Throwable): Boolean =
    Iterator.iterate(error)(_.getCause).takeWhile(_ != null).take(10).exists {
      _.isInstanceOf[LinkageError]
    }
}
