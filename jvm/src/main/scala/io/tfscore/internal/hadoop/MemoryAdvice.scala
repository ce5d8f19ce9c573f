package io.tfscore
package internal
package hadoop

import java.util.concurrent.ConcurrentHashMap

import org.apache.spark.SparkConf
import org.slf4j.LoggerFactory

import bridge.Lookup

/** Tells whether a model fits the memory that an executor has outside its heap. */
private[tfscore] object MemoryAdvice {
  private val Overhead = "spark.executor.memoryOverhead"

  private val said = ConcurrentHashMap.newKeySet[String]()

  /** Logs the warning, if there is one, once. */
  def warn(conf: SparkConf, modelBytes: Long, isCompiled: Boolean): Unit =
    apply(conf, modelBytes, isCompiled).filter(said.add).foreach(
      LoggerFactory.getLogger("io.tfscore").warn(_))

  /** A warning if it does not, where anything bounds that memory. */
  def apply(conf: SparkConf, modelBytes: Long, isCompiled: Boolean = false): Option[String] = {
    val modelMiB = modelBytes >> 20
    val needed = Lookup.peakMemory(modelBytes, isCompiled) >> 20
    for (available <- enforcedBytes(conf).map(_ >> 20) if available < needed) yield {
      s"With this model of $modelMiB MiB, an executor needs up to $needed MiB outside the Java " +
        s"heap, but $Overhead is $available MiB, so executors may be killed. " +
        s"Start Spark with --conf $Overhead=${needed + 256}m or more."
    }
  }

  /** The overhead, where it was stated or a container is killed for passing it. */
  def enforcedBytes(conf: SparkConf): Option[Long] =
    if (isContained(conf) || conf.contains(Overhead)) Some(overheadMiB(conf) << 20) else None

  /** What a driver in a container can take for a moment: its overhead, and its unclaimed heap. */
  def driverRoom(conf: SparkConf): Option[Long] = {
    val unclaimed = Runtime.getRuntime.maxMemory - Runtime.getRuntime.totalMemory
    val isInside = conf.get("spark.submit.deployMode", "") == "cluster" ||
      conf.getBoolean("spark.kubernetes.submitInDriver", false)
    if (isContained(conf) && isInside) Some((overheadMiB(conf, "driver") << 20) + unclaimed)
    else None
  }

  private def isContained(conf: SparkConf): Boolean =
    Seq("yarn", "k8s").exists(conf.get("spark.master", "").startsWith)

  def overheadMiB(conf: SparkConf, role: String = "executor"): Long = {
    val overhead = s"spark.$role.memoryOverhead"
    // A bare number is in MiB in these settings.
    def mebibytes(key: String, default: String) =
      org.apache.spark.network.util.JavaUtils.byteStringAsMb(conf.get(key, default))
    if (conf.contains(overhead)) mebibytes(overhead, "0")
    else {
      // In cluster mode, Spark itself sets the older name to 0.4 for a Python program.
      val older = conf.getOption("spark.kubernetes.memoryOverheadFactor")
        .filter(_ => conf.get("spark.master", "").startsWith("k8s"))
      val factor = conf.getOption(s"${overhead}Factor").orElse(older).fold(0.1)(_.trim.toDouble)
      val share = mebibytes(s"spark.$role.memory", "1g") * factor
      share.toLong.max(mebibytes(s"spark.$role.minMemoryOverhead", "384m"))
    }
  }
}
