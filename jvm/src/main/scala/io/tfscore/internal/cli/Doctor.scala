package io.tfscore
package internal
package cli

import java.util.concurrent.{ConcurrentHashMap, TimeoutException}

import scala.concurrent.Await
import scala.concurrent.duration._

import org.apache.spark.{SparkContext, SparkEnv, SparkException}

import bridge.{Json, Lookup, ModelRef, Reply, Usage, Words}
import hadoop.{Environment, Failures}

/** `tfscore doctor`. */
private[cli] object Doctor extends Command {
  override val name = "doctor"
  override val purpose = "check that the driver and every executor can score"
  override val synopsis = "[FLAG]..."

  override val flags: Seq[Flag] = Seq(
    Flag("model", "ADDRESS", "a served model, grpc://HOST:PORT/NAME, to reach from each of them"),
    Flag("wait", "SECONDS", "how long to wait for executors; 120 by default"),
    Flag("json", "", "print JSON"),
    Launch.master
  ) ++ ModelFlags.choosing.filter(_.name.contains("version"))

  override val examples: String =
    """  tfscore doctor
      |  tfscore doctor --master spark://master:7077 --conf spark.archives=tensorflow.tar.gz""".stripMargin

  private val Rounds = 6

  override def run(arguments: Arguments): Unit = {
    val patience = arguments.int("wait").getOrElse(120).seconds
    for (path <- arguments.get("model") if !Lookup.isServed(path)) {
      val command = s"tfscore inspect ${Words.shellWord(Lookup.redact(path))}"
      throw Usage(s"--model takes grpc://HOST:PORT/NAME here; for files, run `$command`.")
    }
    val places = Launch.withSpark(arguments) { spark =>
      val (env, context) = (Environment(spark), spark.sparkContext)
      val options = ModelFlags.options(arguments)
      val served = arguments.get("model").map(TfScore.load(spark, _, options).loaded.ref)
      val driver = Checks.ofProcess(env, scores = context.isLocal, served)
      if (context.isLocal) Seq(s"driver and executor (${context.master})" -> driver)
      else {
        val memory = if (served.isEmpty) Seq(Checks.memoryOverhead(context.getConf)) else Nil
        ("driver" -> (driver ++ memory)) +: executors(context, env, served, patience)
      }
    }
    val json = Json.obj(places.map { case (place, checks) => place -> checks.map(_.json) }: _*)
    if (arguments.has("json")) println(json.toPrettyString)
    else for ((place, checks) <- places) println((place +: checks.map(_.text)).mkString("\n  "))
    val failed = places.flatMap(_._2).count(_.status == Check.Failed)
    if (failed > 0)
      throw new TfScoreException("failed", s"${Words.count(failed.toLong, "check")} failed.")
  }

  /** Spark cannot aim a task at an executor, so every slot is filled until all have answered. */
  private def executors(
      context: SparkContext,
      env: Environment,
      served: Option[ModelRef],
      patience: FiniteDuration): Seq[(String, Seq[Check])] = {
    val answers = new ConcurrentHashMap[String, Reply]()
    def running = context.statusTracker.getExecutorInfos.length - 1
    def expected = running.max(context.getConf.getInt("spark.executor.instances", 0))
    def ask(round: Int): Unit = {
      val slots = context.parallelize(Seq.empty[String], context.defaultParallelism)
      val note = (_: Int, answer: String) =>
        Reply.parse(answer, "an executor's checks").fields.foreach { case (place, checks) =>
          answers.put(place, checks)
        }
      val job = context.submitJob(
        slots,
        new Probe(env, served, 500L * round),
        0 until slots.getNumPartitions,
        note,
        ())
      try Await.result(job, patience)
      finally if (!job.isCompleted) job.cancel()
    }
    val problem =
      try {
        // The second round finds the executors that registered during the first.
        for (round <- 1 to Rounds if round <= 2 || answers.size < expected) ask(round)
        Some(expected).filter(_ > answers.size).map { count =>
          Check.failed(
            "executors",
            s"only ${answers.size} of $count answered",
            "The others are busy or have not started; run this again when the cluster is idle.")
        }
      } catch {
        case _: TimeoutException =>
          Some(Check.failed(
            "executors",
            s"the check did not finish within $patience",
            "Check the master's URL, and that a worker has the cores and the memory that " +
              "spark.executor.cores and spark.executor.memory ask for; or raise --wait."
          ))
        case e: SparkException =>
          Some(Check.failed(
            "jar",
            Failures.redact(e.getMessage.split("\n").head),
            "Give the executors the tfscore jar that was built for their Spark and Scala, with " +
              "--jars or as a cluster library."
          ))
      }
    val found = Vector.newBuilder[(String, Seq[Check])]
    answers.forEach((place, checks) => found += place -> checks.items.map(Check.read))
    found.result().sortBy(_._1) ++ problem.map(check => "cluster" -> Seq(check))
  }

  /** Holds its slot for a while, so that the next task goes to another. */
  private final class Probe(env: Environment, served: Option[ModelRef], holdMillis: Long)
      extends (Iterator[String] => String)
      with Serializable {
    override def apply(nothing: Iterator[String]): String = {
      val checks = Checks.ofProcess(env, scores = true, served)
      Thread.sleep(holdMillis)
      val spark = SparkEnv.get
      val place = s"executor ${spark.executorId} on ${spark.blockManager.blockManagerId.host}"
      Json.obj(place -> checks.map(_.json)).toString
    }
  }
}
