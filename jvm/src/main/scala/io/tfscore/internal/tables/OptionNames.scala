package io.tfscore
package internal
package tables

/** Errors about tables name the command's flags. A program knows them by other names. */
private[tfscore] object OptionNames {
  private val Flag =
    ("--(mode (?=append|overwrite)|output-format (?=delta)|mode|where|keep|fetch|checkpoint|" +
      "partition-by|output-format|(?:in|out)put-(?:options|table))").r

  def inErrors[T](body: => T): T =
    try body
    catch {
      case e: TfScoreException =>
        val message =
          Flag.replaceAllIn(e.getMessage, _.group(1).replace('-', '_').replace(' ', '='))
        throw new TfScoreException(e.kind, message, e.getCause)
    }
}
