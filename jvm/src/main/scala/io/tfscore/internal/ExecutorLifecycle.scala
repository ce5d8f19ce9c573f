package io.tfscore
package internal

import scala.util.control.NonFatal

import com.codahale.metrics.Gauge
import org.apache.hadoop.conf.Configuration
import org.apache.spark.api.plugin.{ExecutorPlugin, PluginContext}
import org.slf4j.LoggerFactory

/** The executor's half of [[TfScorePlugin]]. */
private[tfscore] final class ExecutorLifecycle extends ExecutorPlugin {
  private var env: Environment = _

  override def init(context: PluginContext, extra: java.util.Map[String, String]): Unit = {
    val hadoopConf = new Configuration()
    for ((key, value) <- context.conf.getAllWithPrefix("spark.hadoop.")) hadoopConf.set(key, value)
    env = Environment.local(context.conf, hadoopConf)

    def gauge(name: String)(value: => Long) =
      context.metricRegistry.register(name, new Gauge[Long] { override def getValue: Long = value })
    for (name <- Counters.zero.values.keys) gauge(name)(NativeTask.processTotals(name))
    gauge("modelLoads")(cacheStatistic("loads"))
    gauge("cachedModels")(cacheStatistic("cached"))

    val paths = env.settings.getOrElse("spark.tfscore.preload", "").split(",").map(_.trim)
    paths.filter(_.nonEmpty).foreach(preload)
  }

  override def shutdown(): Unit =
    if (NativeLibrary.isLoaded) Engine.call("releaseModels", env.runtime(None), NoFiles): Unit

  // A failure here would take down an executor that other jobs may need.
  private def preload(path: String): Unit =
    try {
      val loaded = Engine.withFiles("load", env, None, "path" -> path, "options" -> Json.obj())
      Engine.withFiles("preload", env, None, "model" -> loaded.get("model")): Unit
    } catch {
      case NonFatal(e) =>
        LoggerFactory
          .getLogger("io.tfscore")
          .warn(s"A model of spark.tfscore.preload was not loaded: ${e.getMessage}")
    }

  private def cacheStatistic(name: String): Long =
    if (!NativeLibrary.isLoaded) 0L
    else Engine.call("cacheStats", env.runtime(None), NoFiles).path(name).asLong
}
