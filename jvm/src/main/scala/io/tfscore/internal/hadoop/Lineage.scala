package io.tfscore
package internal
package hadoop

import scala.collection.mutable

import org.apache.spark.rdd.RDD

/** An RDD, and each one that Spark may compute it from. */
private[tfscore] object Lineage {
  def apply(rdd: RDD[_]): Seq[RDD[_]] = {
    val found = mutable.LinkedHashSet[RDD[_]](rdd)
    val waiting = mutable.Queue[RDD[_]](rdd)
    while (waiting.nonEmpty) {
      for (parent <- waiting.dequeue().dependencies if found.add(parent.rdd)) waiting += parent.rdd
    }
    found.toVector
  }
}
