package io.tfscore
package internal

import org.apache.spark.SparkConf
import org.scalatest.funsuite.AnyFunSuite

import files.TaskSlots
import hadoop.{Environment, MemoryAdvice, Pythons}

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

  test("a job is divided for the executors that are yet to come") {
    val dynamic = "spark.dynamicAllocation.enabled" -> "true"
    val ten = "spark.dynamicAllocation.maxExecutors" -> "10"
    val four = "spark.executor.cores" -> "4"
    def slots(master: String, settings: (String, String)*) =
      TaskSlots(conf(master, settings: _*), 2)
    assert(slots("yarn", dynamic, ten, four) == 40)
    assert(slots("k8s://host", dynamic, ten, four, "spark.task.cpus" -> "2") == 20)
    assert(slots("yarn", dynamic) == 500)
    assert(slots("yarn", "spark.executor.instances" -> "3", four) == 12)
    assert(slots("spark://host", dynamic, ten, "spark.cores.max" -> "64") == 64)
    assert(slots("spark://host", "spark.cores.max" -> "64") == 64)
    assert(slots("yarn", dynamic, "spark.default.parallelism" -> "2") == 2)
    assert(Seq(slots("local[2]", dynamic), slots("spark://host")) == Seq(2, 2))
    assert(TaskSlots(conf("yarn", dynamic), 800) == 800)
  }

  test("the driver's PYSPARK_PYTHON is searched before the Python that we set") {
    val found = Pythons(conf("yarn"), Some("./environment/bin/python"), Some("/client/python"))
    assert(found.takeRight(3) == Seq("./environment/bin/python", "/client/python", "python3"))
  }

  test("a model too large for the overhead gets a warning with the figure to set") {
    val warning = MemoryAdvice(conf("yarn", "spark.executor.memory" -> "8g"), 500L << 20).get
    assert(warning.contains("500 MiB") && warning.contains("is 819 MiB"))
    val advised = "memoryOverhead=(\\w+)".r.findFirstMatchIn(warning).get.group(1)
    assert(MemoryAdvice(
      conf("yarn", "spark.executor.memoryOverhead" -> advised),
      500L << 20).isEmpty)
  }

  test("a model that fits, or a master that kills no executor for it, gets no warning") {
    assert(MemoryAdvice(conf("yarn", "spark.executor.memory" -> "8g"), 10L << 20).isEmpty)
    for (master <- Seq("local[2]", "spark://host")) {
      assert(MemoryAdvice(conf(master), 500L << 20).isEmpty)
    }
  }

  test("Kubernetes' own overhead factor counts there, unless the general one is set") {
    val own =
      Seq("spark.executor.memory" -> "10g", "spark.kubernetes.memoryOverheadFactor" -> "0.4")
    val both = own :+ ("spark.executor.memoryOverheadFactor" -> "0.2")
    val all = Seq(conf("k8s://host", own: _*), conf("k8s://host", both: _*), conf("yarn", own: _*))
    assert(all.map(MemoryAdvice.overheadMiB(_)) == Seq(4096L, 2048L, 1024L))
  }
}
