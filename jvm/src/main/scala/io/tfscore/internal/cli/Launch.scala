package io.tfscore
package internal
package cli

import java.util.concurrent.{CountDownLatch, TimeUnit}

import scala.util.Try

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.FileSystem
import org.apache.hadoop.util.ShutdownHookManager
import org.apache.spark.{SparkConf, SparkContext, SparkEnv}
import org.apache.spark.sql.{AnalysisException, SparkSession}

import bridge.Usage
import hadoop.Environment

/** Gives a command its Spark: the one that is running, else one that lasts for the command. */
private[tfscore] object Launch {
  private[cli] val master = Flag("master", "URL", "Spark's master; the default is local[*]")

  def sparkIsRunning: Boolean =
    sys.env.contains("DATABRICKS_RUNTIME_VERSION") || Option(SparkEnv.get).nonEmpty

  /** Spark's ApplicationMaster sets both before it calls the main class. */
  def isYarnClusterDriver: Boolean =
    sys.props.get("spark.master").contains("yarn") &&
      sys.props.get("spark.submit.deployMode").contains("cluster")

  private[cli] def withSpark[T](arguments: Arguments)(body: SparkSession => T): T =
    if (sparkIsRunning) borrow(arguments, body)
    else {
      Logs.configure(arguments.has("verbose"))
      val spark = SparkSession.builder().config(ownSettings(arguments)).getOrCreate()
      val done = cancelOnSignal(spark.sparkContext)
      try body(spark)
      finally {
        done.countDown()
        spark.stop()
      }
    }

  /** For a command that reads files, but runs no job and so starts no Spark. */
  private[cli] def withFiles[T](arguments: Arguments)(body: Environment => T): T =
    if (sparkIsRunning) borrow(arguments, spark => body(Environment(spark)))
    else {
      Logs.configure(arguments.has("verbose"))
      val conf = settings(arguments)
      val hadoopConf = new Configuration()
      for ((key, value) <- conf.getAllWithPrefix("spark.hadoop.")) hadoopConf.set(key, value)
      body(Environment.local(conf, hadoopConf))
    }

  private def settings(arguments: Arguments): SparkConf =
    arguments.pairs("conf").foldLeft(new SparkConf())((conf, pair) => conf.set(pair._1, pair._2))

  private def ownSettings(arguments: Arguments): SparkConf = {
    val conf = settings(arguments)
    arguments.get("master").foreach(conf.setMaster)
    conf.setIfMissing("spark.master", "local[*]")
    // spark-submit names an application after its class.
    if (conf.getOption("spark.app.name").forall(_ == "io.tfscore.Main")) conf.setAppName("tfscore")
    conf.setIfMissing("spark.ui.showConsoleProgress", "false")
    TableFlags.catalog(arguments).foreach(conf.setIfMissing("spark.sql.catalogImplementation", _))
    if (conf.get("spark.master").matches("""local(\[.*)?""")) {
      conf.setIfMissing("spark.ui.enabled", "false")
      conf.setIfMissing("spark.driver.host", "127.0.0.1")
      // Heartbeats carry the progress of running tasks.
      conf.setIfMissing("spark.executor.heartbeatInterval", "1s")
    } else if (!sys.props.contains("SPARK_SUBMIT")) {
      val jars = conf.getOption("spark.jars") ++ SparkContext.jarOfClass(getClass)
      conf.setJars(jars.toSeq)
    }
    conf
  }

  /** `--conf` holds for the command alone. */
  private def borrow[T](arguments: Arguments, body: SparkSession => T): T = {
    val spark = SparkSession.builder().getOrCreate()
    for (asked <- arguments.get("master") if asked != spark.sparkContext.master) {
      Console.err.println(s"tfscore: --master $asked is not used, as Spark is already running.")
    }
    val before = spark.conf.getAll
    val changes = arguments.pairs("conf").filterNot(pair => before.get(pair._1).contains(pair._2))
      // A session holds Hadoop's settings under their own names.
      .map { case (key, value) => key.stripPrefix("spark.hadoop.") -> value }
    try {
      for ((key, value) <- changes) {
        try spark.conf.set(key, value)
        catch {
          case _: AnalysisException =>
            throw Usage(s"$key cannot be changed while Spark runs; set it on the cluster instead.")
        }
      }
      body(spark)
    } finally for ((key, _) <- changes) {
        Try(before.get(key).fold(spark.conf.unset(key))(spark.conf.set(key, _)))
      }
  }

  /** On Ctrl-C, lets the job remove its files before Spark's own hooks stop everything. */
  private def cancelOnSignal(context: SparkContext): CountDownLatch = {
    val done = new CountDownLatch(1)
    val hook: Runnable = () => {
      var tries = 0
      while (done.getCount > 0 && tries < 20) {
        Try(context.cancelAllJobs())
        done.await(1, TimeUnit.SECONDS)
        tries += 1
      }
    }
    ShutdownHookManager.get.addShutdownHook(hook, FileSystem.SHUTDOWN_HOOK_PRIORITY + 100)
    done
  }
}
