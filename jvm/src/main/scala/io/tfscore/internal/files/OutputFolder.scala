package io.tfscore
package internal
package files

import java.io.IOException
import java.nio.file.Files

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, LocalFileSystem, Path}

import bridge.Usage
import hadoop.{Locations, OutputFile}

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

  /** Refuses an output whose readers would lose rows, or never see ours. */
  def refuseTables(mode: String, isDynamic: Boolean): Unit = {
    val tables = new Tables(fs)
    val around = tables.among(Locations.names(fs, path).flatMap(Tables.upwards))
    for (table <- around.orElse(if (existed) tables.within(path) else None)) {
      throw Usage(
        s"The output '$path' is, holds or lies in '${table.root}', which is ${table.kind}. Part " +
          "files would destroy it, or never show in it. Choose another folder, or write to it " +
          s"with model.predict(df).${table.writer}; on the command line, name it with " +
          "--output-table.")
    }
    val partitions = entries().filter(_.isDirectory).map(_.getPath.getName).sorted
    val harms = mode == "append" || (mode == "overwrite" && isDynamic)
    for (name <- partitions.find(name => harms && name.contains("=") && !Listing.isHidden(name))) {
      val harm =
        if (mode == "append") "Spark would not read part files beside them"
        else "overwriting would delete them all, and not only those that get rows"
      // In other formats, Spark's files would not have the columns or the header of those there.
      val format = PartFormats.within(fs, child(name)).filter(Set("parquet", "orc", "json", "avro"))
      val columns = PartFormats.partitionColumns(fs, child(name)).mkString("\"", "\", \"", "\"")
      val orSpark = format.fold("")(format =>
        s""", or use model.predict(df).write.mode("$mode").format("$format")""" +
          s""".partitionBy($columns).save("$path")""")
      throw Usage(
        s"The output '$path' holds partition folders, such as $name, and $harm. Name one " +
          s"partition's folder as the output$orSpark.")
    }
  }

  def child(name: String): Path = within(path, name)

  def entries(folder: Path = path): Seq[FileStatus] =
    if (fs.exists(folder)) fs.listStatus(folder).toSeq else Nil

  def names: Seq[String] = entries().map(_.getPath.getName)

  def markComplete(): Unit = OutputFile.put(child(Success), conf, Array.emptyByteArray)

  def delete(target: Path): Unit =
    if (!deleter(target).delete(target, true) && fs.exists(target))
      throw new IOException(s"Cannot delete $target")

  /** Hadoop's local file system fails to make the name of a checksum file from one with a colon. */
  private def deleter(target: Path): FileSystem = fs match {
    case local: LocalFileSystem if target.getName.contains(":") => local.getRaw
    case _ => fs
  }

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
