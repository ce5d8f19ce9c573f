package io.tfscore
package internal
package files

import java.io.StringWriter
import java.nio.file.Files

import org.apache.hadoop.fs.Path
import org.apache.hadoop.mapreduce.JobContext
import org.apache.logging.log4j.LogManager
import org.apache.logging.log4j.core.Logger
import org.apache.logging.log4j.core.appender.WriterAppender
import org.apache.spark.internal.io.FileCommitProtocol.TaskCommitMessage
import org.apache.spark.internal.io.HadoopMapReduceCommitProtocol
import org.scalatest.funsuite.AnyFunSuite

import testing.FaultyFileSystem

/** Stands for EMR's, which tfscore knows nothing of. */
class VendorProtocol(job: String, path: String) extends HadoopMapReduceCommitProtocol(job, path)

class RenamingProtocol(job: String, path: String) extends VendorProtocol(job, path) {
  override def commitJob(context: JobContext, commits: Seq[TaskCommitMessage]): Unit = {
    super.commitJob(context, commits)
    val fs = new Path(path).getFileSystem(context.getConfiguration)
    for (part <- fs.globStatus(new Path(path, "part-00001*")).map(_.getPath)) {
      fs.rename(part, new Path(path, "renamed.json"))
    }
  }
}

class VendorProtocolSuite extends AnyFunSuite with ScoredRecords {
  override protected def settings: Map[String, String] = Map(
    "spark.hadoop.fs.faulty.impl" -> classOf[FaultyFileSystem].getName,
    "spark.hadoop.fs.faulty.impl.disable.cache" -> "true"
  )

  private lazy val model = TfScore.load(spark, Mlp.path)
  private lazy val input = writeRecords(s"${newFolder()}/in")

  /** Runs a job under the protocol, and returns the warnings. */
  private def score(protocol: Class[_], output: String, options: Options): String = {
    val (from, text) = (input, new StringWriter)
    val appender = WriterAppender.createAppender(null, null, text, "captured", false, true)
    val root = LogManager.getRootLogger.asInstanceOf[Logger]
    appender.start()
    root.addAppender(appender)
    spark.conf.set("spark.sql.sources.commitProtocolClass", protocol.getName)
    try model.predictFiles(from, output, options)
    finally root.removeAppender(appender)
    text.toString
  }

  test("a part_name that the protocol drops is announced") {
    val output = s"${newFolder()}/out"
    val warnings = score(classOf[VendorProtocol], output, options.partName("p{index}.json"))
    assert(warnings.contains("part_name is not used") && !warnings.contains("cannot check"))
    checkScores(output)
  }

  test("a part that the protocol renames is announced as unchecked") {
    val output = s"${newFolder()}/out"
    val warnings = score(classOf[RenamingProtocol], output, options)
    assert(warnings.contains("1 of 4 parts") && !warnings.contains("part_name"))
    checkScores(output)
  }

  test("a part that lost bytes fails the job") {
    val output = newFolder().resolve("out")
    val fault = Seq("fault" -> "lose", "name" -> "part-00002.*json", "log" -> s"$output.log")
    for ((key, value) <- fault) spark.conf.set(s"fs.faulty.$key", value)
    val failure =
      intercept[TfScoreException](score(classOf[VendorProtocol], s"faulty:$output", options))
    assert(failure.getMessage.contains("was written with") && !Files.exists(output))
  }
}
