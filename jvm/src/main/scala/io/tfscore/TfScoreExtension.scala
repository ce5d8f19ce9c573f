package io.tfscore

import java.util.WeakHashMap

import org.apache.spark.sql.{DataFrame, SparkSessionExtensions, SparkSessionExtensionsProvider}
import org.apache.spark.sql.catalyst.FunctionIdentifier
import org.apache.spark.sql.execution.datasources.WriteFilesExec
import org.slf4j.LoggerFactory

import internal.bridge.OptionValues
import internal.sql._

/**
 * Adds the SQL function `tf_predict`, and lets filters pass `predict` early enough to reach a V2
 * source. Spark applies it unasked when the jar is on its class path as a session starts.
 */
class TfScoreExtension extends SparkSessionExtensionsProvider {
  override def apply(extensions: SparkSessionExtensions): Unit =
    if (TfScoreExtension.isFirstUse(extensions)) {
      val name = "tf_predict"
      val info = Functions.info(name, TableFunction.Description)
      extensions.injectTableFunction(
        (FunctionIdentifier(name), info, new TableFunction(TfScoreExtension.predict)))
      extensions.injectFunction(
        (
          FunctionIdentifier(Functions.ColumnFunction),
          Functions.columnFunctionInfo,
          Functions.columnCall))
      try {
        // These see every query, so they are added only if they can be linked.
        Seq(classOf[TfPredict], classOf[TfPredictExec], classOf[WriteFilesExec]).foreach { node =>
          Class.forName(node.getName, true, node.getClassLoader)
        }
        val (rule, strategy, columnar) = (ScoreLess, TfPredictStrategy, ReadBatches)
        extensions.injectOptimizerRule(_ => rule)
        extensions.injectPlannerStrategy(_ => strategy)
        extensions.injectColumnar(_ => columnar)
      } catch {
        case e: LinkageError =>
          LoggerFactory.getLogger("io.tfscore").warn(s"tfscore's rules do not fit this Spark: $e")
      }
    }
}

private object TfScoreExtension {
  // Spark applies it twice when `spark.sql.extensions` names it too.
  private val extended = new WeakHashMap[SparkSessionExtensions, String]()

  private def predict(df: DataFrame, path: String, options: OptionValues): DataFrame = TfScore
    .load(df.sparkSession, path, Options.of(options.only("load")))
    .predict(df, Options.of(options.only("predict")))

  private def isFirstUse(extensions: SparkSessionExtensions): Boolean =
    synchronized(extended.put(extensions, "") == null)
}
