package io.tfscore
package internal
package files

import java.nio.charset.StandardCharsets.UTF_8
import java.util.UUID

import scala.util.Try

import org.apache.hadoop.fs.Path

import bridge.{Json, Usage}
import hadoop.{OutputFile, SmallFiles}

/**
 * The condition that selected a job's rows. Part files need not hold its columns, so a record in
 * their folder says which of them it selected, and only those may be overwritten.
 *
 * @param isFixed whether it selects the same rows whenever it is asked
 */
private[tfscore] final case class Selection(where: String, isFixed: Boolean) {
  import Selection._

  // The condition may quote values that the job does not keep.
  private val digest = UUID.nameUUIDFromBytes(where.trim.getBytes(UTF_8)).toString

  /** The entries of `folder` that an earlier job with this condition wrote. */
  private[files] def earlierParts(folder: OutputFolder): Seq[String] =
    Some(folder.child(Record)).filter(folder.fs.exists).map(SmallFiles.text(_, folder.conf))
      .flatMap(text => Try(Json.parse(text)).toOption)
      .filter(json => json.path("version").asInt == Version && json.path("where").asText == digest)
      .toSeq.flatMap(json => Json.strings(json.path("parts")))

  private[files] def refuseOtherRows(folder: OutputFolder): Unit = {
    val others = folder.names.filterNot(Listing.isHidden).diff(earlierParts(folder))
    for (name <- others.sorted.headOption) {
      val why =
        if (isFixed) s"$name was not written under this same --where"
        else "that condition may have selected other rows when they were written"
      throw Usage(
        s"The output '${folder.path}' may hold rows that --where does not select: $why. " +
          "Overwriting would delete them. Give each condition a folder of its own, or write a " +
          "table with --output-table. To replace all of this folder, delete it first.")
    }
  }

  private[files] def record(folder: OutputFolder, earlier: Seq[String], files: Seq[String]): Unit =
    if (isFixed) {
      val parts = earlier ++ files.map(new Path(_).getName)
      val json = Json.obj("version" -> Version, "where" -> digest, "parts" -> parts)
      OutputFile.put(folder.child(Record), folder.conf, json.toString.getBytes(UTF_8))
    }
}

private[tfscore] object Selection {
  private val Record = "_tfscore_where"
  private val Version = 1
}
