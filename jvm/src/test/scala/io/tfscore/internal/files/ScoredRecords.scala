package io.tfscore
package internal
package files

import java.nio.file.Path

import org.scalatest.Suite

import bridge.Scratch

/** Four TFRecord files of the inputs of [[Mlp]], and a check of their scores. */
trait ScoredRecords extends LocalSpark { this: Suite =>
  protected val options: Options = Options().keep("id").shards(4)

  protected def newFolder(): Path = Scratch.createIn(Scratch.temporaryDir)

  protected def writeRecords(path: String): String = {
    val rows = spark.sparkContext.parallelize(Mlp.x.zipWithIndex, 4)
    spark.createDataFrame(rows).toDF("x", "id").write.format("tfrecord").save(path)
    path
  }

  protected def checkScores(path: String): Unit = {
    val rows = spark.read.schema("id int, y array<float>").json(path).collect()
    assert(rows.map(_.getInt(0)).sorted.toSeq == Mlp.x.indices)
    rows.foreach(row => Mlp.check(row.getInt(0), row.get(1)))
  }
}
