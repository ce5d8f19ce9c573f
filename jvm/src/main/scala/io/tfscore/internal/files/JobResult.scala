package io.tfscore
package internal
package files

import org.apache.spark.sql.Row

import bridge.{Counters, Origin}

/**
 * What a job did, for its report.
 *
 * @param earlier the counters of the `resumedParts` that an earlier run finished
 * @param observed the metrics that `observe` asked of its input, by name
 */
private[tfscore] final case class JobResult(
    thisRun: Counters,
    earlier: Counters,
    files: Seq[String],
    seconds: Double,
    resumedParts: Int,
    model: Origin,
    observed: Map[String, Row] = Map.empty)
