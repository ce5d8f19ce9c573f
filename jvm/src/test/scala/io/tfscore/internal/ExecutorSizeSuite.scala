package io.tfscore
package internal

import org.apache.spark.SparkConf
import org.scalatest.funsuite.AnyFunSuite

import hadoop.{Environment, MemoryAdvice}

class ExecutorSizeSuite extends AnyFunSuite {
  private def conf(master: String, settings: (String, String)*) =
    new SparkConf(false).setMaster(master).setAll(settings)

  test("local mode has the cores of its master") {
    val masters = Seq("local", "local[3]", "local[5,2]", "local[*]", "local[*, 2]")
    assert(masters.map(m => Environment.cores(conf(m), "SparkSubmit", 64)) == Seq(1, 3, 5, 64, 64))
  }

  test("an executor has the cores of its command line, not the host's or the default profile's") {
    val backends = Seq(
      "org.apache.spark.executor.CoarseGrainedExecutorBackend",
      "org.apache.spark.executor.YarnCoarseGrainedExecutorBackend",
      "org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend"
    )
    val settings = conf("yarn", "spark.executor.id" -> "7", "spark.executor.cores" -> "2")
    for (backend <- backends) {
      assert(Environment.cores(settings, s"$backend --executor-id 7 --cores 6 --app-id a", 64) == 6)
    }
    assert(Environment.cores(settings, "com.vendor.Worker --cores 9", 64) == 2)
  }

  test("a model too large for the overhead gets a warning with the figure to set") {
    val warning = MemoryAdvice(conf("yarn", "spark.executor.memory" -> "8g"), 500L << 20).get
    assert(warning.contains("500 MiB") && warning.contains("is 819 MiB"))
    val advised = "memoryOverhead=(\\w+)".r.findFirstMatchIn(warning).get.group(1)
    assert(MemoryAdvice(
      conf("yarn", "spark.executor.memoryOverhead" -> advised),
      500L << 20).isEmpty)
  }

  test("a small model, or local mode, gets no warning") {
    assert(MemoryAdvice(conf("yarn"), 10L << 20).isEmpty)
    assert(MemoryAdvice(conf("local[2]"), 500L << 20).isEmpty)
  }
}
