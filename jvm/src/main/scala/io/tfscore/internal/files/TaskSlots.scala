package io.tfscore
package internal
package files

import org.apache.spark.SparkConf

/** How many tasks a job can hope to run at once. */
private[tfscore] object TaskSlots {

  /** A bound on executors is often left far above what a cluster has, and each task is a file. */
  private val MostAwaited = 500

  /** @param defaultParallelism Spark's, which counts only the executors that have registered */
  def apply(conf: SparkConf, defaultParallelism: Int): Int = {
    val taskCpus = conf.getDouble("spark.task.cpus", 1)
    val isFixed = conf.contains("spark.default.parallelism")
    val awaited = if (isFixed) 0 else (requestedCores(conf) / taskCpus).toInt.min(MostAwaited)
    (defaultParallelism / taskCpus).toInt.max(awaited).max(1)
  }

  /** The cores that the application has asked for, or may ask for; 0 if that is not known. */
  private def requestedCores(conf: SparkConf): Double = {
    def number(key: String) = conf.getOption(key).map(_.trim.toDouble)
    val unbounded = Double.PositiveInfinity
    val master = conf.get("spark.master", "local")
    val isDynamic = conf.getBoolean("spark.dynamicAllocation.enabled", false)
    val mostExecutors = number("spark.dynamicAllocation.maxExecutors").getOrElse(unbounded)
    if (master.startsWith("yarn") || master.startsWith("k8s")) {
      val executors =
        if (isDynamic) mostExecutors else number("spark.executor.instances").getOrElse(0.0)
      executors * number("spark.executor.cores").getOrElse(1.0)
    } else if (!master.startsWith("spark://")) 0
    else if (!isDynamic) number("spark.cores.max").getOrElse(0.0)
    else {
      // A standalone executor takes all the cores of its worker, unless it is told a number.
      val cores = mostExecutors * number("spark.executor.cores").getOrElse(unbounded)
      cores.min(number("spark.cores.max").getOrElse(unbounded))
    }
  }
}
