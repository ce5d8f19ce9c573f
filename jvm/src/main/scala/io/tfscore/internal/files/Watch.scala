package io.tfscore
package internal
package files

/** Whoever waits for a job: it is shown the progress, and may call the job off. */
private[tfscore] trait Watch {
  def show(progress: Progress): Unit = ()

  def isCancelled: Boolean = false

  /** Called before a step that changes the output. */
  final def stopIfCancelled(): Unit =
    if (isCancelled) throw new TfScoreException("cancelled", "The job was cancelled.")
}

private[tfscore] object Watch {
  object Nobody extends Watch
}
