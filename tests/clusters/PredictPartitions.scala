import io.tfscore.{Options, TfScore}
import org.apache.spark.sql.SparkSession

/** A user's program: scores partitions of 0, 1, 8 and 9 rows, several times over, and prints them. */
object PredictPartitions {
  def main(arguments: Array[String]): Unit = {
    val spark = SparkSession.builder().getOrCreate()
    val starts = Seq.fill(3)(Seq(0, 1, 8, 9)).flatten.scanLeft(0L)(_ + _)
    val ranges = spark.sparkContext.parallelize(starts.zip(starts.tail), starts.size - 1)
    val df = spark.createDataFrame(ranges.flatMap(r => r._1 until r._2).map(Tuple1(_))).toDF("x")
    val scored = TfScore.load(spark, arguments(0)).predict(df, Options().batchSize(8))
    scored.collect().foreach(row => println(row.mkString(" ")))
    spark.stop()
  }
}
