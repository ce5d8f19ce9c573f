package io.tfscore.benchmarks;

import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.types.StructType;

/** The peers work on Spark's internal rows, so that they pay for no boxing into {@code Row}. */
final class InternalRows {
  private InternalRows() {}

  static JavaRDD<InternalRow> of(Dataset<Row> df) {
    return df.queryExecution().toRdd().toJavaRDD();
  }

  static Dataset<Row> toFrame(SparkSession spark, JavaRDD<InternalRow> rows, StructType schema) {
    var session = (org.apache.spark.sql.classic.SparkSession) spark;
    return session.internalCreateDataFrame(rows.rdd(), schema, false);
  }
}
