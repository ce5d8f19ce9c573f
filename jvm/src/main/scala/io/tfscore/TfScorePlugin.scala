package io.tfscore

import org.apache.spark.api.plugin.{DriverPlugin, ExecutorPlugin, SparkPlugin}

/**
 * An optional plugin, for `spark.plugins`. Each executor loads the models of
 * `spark.tfscore.preload` as it starts, reports metrics, and frees its models as it stops.
 */
class TfScorePlugin extends SparkPlugin {
  override def driverPlugin(): DriverPlugin = null

  override def executorPlugin(): ExecutorPlugin = new ExecutorLifecycle
}
