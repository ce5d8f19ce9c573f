package io.tfscore
package internal
package cli

import java.nio.file.Files

import scala.util.{Failure, Properties, Success, Try}

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.{SPARK_VERSION, SparkConf, SparkContext}

import bridge.{Json, ModelRef, NativeLibrary, ProcessInfo, Reply, Request, Scratch}
import hadoop.{Environment, MemoryAdvice}

/** One finding of the doctor; `cure` is empty when there is nothing to do. */
private[cli] final case class Check(status: String, subject: String, found: String, cure: String) {
  def json: JsonNode =
    Json.obj("status" -> status, "check" -> subject, "found" -> found, "cure" -> cure)

  def text: String = {
    val lines = found.split("\n").toSeq ++ Seq(s"Cure: $cure").filter(_ => cure.nonEmpty)
    status.padTo(8, ' ') + subject.padTo(17, ' ') + lines.mkString("\n" + " " * 27)
  }
}

private[cli] object Check {
  val Failed = "failed"

  def ok(subject: String, found: String): Check = Check("ok", subject, found, "")
  def warning(subject: String, found: String, cure: String): Check =
    Check("warning", subject, found, cure)
  def failed(subject: String, found: String, cure: String): Check =
    Check(Failed, subject, found, cure)

  def read(check: Reply): Check = {
    def field(name: String) = check(name).text
    Check(field("status"), field("check"), field("found"), field("cure"))
  }
}

/** What the doctor looks at. */
private[cli] object Checks {
  private val LeastOverheadMiB = 1024L
  private val TensorFlowPath = "spark.tfscore.tensorflow.path"

  /**
   * @param scores whether this process runs tasks, and so needs an engine
   * @param served a model whose server to reach, which takes the place of TensorFlow
   */
  def ofProcess(env: Environment, scores: Boolean, served: Option[ModelRef]): Seq[Check] = {
    val versions = s"Spark $SPARK_VERSION, Scala ${Properties.versionNumberString}, " +
      s"Java ${Properties.javaVersion}"
    val location = SparkContext.jarOfClass(getClass).fold("")(path => s"\n$path")
    val jar = Check.ok("jar", s"tfscore ${Commands.version} on $versions$location")
    jar +: (Try { NativeLibrary.load(); env.process() } match {
      case Failure(e) =>
        val cure = "Use a jar for this platform, and a spark.local.dir that allows programs."
        Seq(Check.failed("native library", e.getMessage, cure))
      case Success(process) =>
        def local = tensorFlow(process, scores) ++
          (if (scores) Seq(onnxRuntime(process), GpuCheck(process), threads(process), localDisk)
           else Nil)
        Check.ok("native library", NativeLibrary.platform) +:
          served.fold(local)(model => Seq(server(process, model)))
    })
  }

  private def server(process: ProcessInfo, model: ModelRef): Check = {
    val cure = "Use an address that this machine can reach, as well as the driver."
    Try(Request.explain(model).send(process)("text").text)
      .fold(e => Check.failed("model server", e.getMessage, cure), Check.ok("model server", _))
  }

  /** TensorFlow's memory is outside the heap, so the cluster manager counts it as overhead. */
  def memoryOverhead(conf: SparkConf): Check = {
    val mib = MemoryAdvice.overheadMiB(conf)
    val found = s"$mib MiB an executor, for TensorFlow, the model and the batches"
    if (mib >= LeastOverheadMiB) Check.ok("memory overhead", found)
    else {
      val cure =
        "None for a compiled model of up to 100 MB. For one that needs TensorFlow, on YARN " +
          "or Kubernetes, set spark.executor.memoryOverhead to 1g plus three times its size."
      Check.warning("memory overhead", found, cure)
    }
  }

  /** That setting comes before a bundle and a wheel. */
  private def unsetPath(process: ProcessInfo): String =
    if (process.settings.contains(TensorFlowPath)) s" Also unset $TensorFlowPath." else ""

  private def tensorFlow(process: ProcessInfo, scores: Boolean): Seq[Check] =
    Try(Request.loadTensorFlow.send(process)) match {
      case Success(found) =>
        val where = s"${found.version}, found by ${found.foundBy}\n${found.path}"
        Seq(Check.ok("TensorFlow", where), cpu(found.cpuFeatures))
      case Failure(e) if scores && Request.findsTensorFlow.send(process) =>
        val cure = "Install tensorflow-cpu here again, or run `tfscore bundle --output " +
          "tensorflow.tar.gz` where it works, and add --conf spark.archives=tensorflow.tar.gz."
        Seq(Check.failed("TensorFlow", e.getMessage, cure + unsetPath(process)))
      case Failure(e) if scores =>
        val cure = "None, if your models are compiled. For the others, run `tfscore bundle " +
          "--output tensorflow.tar.gz` where tensorflow-cpu, or for a GPU tensorflow[and-cuda], " +
          "is installed, and add --conf spark.archives=tensorflow.tar.gz; or install it here."
        Seq(Check.warning("TensorFlow", e.getMessage, cure + unsetPath(process)))
      case Failure(e) =>
        val cure = "None, if your models are compiled or the executors have it. With it, the " +
          "driver compiles models for them, and runs predict_instances."
        Seq(Check.warning("TensorFlow", e.getMessage, cure))
    }

  /** A process that scores needs at least one engine. */
  private def onnxRuntime(process: ProcessInfo): Check =
    Try(Request.loadOnnxRuntime.send(process)) match {
      case Success(version) => Check.ok("ONNX Runtime", s"$version, from the jar")
      case Failure(e) =>
        val check =
          Check.warning("ONNX Runtime", e.getMessage, "Allow programs in spark.local.dir.")
        if (Try(Request.loadTensorFlow.send(process)).isSuccess) check
        else check.copy(status = Check.Failed)
    }

  private def cpu(features: Seq[String]): Check = {
    val found = if (features.isEmpty) "no vector extensions" else features.mkString(" ")
    if (NativeLibrary.platform.endsWith("aarch64") || features.contains("avx2"))
      Check.ok("CPU", found)
    else Check.warning("CPU", found, "Models run several times faster on a machine with AVX2.")
  }

  private def threads(process: ProcessInfo): Check = {
    val (cores, perTask) = (process.executorCores, process.taskCpus)
    val available = Runtime.getRuntime.availableProcessors
    val found = s"$cores for the executor, $perTask a task; the machine offers $available"
    if (cores <= available) Check.ok("threads", found)
    else Check.warning("threads", found, s"Give the executor at most $available cores.")
  }

  private def localDisk: Check = {
    val free = Try(Files.getFileStore(Scratch.localDir).getUsableSpace >> 20)
    val space = free.fold(_ => "", mib => s"$mib MiB free in ")
    Check.ok("local disk", s"$space${Scratch.localDir.getParent}, for staged models")
  }
}
