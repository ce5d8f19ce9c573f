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
import org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat
import org.apache.spark.sql.types.ArrayType

import arrow.RowCursor
import datasource.NativeParquet

/** Lets a [[TfPredictExec]] over a columnar scan take its arrays of numbers in bulk. */
private[tfscore] object ReadBatches extends ColumnarRule {
  private val Setting = "spark.tfscore.nativeParquet"

  override val postColumnarTransitions: Rule[SparkPlan] = new Rule[SparkPlan] {
    override def apply(plan: SparkPlan): SparkPlan = plan.transformUp {
      case node @ TfPredictExec(_, _, _, _, rows: ColumnarToRowExec, _) if gains(node) =>
        node.copy(child = natively(rows.child, node.scorer.env), readsBatches = true)
    }
  }

  /** Spark's Parquet reader takes longer over arrays than a small model does. */
  private def natively(plan: SparkPlan, env: Environment): SparkPlan =
    try plan match {
        case scan: FileSourceScanExec
            if env.flag(Setting, default = true) && isPlainParquet(scan) =>
          val files = scan.relation
          val ours = files.copy(fileFormat = NativeParquet(files.fileFormat))(files.sparkSession)
          // Its constructor differs between versions.
          val arguments = scan.productIterator.map(_.asInstanceOf[AnyRef])
          scan.makeCopy(arguments.map(each => if (each eq files) ours else each).toArray)
        case _ => plan
      }
    catch { case _: LinkageError => plan }

  private def isPlainParquet(scan: FileSourceScanExec): Boolean =
    scan.relation.fileFormat.getClass == classOf[ParquetFileFormat] && scan.dataFilters.isEmpty &&
      scan.requiredSchema.forall(NativeParquet.reads) && !scan.conf.caseSensitiveAnalysis

  private def gains(node: TfPredictExec): Boolean =
    node.child.output.forall(column => RowCursor.isPlain(column.dataType)) &&
      node.inputs.map(_.dataType).exists {
        case ArrayType(element, _) => RowCursor.isNumber(element)
        case _ => false
      }
}
