package io.tfscore
package internal
package files

import bridge.{Counters, Origin}

/**
 * What a job did, for its report.
 *
 * @param earlier the counters of the `resumedParts` that an earlier run finished
 */
private[tfscore] final case class JobResult(
    thisRun: Counters,
    earlier: Counters,
    files: Seq[String],
    seconds: Double,
    resumedParts: Int,
    model: Origin)
