package io.tfscore
package internal

/** The error for a call that was wrong. */
private[tfscore] object Usage {
  def apply(message: String): TfScoreException = new TfScoreException("usage", message)
}
