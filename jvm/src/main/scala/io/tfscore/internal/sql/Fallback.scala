package io.tfscore
package internal
package sql

import org.apache.spark.sql.{DataFrame, Encoders, Row}
import org.apache.spark.sql.catalyst.{CatalystTypeConverters, InternalRow}
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.types.StructType

/** `predict` through the public `Dataset.mapPartitions`, for a Spark whose plans differ. */
private[tfscore] object Fallback {
  def predict(df: DataFrame, scorer: Scorer): DataFrame = {
    val fields = df.schema.fields ++ scorer.plan.outputs
    // Encoders find columns by name, and names may repeat.
    val numbered = StructType(fields.zipWithIndex.map { case (f, at) => f.copy(name = s"c$at") })
    val input = StructType(numbered.take(df.schema.size))
    val scored = df
      .toDF(input.fieldNames.toIndexedSeq: _*)
      .mapPartitions(score(scorer, input, numbered, _))(Encoders.row(numbered))
    // The metadata holds a stream's watermark.
    val columns = fields.indices.map(at => col(s"c$at").as(fields(at).name, fields(at).metadata))
    scored.select((if (scorer.plan.skipsBadRows) columns.init else columns): _*)
  }

  private def score(scorer: Scorer, input: StructType, output: StructType, rows: Iterator[Row]) = {
    val toInternal = CatalystTypeConverters.createToCatalystConverter(input)
    val toRow = CatalystTypeConverters.createToScalaConverter(output)
    val internal = rows.map(toInternal(_).asInstanceOf[InternalRow])
    ScoredRows(
      scorer,
      new IncomingRows(internal, input, scorer.plan.inputs, input.indices),
      _ => ())
      .map(toRow(_).asInstanceOf[Row])
  }
}
