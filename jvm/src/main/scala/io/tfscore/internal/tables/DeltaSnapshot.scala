package io.tfscore
package internal
package tables

import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.execution.datasources.{HadoopFsRelation, LogicalRelation}
import org.apache.spark.sql.types.StructType

/** What Delta's log holds and its public API does not show. A vendor's Delta may not tell. */
private[tables] object DeltaSnapshot {

  /** With the metadata that marks generated and identity columns. */
  def schema(rows: DataFrame): Option[StructType] =
    ask(rows, "schema").collect { case schema: StructType => schema }

  /** The last `txnVersion` of each `txnAppId`. */
  def transactions(rows: DataFrame): Option[Map[String, Long]] =
    ask(rows, "transactions").map(_.asInstanceOf[Map[String, Long]])

  private def ask(rows: DataFrame, name: String): Option[AnyRef] = {
    def call(owner: AnyRef, method: String) =
      owner.getClass.getMethods.find(m => m.getName == method && m.getParameterCount == 0)
        .map(_.invoke(owner))
    rows.queryExecution.analyzed.collectFirst { case scan: LogicalRelation => scan.relation }
      .collect { case files: HadoopFsRelation => files.location }
      .flatMap(call(_, "getSnapshot")).flatMap(call(_, name))
  }
}
