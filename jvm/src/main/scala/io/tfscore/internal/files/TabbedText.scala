package io.tfscore
package internal
package files

import org.apache.spark.sql.types.{NullType, StructField, StructType}

import bridge.{FileEntry, Split, Usage}
import text.{TextFiles, TextOptions}

/** Excel saves a table with tabs as `.txt`, which is also the name of lines of text. */
private[files] object TabbedText {
  private val LineColumns = Seq("value", "_record", "_offset")

  /** Fails if the first line has tabs, and the job names one of its cells or cannot take lines. */
  def refuse(files: Requests, options: TextOptions, wanted: => ParsedInput.Wanted): Unit = for {
    file <- files.listing.entries.find(_.length > 0)
    // Only the tabs and the names matter here, and Excel does not write UTF-8.
    line <- firstLine(files, file, options)
      .orElse(firstLine(files, file, options.orElse("encoding", "ISO-8859-1")))
    if line.contains('\t')
  } {
    val cells = line.split('\t').toSeq.map(_.trim.stripPrefix("\"").stripSuffix("\"")).distinct
    val names = cells.filterNot(cell => cell.isEmpty || LineColumns.exists(cell.equalsIgnoreCase))
    def fed(columns: Seq[String]) = wanted.fed(StructType(columns.map(StructField(_, NullType))))
    def takesLines = wanted.fed(StructType.fromDDL("value string, _record binary, _offset long"))
      .orElse(wanted.declared.flatMap(wanted.fed)).nonEmpty
    // Beside the columns of lines, a cell is fed only if the job knows its name.
    def isFed = fed(names ++ LineColumns).exists(_.exists(_ < names.size))
    if (names.exists(wanted.names) || isFed || !takesLines) {
      throw Usage(
        s"${file.path} has tabs in its first line, as a table does, but a .txt file is read as " +
          "lines of text. Set input_format (--input-format) to csv for a table, or to text for " +
          "lines.")
    }
  }

  /** `None` too if it cannot be read, which the reader of lines will explain. */
  private def firstLine(files: Requests, file: FileEntry, options: TextOptions): Option[String] = {
    val opener = new TextFiles(files.env, options)
    try opener.open(Split(file.path, 0, file.length, file.length))(_.find(_.text.nonEmpty))
        .flatMap(_._1).map(_.text)
    catch { case _: TfScoreException => None }
    finally opener.close()
  }
}
