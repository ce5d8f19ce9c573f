// Spark 3.5 shows `DeterministicLevel` only to its own packages.
package org.apache.spark.tfscoreinternal

import org.apache.spark.{Partition, TaskContext}
import org.apache.spark.rdd.{DeterministicLevel, RDD}
import org.apache.spark.sql.catalyst.InternalRow

/** Makes Spark rerun all of a shuffle above these rows, and not only its lost part. */
final class Unrepeatable(rows: RDD[InternalRow]) extends RDD[InternalRow](rows) {
  override protected def getPartitions: Array[Partition] = firstParent[InternalRow].partitions

  override def compute(split: Partition, context: TaskContext): Iterator[InternalRow] =
    firstParent[InternalRow].iterator(split, context)

  override protected def getOutputDeterministicLevel: DeterministicLevel.Value =
    DeterministicLevel.INDETERMINATE
}
