package io.tfscore
package internal
package files

import java.io.IOException
import java.nio.file.Files

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, Path}

import io.{Locations, OutputFile}

/** The folder that a job writes, as the driver sees it. */
private[files] final class OutputFolder(text: String, val conf: Configuration) {
  import OutputFolder._

  if (text.isEmpty) throw Usage("The output path is empty; name a folder.")

  val path: Path = Locations.qualify(text, conf)
  val fs: FileSystem = path.getFileSystem(conf)

  /** Whether it was there before the job. */
  val existed: Boolean = Locations.status(fs, path).exists { status =>
    if (status.isDirectory) true
    else throw Usage(s"The output '$path' exists, and is a file; name a folder.")
  }

  def child(name: String): Path = within(path, name)

  def entries(folder: Path = path): Seq[FileStatus] =
    if (fs.exists(folder)) fs.listStatus(folder).toSeq else Nil

  def names: Seq[String] = entries().map(_.getPath.getName)

  def markComplete(): Unit = OutputFile.put(child(Success), conf, Array.emptyByteArray)

  def delete(target: Path): Unit =
    if (!fs.delete(target, true) && fs.exists(target))
      throw new IOException(s"Cannot delete $target")

  def rename(from: Path, to: Path): Unit =
    if (!fs.rename(from, to)) throw new IOException(s"Cannot rename $from to $to")

  /** Fails unless each part is in `folder`, whole: the last check before `_SUCCESS`. */
  def verify(folder: Path, parts: Seq[Part]): Unit = {
    val lengths = entries(folder).map(status => status.getPath.getName -> status.getLen).toMap
    for (part <- parts.find(part => !lengths.get(part.name).contains(part.bytes))) {
      throw new TfScoreException(
        "io",
        s"${part.name} was written with ${part.bytes} bytes, but in '$folder' it " +
          s"${lengths.get(part.name).fold("is missing")(n => s"has $n")}. The output must be on " +
          "a file system that every executor shares, and no other job may write it meanwhile."
      )
    }
  }

  /** The first of `paths` that is this folder or lies in it, under any of its names. */
  def findInside(paths: Seq[Path]): Option[Path] = {
    val mine = aliases(fs, path).map(_.stripSuffix("/") + "/")
    val systems = scala.collection.mutable.Map.empty[(String, String), FileSystem]
    paths.find { other =>
      val key = (other.toUri.getScheme, other.toUri.getAuthority)
      val theirs = aliases(systems.getOrElseUpdate(key, other.getFileSystem(conf)), other)
      theirs.exists(name => mine.exists(s"$name/".startsWith))
    }
  }
}

private[files] object OutputFolder {
  val Success = "_SUCCESS"
  val Errors = "_errors"
  val Resume = "_tfscore_resume"
  val StagingPrefix = "_tfscore_staging_"

  /** Whether a folder with these entries may hold only some of a job's parts. */
  def isUnfinished(names: Seq[String]): Boolean =
    !names.contains(Success) && names.exists(n => n == Resume || n.startsWith(StagingPrefix))

  /** Unlike `new Path(folder, name)`, this takes a name with a colon. */
  def within(folder: Path, name: String): Path = new Path(folder, new Path(null, null, name))

  /** The path as it was given, and with links and other names of its server resolved. */
  private def aliases(fs: FileSystem, path: Path): Seq[String] = {
    val qualified = fs.makeQualified(path)
    val resolved = Locations.local(fs, qualified) match {
      case Some(file) =>
        Some(file).filter(Files.exists(_)).map(found => s"file:${found.toRealPath()}")
      case None if fs.getUri.getScheme == "hdfs" =>
        Some(s"hdfs://${fs.getCanonicalServiceName}${qualified.toUri.getPath}")
      case None if fs.getUri.getScheme == "viewfs" && fs.exists(qualified) =>
        Some(fs.resolvePath(qualified).toString)
      case None => None
    }
    qualified.toString +: resolved.toSeq
  }
}
