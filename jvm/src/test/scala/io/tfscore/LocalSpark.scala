package io.tfscore

import org.apache.spark.sql.SparkSession
import org.scalatest.{BeforeAndAfterAll, Suite}

/** A local Spark that lasts for one suite. */
trait LocalSpark extends BeforeAndAfterAll { this: Suite =>
  protected def settings: Map[String, String] = Map.empty

  protected lazy val spark: SparkSession = SparkSession
    .builder()
    .master("local[2]")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.sql.shuffle.partitions", "2")
    .config("spark.ui.enabled", "false")
    .config(settings)
    .getOrCreate()

  override protected def afterAll(): Unit = spark.stop()
}
