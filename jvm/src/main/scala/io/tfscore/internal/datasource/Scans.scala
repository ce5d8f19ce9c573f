package io.tfscore
package internal
package datasource

import org.apache.spark.sql.catalyst.trees.TreeNode
import org.apache.spark.sql.execution.datasources.{FileFormat, HadoopFsRelation}

private[tfscore] object Scans {

  /** A logical or a physical scan of `files`, reading them with another format. */
  def withFormat[T <: TreeNode[T]](scan: T, files: HadoopFsRelation, format: FileFormat): T = {
    val changed = files.copy(fileFormat = format)(files.sparkSession)
    // Its constructor differs between versions.
    val arguments = scan.productIterator.map(_.asInstanceOf[AnyRef])
    scan.makeCopy(arguments.map(each => if (each eq files) changed else each).toArray)
  }
}
