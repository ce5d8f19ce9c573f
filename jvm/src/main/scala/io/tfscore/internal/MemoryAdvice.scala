package io.tfscore
package internal

import org.apache.spark.SparkConf

/** Tells whether a model fits the memory that an executor has outside its heap. */
private[tfscore] object MemoryAdvice {
  private val Overhead = "spark.executor.memoryOverhead"
  private val TensorFlowMiB = 300L

  /** A warning if it does not. Local mode has no such bound, unless one is set. */
  def apply(conf: SparkConf, modelBytes: Long): Option[String] = {
    val master = conf.get("spark.master", "local")
    val isLocal = master == "local" || master.startsWith("local[")
    val modelMiB = modelBytes >> 20
    // While a model is optimised, the original and the copy are both in memory.
    val needed = TensorFlowMiB + 2 * modelMiB
    val available = overheadMiB(conf)
    if (needed <= available || (isLocal && !conf.contains(Overhead))) None
    else {
      Some(
        s"This model of $modelMiB MiB needs about $needed MiB outside the Java heap, with " +
          s"TensorFlow, but $Overhead is $available MiB, so executors may be killed. " +
          s"Start Spark with --conf $Overhead=${needed + 384}m or more.")
    }
  }

  def overheadMiB(conf: SparkConf): Long = {
    // A bare number is in MiB in these settings.
    def mebibytes(key: String, default: String) =
      org.apache.spark.network.util.JavaUtils.byteStringAsMb(conf.get(key, default))
    if (conf.contains(Overhead)) mebibytes(Overhead, "0")
    else {
      val share =
        mebibytes("spark.executor.memory", "1g") * conf.getDouble(s"${Overhead}Factor", 0.1)
      share.toLong.max(mebibytes("spark.executor.minMemoryOverhead", "384m"))
    }
  }
}
