package io.tfscore.internal.files

import org.apache.spark.sql.Row
import org.apache.spark.sql.classic.SparkSession
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.command.DataWritingCommand

/** Spark 3.5 and Spark 4 hand a command sessions of different classes. */
private[files] abstract class WritingCommand extends DataWritingCommand {
  protected def write(child: SparkPlan): Seq[Row]

  override def run(spark: SparkSession, child: SparkPlan): Seq[Row] = write(child)
}
