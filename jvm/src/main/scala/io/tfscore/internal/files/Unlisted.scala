package io.tfscore
package internal
package files

import java.nio.file.Files

import org.apache.hadoop.fs.{FileStatus, FileSystem, Path}

import bridge.Usage
import hadoop.Locations

/** The local files that Hadoop leaves out of a listing, because Java cannot open them by name. */
private[files] object Unlisted {

  /** Fails if `folder` has such a file with a name that is wanted. */
  def refuse(
      fs: FileSystem,
      folder: Path,
      listed: Seq[FileStatus])(isWanted: String => Boolean): Unit =
    for (local <- Locations.local(fs, folder) if Files.isDirectory(local)) {
      val names = listed.map(_.getPath.getName).toSet
      // Unlike a name, each of these paths keeps its bytes.
      val entries = Files.newDirectoryStream(local)
      try entries.forEach { entry =>
          val name = entry.getFileName.toString
          if (!names(name) && isWanted(name) && !entry.toFile.exists) {
            if (Files.exists(entry)) throw Usage(s"The name of ${entry.toUri} $undecodable")
            if (Files.isSymbolicLink(entry)) {
              throw Usage(
                s"The input $entry is a link to ${Files.readSymbolicLink(entry)}, which cannot be " +
                  "found. Mend or delete it, or leave it out with a glob.")
            }
          }
        }
      finally entries.close()
    }

  private def undecodable: String = sys.props.getOrElse("sun.jnu.encoding", "UTF-8") match {
    case "UTF-8" => "is not UTF-8, so Java cannot open it. Rename it."
    case other =>
      s"is not $other, the encoding of the locale, so Java cannot open it. Start the driver and " +
        "the executors with LC_ALL=C.UTF-8, or rename it."
  }
}
