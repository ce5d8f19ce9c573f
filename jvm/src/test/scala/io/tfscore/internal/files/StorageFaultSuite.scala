package io.tfscore
package internal
package files

import java.nio.file.{Files, Path}

import scala.collection.mutable
import scala.concurrent.{Await, ExecutionContext, Future}
import scala.concurrent.duration._

import org.apache.spark.SparkException
import org.apache.spark.scheduler.{SparkListener, SparkListenerStageCompleted, StageInfo}
import org.scalatest.funsuite.AnyFunSuite

import testing.FaultyFileSystem

class StorageFaultSuite extends AnyFunSuite with ScoredRecords {
  override protected def settings: Map[String, String] = Map(
    "spark.master" -> "local[2,2]",
    "spark.hadoop.fs.faulty.impl" -> classOf[FaultyFileSystem].getName,
    "spark.hadoop.fs.faulty.impl.disable.cache" -> "true",
    "spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version" -> "2"
  )

  private lazy val model = TfScore.load(spark, Mlp.path)
  private lazy val input = writeRecords(s"${newFolder()}/in")

  /** Makes the third part go wrong, and returns the log of the attempts at it. */
  private def arm(fault: String, times: Int = 99): Path = {
    val log = newFolder().resolve("attempts")
    val settings =
      Seq("fault" -> fault, "name" -> "part-00002.*json", "times" -> s"$times", "log" -> s"$log")
    for ((key, value) <- settings) spark.conf.set(s"fs.faulty.$key", value)
    log
  }

  private def score(output: Path, mode: String): Report =
    model.predictFiles(input, s"faulty:$output", options.mode(mode))

  private def names(folder: Path): Set[String] =
    folder.toFile.list().toSet.filterNot(_.endsWith(".crc"))

  private def waitFor(condition: => Boolean): Unit =
    assert((1 to 6000).exists(_ => condition || { Thread.sleep(10); false })): Unit

  private val messages = Seq(
    "full" -> "No space left",
    "close" -> "quota exceeded on close",
    "lose" -> "was written with",
    "rename" -> "rename")

  for ((fault, message) <- messages) {
    test(s"the fault '$fault' fails the job, which leaves no output") {
      val output = newFolder().resolve("out")
      arm(fault)
      val failure = intercept[TfScoreException](score(output, "error"))
      assert(failure.kind == "io" && failure.getMessage.contains(message))
      assert(!Files.exists(output))
    }

    test(s"after the fault '$fault' an output is not complete until it is resumed") {
      val output = newFolder().resolve("out")
      arm(fault)
      intercept[TfScoreException](score(output, "resume"))
      assert(!Files.exists(output.resolve("_SUCCESS")))
      arm("none")
      assert(score(output, "resume").rows == 40)
      checkScores(output.toString)
    }

    test(s"the fault '$fault' leaves an output as it was before an overwrite") {
      val output = newFolder().resolve("out")
      model.predictFiles(input, output.toString, options.shards(1))
      val before = names(output)
      arm(fault)
      intercept[TfScoreException](score(output, "overwrite"))
      assert(names(output) == before)
      checkScores(output.toString)
    }
  }

  test("an append whose commit fails halfway takes its parts back") {
    val output = newFolder().resolve("out")
    model.predictFiles(input, output.toString, options.shards(1))
    val before = names(output)
    arm("rename")
    intercept[TfScoreException](score(output, "append"))
    assert(names(output) == before)
  }

  for (fault <- Seq("full", "close"); mode <- Seq("error", "resume")) {
    test(s"a retry after the fault '$fault' writes and counts each row once in mode $mode") {
      val output = newFolder().resolve("out")
      val log = arm(fault, times = 1)
      assert(score(output, mode).rows == 40)
      assert(Files.readAllLines(log).size == 2)
      checkScores(output.toString)
    }
  }

  test("a cancelled job frees its cores and leaves no output") {
    val (output, log) = (newFolder().resolve("out"), arm("hang"))
    val job = Future {
      spark.sparkContext.setJobGroup("doomed", "to be cancelled", interruptOnCancel = true)
      try score(output, "error")
      finally spark.sparkContext.clearJobGroup()
    }(ExecutionContext.global)
    waitFor(Files.exists(log))
    spark.sparkContext.cancelJobGroup("doomed")
    assert(intercept[SparkException](Await.result(job, 2.minutes)).getMessage.contains("cancelled"))
    assert(!Files.exists(output))
    waitFor(spark.sparkContext.statusTracker.getExecutorInfos.forall(_.numRunningTasks == 0))
  }

  test("Spark's UI gets the rows, the bytes and the time of each stage") {
    val (source, output) = (input, newFolder().resolve("out"))
    val stages = mutable.Buffer.empty[StageInfo]
    spark.sparkContext.addSparkListener(new SparkListener {
      override def onStageCompleted(event: SparkListenerStageCompleted): Unit =
        stages.synchronized(stages += event.stageInfo): Unit
    })
    model.predictFiles(source, output.toString, options)
    def ours = stages.synchronized(stages.toList).find { stage =>
      stage.accumulables.values.exists(_.name.contains("tfscore model time (ms)"))
    }
    waitFor(ours.nonEmpty)
    val metrics = ours.get.taskMetrics
    assert(metrics.inputMetrics.recordsRead == 40 && metrics.inputMetrics.bytesRead > 40 * 16)
    assert(metrics.outputMetrics.recordsWritten == 40)
    assert(metrics.outputMetrics.bytesWritten == output.toFile.listFiles.map(_.length).sum)
  }
}
