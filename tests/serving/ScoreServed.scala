import io.tfscore.{Options, TfScore}
import org.apache.spark.sql.SparkSession

/** A user's program: for each address, signature, input and output, scores Parquet to Parquet. */
object ScoreServed {
  def main(arguments: Array[String]): Unit = {
    val spark = SparkSession.builder().getOrCreate()
    for (Array(address, signature, input, output) <- arguments.grouped(4)) {
      val model = TfScore.load(spark, address, Options().signature(signature))
      model.predict(spark.read.parquet(input).repartition(2)).write.parquet(output)
    }
    spark.stop()
  }
}
