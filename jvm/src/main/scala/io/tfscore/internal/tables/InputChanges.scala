package io.tfscore
package internal
package tables

import org.apache.spark.sql.DataFrame

/** Refuses a stream whose input has changed so that it would pass over rows, or score some twice. */
private[tables] trait InputChanges {
  def checkAtStart(): Unit = checkSkipped()

  /** The commits that an input option makes the stream skip must have added no rows. */
  def checkSkipped(): Unit = ()
}

private[tables] object InputChanges {
  val StartAgain = "drop the output table, and score from the start with a new checkpoint."

  /**
   * @param keysOf the selected rows of the input, as far as the output shows them
   * @param isConfirmed whether the user has said that files which look like scored ones are new
   */
  def of(
      stream: Incremental,
      keysOf: DataFrame => DataFrame,
      hasCondition: Boolean,
      isConfirmed: Boolean): InputChanges = stream.input.kind match {
    case _: Kind.Files => new FileChanges(stream, isConfirmed)
    case Kind.Delta => new DeltaChanges(stream, Some(keysOf).filter(_ => hasCondition))
    case Kind.Iceberg => new IcebergChanges(stream, keysOf)
    case _ => new InputChanges {}
  }
}
