package io.tfscore
package internal
package files

import scala.util.Try

import com.fasterxml.jackson.databind.JsonNode
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, GlobPattern, Path}

import io.Locations

/** The files of a job, sorted, each once. */
private[tfscore] final case class Listing(files: Seq[FileStatus]) {
  def json: JsonNode =
    Json.array(files.map(file =>
      Json.obj("path" -> file.getPath.toString, "length" -> file.getLen)))
}

private[tfscore] object Listing {

  // In these the files on disk are not the table's rows: some are old, or were never committed.
  private val TableLogs = Map(
    "_delta_log" -> "a Delta table",
    ".hoodie" -> "a Hudi table",
    "_spark_metadata" -> "the output of a streaming query")

  /** Expands files, globs and folders of any depth. Each input must hold a file. */
  def apply(inputs: Seq[String], conf: Configuration): Listing = {
    if (inputs.isEmpty) throw Usage("No input was given; name a file, a folder or a glob.")
    val found = inputs.flatMap(expand(_, conf))
    val byPath = found.map(status => status.getPath.toString -> status).toMap
    Listing(byPath.toVector.sortBy(_._1).map(_._2).filterNot(_.isDirectory))
  }

  /** Spark's rule for markers, and the folder markers of Amazon EMR. */
  def isHidden(name: String): Boolean =
    name.startsWith(".") || (name.startsWith("_") && !name.contains("=")) ||
      name.endsWith("._COPYING_") || name.endsWith("_$folder$")

  /** Whether an input is `folder`, or a glob that would match it once it exists. */
  def covers(input: String, folder: Path, conf: Configuration): Boolean = {
    val pattern = Locations.qualify(input, conf)
    val (asked, names) = (ancestry(pattern), ancestry(folder))
    def fits(glob: String, name: String) = Try(new GlobPattern(glob).matches(name)).getOrElse(false)
    pattern.toUri.resolve("/") == folder.toUri.resolve("/") && asked.size == names.size &&
    asked.zip(names).forall { case (glob, name) => glob == name || fits(glob, name) }
  }

  private def expand(input: String, conf: Configuration): Seq[FileStatus] = {
    if (input.isEmpty) throw Usage("An input path is empty; name a file, a folder or a glob.")
    val path = Locations.qualify(input, conf)
    val fs = path.getFileSystem(conf)
    // A name that exists is taken as it is, even if it looks like a marker or a glob.
    val named = Locations.status(fs, path)
    val roots = named.fold(matches(fs, path))(Seq(_))
    if (!named.exists(_.isFile)) {
      for (folder <- roots.flatMap(enclosing).distinct) {
        checkFolder(folder, fs.listStatus(folder).toSeq.map(_.getPath.getName))
      }
    }
    if (roots.isEmpty) throw Usage(s"No file matches the input '$path'.${nearby(fs, path)}")
    val found = roots.flatMap(descend(fs, _))
    if (found.forall(_.isDirectory)) {
      throw Usage(
        s"No file matches the input '$path': it holds none, apart from names that start with " +
          "_ or a dot, which are skipped.")
    }
    found
  }

  private def matches(fs: FileSystem, pattern: Path): Seq[FileStatus] = {
    val all =
      try Option(fs.globStatus(pattern)).fold(Seq.empty[FileStatus])(_.toSeq)
      catch {
        case e: java.io.IOException if String.valueOf(e.getMessage).contains("file pattern") =>
          throw Usage(s"The input '$pattern' is not a valid glob. ${e.getMessage}")
      }
    // A hidden name is skipped unless the pattern spells it out, or starts as it does.
    val words = pattern.toUri.getPath.split("[/{},]").toSet
    def isSkipped(name: String, asked: String) =
      isHidden(name) && !words(name) && name.take(1) != asked.take(1).filter("._".contains(_))
    all.filterNot { status =>
      ancestry(status.getPath).zip(ancestry(pattern)).exists(pair => isSkipped(pair._1, pair._2))
    }
  }

  private def ancestry(path: Path): Seq[String] = path.toUri.getPath.split('/').toSeq.reverse

  private def descend(fs: FileSystem, status: FileStatus): Seq[FileStatus] =
    if (!status.isDirectory) Seq(status)
    else {
      val children = fs.listStatus(status.getPath).toSeq
      checkFolder(status.getPath, children.map(_.getPath.getName))
      status +: children.filterNot(child => isHidden(child.getPath.getName)).flatMap(descend(fs, _))
    }

  /** The folders whose markers speak of an entry: a file's own, and the table above a partition. */
  private def enclosing(entry: FileStatus): Seq[Path] = {
    val first = if (entry.isFile) entry.getPath.getParent else entry.getPath
    val partitions = Iterator.iterate(first)(_.getParent).takeWhile(_.getName.contains("=")).toSeq
    Seq(first).filter(_ => entry.isFile) ++ partitions.lastOption.map(_.getParent)
  }

  private def checkFolder(folder: Path, names: Seq[String]): Unit = {
    for (table <- names.flatMap(TableLogs.get).headOption) {
      throw Usage(
        s"The input '$folder' is $table, whose files are not all part of it. Read it with " +
          "spark.read, and score it with the model's write.")
    }
    if (OutputFolder.isUnfinished(names)) {
      throw Usage(s"The input '$folder' is the output of a job that has not finished; finish it.")
    }
  }

  private def nearby(fs: FileSystem, path: Path): String = {
    val parent = Option(path.getParent).flatMap(Locations.status(fs, _)).filter(_.isDirectory)
    parent.fold("") { folder =>
      val names = fs.listStatus(folder.getPath).map(_.getPath.getName).filterNot(isHidden).sorted
      if (names.isEmpty) "" else s" Its folder holds: ${Words.some(names.toSeq)}."
    }
  }
}
