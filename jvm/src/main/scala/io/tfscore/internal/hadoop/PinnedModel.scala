package io.tfscore
package internal
package hadoop

import bridge.ModelRef

/** A model, and where each process finds what was shipped of it. */
private[tfscore] final case class PinnedModel(
    ref: ModelRef,
    shippedModel: Option[Shipped],
    shippedTokenizer: Option[Shipped],
    opLibraries: Seq[Shipped],
    compiled: Option[Shipped] = None)
