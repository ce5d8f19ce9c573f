package io.tfscore
package internal
package hadoop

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
    // While variables are restored, the bytes that were read are in memory beside them.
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

  /** The overhead, where it was stated or a container is killed for passing it. */
  def enforcedBytes(conf: SparkConf): Option[Long] = {
    val isContained = Seq("yarn", "k8s").exists(conf.get("spark.master", "").startsWith)
    if (isContained || conf.contains(Overhead)) Some(overheadMiB(conf) << 20) else None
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
