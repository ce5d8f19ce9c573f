package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.{
  ColumnarRule,
  ColumnarToRowExec,
  FileSourceScanExec,
  SparkPlan
}
import org.apache.spark.sql.execution.datasources.WriteFilesExec
import org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat
import org.apache.spark.sql.types.ArrayType

import arrow.RowCursor
import datasource.{BatchRowsExec, NativeParquet, Scans, TfRecordFormat}
import hadoop.Environment

/** Lets a [[TfPredictExec]] or a TFRecord write over a columnar scan take its columns in bulk. */
private[tfscore] object ReadBatches extends ColumnarRule {
  override val postColumnarTransitions: Rule[SparkPlan] = new Rule[SparkPlan] {
    override def apply(plan: SparkPlan): SparkPlan = plan.transformUp {
      case node @ TfPredictExec(_, _, _, _, rows: ColumnarToRowExec, _) if gains(node) =>
        node.copy(child = natively(rows.child, node.scorer.env), readsBatches = true)
      case write: WriteFilesExec => inBulk(write)
    }
  }

  /** Every write to files comes here, so none may fail for a Spark that does not fit. */
  private def inBulk(write: WriteFilesExec): SparkPlan =
    try {
      lazy val env = Environment(write.session)
      write.child match {
        case _ if !takesBatches(write) => write
        case rows: ColumnarToRowExec =>
          write.withNewChildren(Seq(BatchRowsExec(natively(rows.child, env))))
        // Spark scans a table of over a hundred columns as rows.
        case scan => write.withNewChildren(Seq(natively(scan, env)))
      }
    } catch { case _: LinkageError => write }

  /** Spark's Parquet reader takes longer than a small model does, or than writing records. */
  private def natively(plan: SparkPlan, env: Environment): SparkPlan =
    try plan match {
        case scan: FileSourceScanExec
            if env.flag(NativeParquet.Setting, default = true) && isPlainParquet(scan) =>
          Scans.withFormat(plan, scan.relation, NativeParquet(scan.relation.fileFormat))
        case _ => plan
      }
    catch { case _: LinkageError => plan }

  private def isPlainParquet(scan: FileSourceScanExec): Boolean =
    scan.relation.fileFormat.getClass == classOf[ParquetFileFormat] && scan.dataFilters.isEmpty &&
      scan.requiredSchema.forall(NativeParquet.reads) && !scan.conf.caseSensitiveAnalysis &&
      scan.relation.fileFormat.supportBatch(scan.relation.sparkSession, scan.schema)

  private def takesBatches(write: WriteFilesExec): Boolean =
    write.fileFormat.isInstanceOf[TfRecordFormat] && write.partitionColumns.isEmpty &&
      write.bucketSpec.isEmpty && isPlain(write.child)

  private def isPlain(plan: SparkPlan): Boolean =
    plan.output.forall(column => RowCursor.isPlain(column.dataType))

  private def gains(node: TfPredictExec): Boolean =
    isPlain(node.child) &&
      node.inputs.map(_.dataType).exists {
        case ArrayType(element, _) => RowCursor.isNumber(element)
        case _ => false
      }
}
