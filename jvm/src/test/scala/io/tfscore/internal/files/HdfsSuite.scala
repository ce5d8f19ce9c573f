package io.tfscore
package internal
package files

import java.nio.file.Files

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.hadoop.hdfs.MiniDFSCluster
import org.scalatest.funsuite.AnyFunSuite

import testing.FaultyFileSystem

class HdfsSuite extends AnyFunSuite with ScoredRecords {
  override protected def settings: Map[String, String] =
    Map("spark.hadoop.fs.faulty.impl" -> classOf[FaultyFileSystem].getName)

  private lazy val cluster =
    new MiniDFSCluster.Builder(new Configuration(), newFolder().toFile).numDataNodes(1).build()
  private def hdfs = cluster.getFileSystem
  private def root = s"hdfs://localhost:${cluster.getNameNodePort}"
  private lazy val input = writeRecords(s"$root/data/in")

  private lazy val model = {
    hdfs.copyFromLocalFile(new Path(Mlp.path), new Path("/models/mlp/1"))
    TfScore.load(spark, s"$root/models/mlp")
  }

  override protected def afterAll(): Unit =
    try super.afterAll()
    finally cluster.shutdown()

  private def names(folder: String) = hdfs.listStatus(new Path(folder)).map(_.getPath.getName).toSet

  test("model, input and output are on HDFS, and the output is then replaced") {
    val report = model.predictFiles(s"$input/part-*", s"$root/out", options)
    assert(report.files == (0 to 3).map(i => s"$root/out/part-0000$i.json"))
    checkScores(s"$root/out")
    model.predictFiles(input, s"$root/out", options.shards(1).mode("overwrite"))
    assert(names("/out") == Set("_SUCCESS", "part-00000.json"))
    checkScores(s"$root/out")
  }

  test("a job on HDFS resumes, and can be appended to") {
    model.predictFiles(input, s"$root/resumed", options.mode("resume"))
    hdfs.delete(new Path("/resumed/part-00001.json"), false)
    assert(model.predictFiles(input, s"$root/resumed", options.mode("resume")).resumedParts == 3)
    checkScores(s"$root/resumed")
    model.predictFiles(input, s"$root/resumed", options.mode("append"))
    assert(spark.read.json(s"$root/resumed").count() == 80)
  }

  test("an overwrite knows its input under another name of the server") {
    val output = s"hdfs://127.0.0.1:${cluster.getNameNodePort}/data"
    val refusal =
      intercept[TfScoreException](model.predictFiles(input, output, options.mode("overwrite")))
    assert(refusal.getMessage.contains("contains the job's input"))
  }

  test("model, input and output are on three different file systems") {
    val output = newFolder().resolve("out")
    TfScore.load(spark, s"faulty:${Mlp.path}").predictFiles(input, s"file:$output", options)
    assert(Files.exists(output.resolve("_SUCCESS")))
    checkScores(output.toString)
  }
}
