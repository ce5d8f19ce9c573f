package org.apache.spark.sql.tfscoreinternal

import org.apache.spark.sql.{DataFrame, SparkSession}

object Sessions {

  /** A copy of the session of `rows`, whose settings can change without touching other threads. */
  def copyOf(rows: DataFrame): SparkSession = rows.queryExecution.sparkSession.cloneSession()
}
