package io.tfscore
package internal
package hadoop

import java.nio.ByteBuffer
import java.util.Locale

import scala.collection.mutable

import org.apache.hadoop.conf.Configuration
import org.apache.spark.{SparkConf, SparkEnv, TaskContext}
import org.apache.spark.broadcast.Broadcast
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.types.StructType
import org.apache.spark.util.SerializableConfiguration
import org.slf4j.LoggerFactory

import bridge.{End, OptionValues, Plan, ProcessInfo, Request, Scratch, SourceSpec, Usage}

/** A session's settings, captured on the driver, and what they mean in each process. */
private[tfscore] final class Environment private (
    val settings: Map[String, String],
    driverPython: Option[String],
    @transient private val spark: SparkSession,
    @transient private val driverConf: () => Configuration,
    hasFallback: Boolean = false)
    extends Serializable {

  // Broadcast only when a job needs it: most environments never leave the driver.
  private var sharedConf: Broadcast[SerializableConfiguration] = _
  private var gpuWarnings: Option[GpuWarnings] = None

  /** The session's Hadoop configuration. Tasks share it: copy it before changing it. */
  def hadoopConf: Configuration = if (driverConf != null) driverConf() else sharedConf.value.value

  /** Describes the current process and task to the native library. */
  def process(model: Option[PinnedModel] = None): ProcessInfo = {
    val conf = Option(SparkEnv.get).fold(new SparkConf())(_.conf)
    val task = Option(TaskContext.get())
    val command = System.getProperty("sun.java.command", "")
    val process = ProcessInfo(
      LogLevel.addTo(settings),
      executorCores = Environment.cores(conf, command, Runtime.getRuntime.availableProcessors),
      taskCpus = task.fold(Environment.taskCpus(conf))(_.cpus()).max(1),
      overheadBytes = MemoryAdvice.enforcedBytes(conf),
      hasFallback = hasFallback,
      localDir = Scratch.localDir.toString,
      archiveDirs = Shipped.archiveDirs.map(_.getPath),
      pythons = Pythons(conf, driverPython, settings.get("spark.tfscore.python")),
      gpus = task.toSeq.flatMap(gpus(_, model)),
      shippedModel = model.flatMap(_.shippedModel).map(_.locate().getPath),
      compiledModel = model.flatMap(_.compiled).map(_.locate().getPath),
      shippedTokenizer = model.flatMap(_.shippedTokenizer).map(_.locate().getPath),
      opLibraries = model.toSeq.flatMap(_.opLibraries).map(_.locate().getPath)
    )
    for (running <- task; warnings <- gpuWarnings if model.nonEmpty)
      warnings.watch(running, process)
    process
  }

  private def gpus(task: TaskContext, model: Option[PinnedModel]): Seq[String] =
    if (model.forall(_.ref.isServed)) TaskGpus.available(task)
    else {
      val device = settings.getOrElse("spark.tfscore.device", "auto").trim.toLowerCase(Locale.ROOT)
      TaskGpus.take(task, device, warning => gpuWarnings.foreach(_.add(warning)))
    }

  /** Sends a request that may read files, through the session's file systems. */
  def ask[R](request: Request[R], model: Option[PinnedModel] = None): R =
    askThrough(new HadoopHost(hadoopConf), request, model)

  private def askThrough[R](host: HadoopHost, request: Request[R], model: Option[PinnedModel]): R =
    try request.send(process(model), host)
    finally host.close()

  /** Checks a job, and logs its bindings and warnings. Options that are not a plan's are ignored. */
  def plan(
      model: Option[PinnedModel],
      schema: StructType,
      source: Option[SourceSpec],
      end: End,
      options: OptionValues): Plan = {
    val opened = mutable.SortedSet.empty[String]
    val host = new HadoopHost(hadoopConf) {
      override def read(path: String, position: Long, direct: ByteBuffer): Int = {
        opened += path
        super.read(path, position, direct)
      }
    }
    val planned =
      askThrough(host, Request.plan(model.map(_.ref), schema, source, end, options), model)
    val log = LoggerFactory.getLogger("io.tfscore")
    planned.bindings.foreach(log.info(_))
    planned.warnings.foreach(log.warn(_))
    val ofModel = model.toSeq.flatMap(found => found.ref.files ++ found.ref.companions.map(_._2))
    planned.plan.copy(filesRead = opened.toVector.diff(ofModel))
  }

  /** For a reader whose refusals hand the work to Spark's. Only on the driver. */
  def withFallback: Environment =
    new Environment(settings, driverPython, spark, driverConf, hasFallback = true)

  def flag(setting: String, default: Boolean = false): Boolean =
    settings.get(setting).fold(default) { value =>
      if (Seq("true", "false").exists(_.equalsIgnoreCase(value.trim))) value.trim.toBoolean
      else throw Usage(s"$setting is '$value'; expected true or false.")
    }

  /** Broadcasts the Hadoop configuration, so that this can travel with a task. */
  private def share(): Unit = synchronized {
    if (sharedConf == null) {
      sharedConf = spark.sparkContext.broadcast(new SerializableConfiguration(hadoopConf))
      gpuWarnings = GpuWarnings(spark.sparkContext)
    }
  }

  private def writeObject(out: java.io.ObjectOutputStream): Unit = {
    share()
    out.defaultWriteObject()
  }
}

private[tfscore] object Environment {
  def apply(spark: SparkSession): Environment = apply(spark, spark.sessionState.newHadoopConf())

  def apply(spark: SparkSession, hadoopConf: Configuration): Environment =
    new Environment(ours(spark.conf.getAll), Pythons.ofDriver, spark, () => hadoopConf)

  /** For a call that may open no file, and takes less time than a copy of Hadoop's settings. */
  def brief(spark: SparkSession): Environment = {
    lazy val hadoopConf = spark.sessionState.newHadoopConf()
    new Environment(ours(spark.conf.getAll), Pythons.ofDriver, spark, () => hadoopConf)
  }

  /** The environment of a process that has no session. It cannot travel with a task. */
  def local(
      conf: SparkConf,
      hadoopConf: Configuration,
      driverPython: Option[String] = None): Environment =
    new Environment(ours(conf.getAll.toMap), driverPython, null, () => hadoopConf)

  private def ours(settings: Map[String, String]): Map[String, String] =
    settings.filter { case (name, _) => name.startsWith("spark.tfscore.") }

  private val LocalMaster = """local\[\s*(\d+)\s*(?:,.*)?\]""".r
  private val ExecutorCommand = """(?s)\S*ExecutorBackend\s.*--cores (\d+).*""".r

  /**
   * The cores that this process was given. Every cluster manager puts them on an executor's command
   * line, which is right even when `spark.executor.cores` is unset or a profile overrides it.
   */
  def cores(conf: SparkConf, command: String, hostCores: Int): Int = {
    val isDriver = conf.get("spark.executor.id", "driver") == "driver"
    val found = (conf.get("spark.master", ""), command) match {
      case (_, ExecutorCommand(count)) => count.toInt
      case ("local", _) => 1
      case (LocalMaster(count), _) => count.toInt
      case (master, _) if master.startsWith("local[") => hostCores
      case _ => conf.getInt(if (isDriver) "spark.driver.cores" else "spark.executor.cores", 0)
    }
    if (found > 0) found else hostCores
  }

  private def taskCpus(conf: SparkConf): Int = conf.getDouble("spark.task.cpus", 1).ceil.toInt
}
