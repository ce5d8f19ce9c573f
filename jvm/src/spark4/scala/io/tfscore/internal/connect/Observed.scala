package io.tfscore
package internal
package connect

import org.apache.spark.sql.{DataFrame, Row}
import org.apache.spark.sql.catalyst.expressions.{Alias, Literal}
import org.apache.spark.sql.catalyst.plans.logical.CollectMetrics

import datasource.Frames

/** A client gets only the metrics of the query that it ran, so a reply observes those of its job. */
private[connect] object Observed {
  def carry(reply: DataFrame, observed: Map[String, Row]): DataFrame =
    observed.foldLeft(reply) { case (frame, (name, row)) =>
      val values = row.schema.zip(row.toSeq).map { case (field, value) =>
        Alias(Literal.create(value, field.dataType), field.name)()
      }
      Frames.of(
        frame.sparkSession,
        CollectMetrics(name, values, frame.queryExecution.analyzed, 0))
    }
}
