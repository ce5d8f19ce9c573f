package io.tfscore
package internal
package files

import java.util.regex.Pattern

import org.apache.hadoop.fs.FileStatus
import org.slf4j.LoggerFactory

import bridge.{Usage, Words}
import text.TextFiles

/** The files that people and their programs leave among data, by their names. */
private[tfscore] object Strays {
  private val log = LoggerFactory.getLogger("io.tfscore")

  private val Backup = """(?is).+(~|\.bak|\.orig)|#.+#""".r.pattern
  private val OfWindows = """(?is)thumbs\.db|desktop\.ini|~\$.+""".r.pattern
  private val Note = """((?i:readme)|LICEN[CS]E)(?i:(\..+)?\.(md|rst|txt))?""".r.pattern
  private val Markup = """(?is).+\.(md|rst)""".r.pattern
  private val Workbook = """(?is).+\.(xls[xmb]?|ods)""".r.pattern

  def isStray(name: String): Boolean = Seq(Backup, OfWindows, Note).exists(is(_)(name))

  /**
   * The files of `all` that hold rows.
   *
   * @param glob the option `pathGlobFilter`; a name that it spells out is never a stray
   */
  def leaveOut(all: Listing, glob: Option[String]): Listing = {
    val listing = glob.fold(all)(all.named)
    val spelled = glob.toSeq.flatMap(_.split("[{},]").toSeq).toSet
    // Among documents, a README is one more.
    val (documents, others) = listing.files.map(name).filterNot(isStray).partition(is(Markup))
    val (strays, data) = listing.files.partition { file =>
      val isDocument = documents.size > others.size && is(Note)(name(file))
      isStray(name(file)) && !isDocument && !spelled(name(file))
    }
    val isAskedFor = data.isEmpty && (listing.roots.isEmpty || glob.nonEmpty)
    if (strays.isEmpty || isAskedFor) listing
    else {
      val skipped = "Backups, READMEs, licences and Windows' own files are not read: " +
        s"${Words.some(strays.map(_.getPath.toString))}. If one holds rows, name it in the input " +
        s"option pathGlobFilter, as in {${glob.getOrElse("*")},${name(strays.head)}}."
      if (data.isEmpty) throw Usage(s"The input holds no data. $skipped")
      log.warn(skipped)
      listing.copy(files = data)
    }
  }

  /** A workbook holds rows, so it is not left out without being asked. */
  def refuseWorkbooks(listing: Listing): Unit =
    for (file <- listing.files.find(file => is(Workbook)(name(file)))) {
      throw Usage(
        s"${file.getPath} is a spreadsheet's workbook, which cannot be read. " +
          s"${TextFiles.WorkbookCure} To leave it out, set the input option pathGlobFilter.")
    }

  private def is(kind: Pattern)(name: String): Boolean = kind.matcher(name).matches

  private def name(file: FileStatus): String = file.getPath.getName
}
