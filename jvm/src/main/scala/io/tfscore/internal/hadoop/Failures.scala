package io.tfscore
package internal
package hadoop

import java.io.{IOException, PrintWriter, StringWriter}

import scala.util.Try
import scala.util.control.NonFatal

import org.apache.hadoop.fs.{FSError, UnsupportedFileSystemException}

import bridge.{Lookup, Usage}

/** Turns what Spark and Hadoop throw into what a caller can act on. */
private[tfscore] object Failures {

  /** Whether another attempt, on any executor, would fail in the same way. */
  def isHopeless(failure: TfScoreException): Boolean =
    Set("usage", "row", "damaged", "limit")(failure.kind) || isImprecise(failure)

  private def isImprecise(failure: TfScoreException): Boolean =
    failure.getMessage.contains("does not survive precision=")

  /** Runs `body`; our own failures and those of storage come out as a `TfScoreException`. */
  def translated[T](body: => T): T =
    try body
    catch { case failure @ (NonFatal(_) | _: FSError) => throw translate(failure) }

  /**
   * Runs `body`. If the results of a lower precision stop being close, the rows before them are in
   * doubt too, so the failure goes on to say what the output holds.
   */
  def sayingWhatIsWritten[T](written: => String)(body: => T): T =
    try body
    catch {
      case NonFatal(failure) => translate(failure) match {
          case e: TfScoreException if isImprecise(e) =>
            throw new TfScoreException(e.kind, s"${e.getMessage} ${redact(written)}")
          case _ => throw failure
        }
    }

  private def translate(failure: Throwable): Throwable = {
    val chain = Iterator.iterate(failure)(_.getCause).takeWhile(_ != null).take(20).toSeq
    val ours = chain.collectFirst { case e: TfScoreException => e }
    val found = ours.orElse(chain.collectFirst {
      case e: UnsupportedFileSystemException =>
        Usage(s"${e.getMessage}. Check the path, or add that file system's jar to Spark.")
      case e: ClassNotFoundException if String.valueOf(e.getMessage).contains("FileSystem") =>
        Usage(s"${e.getMessage}. Add that file system's jar to Spark; for s3a it is hadoop-aws.")
      case e: IOException => new TfScoreException("io", s"Reading or writing failed: $e", failure)
    })
    found.fold(failure) { e =>
      val message = redact(e.getMessage)
      // The causes would repeat what was hidden.
      if (message == e.getMessage) e else new TfScoreException(e.kind, message)
    }
  }

  def trace(failure: Throwable): String = {
    val text = new StringWriter()
    failure.printStackTrace(new PrintWriter(text))
    redact(text.toString)
  }

  /** Hides the credentials of any URI in `text`, or the whole URI if the library cannot load. */
  def redact(text: String): String =
    if (!text.contains("://")) text
    else Try(Lookup.redact(text)).getOrElse(text.replaceAll("://\\S+", "://***"))
}
