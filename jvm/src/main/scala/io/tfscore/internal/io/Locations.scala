package io.tfscore
package internal
package io

import java.io.{FileNotFoundException, IOException}
import java.nio.file.{Path => LocalPath, Paths}

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, LocalFileSystem, Path, RawLocalFileSystem}

/** Users' paths as Hadoop's. */
private[tfscore] object Locations {
  private val WithPassword = """^([\w+.-]+)://[^/:@\[]*:(?!\d{2,5}/)[^@]*@""".r.unanchored

  /** Refuses a password, since Spark and Hadoop log every path that they are given. */
  def parse(text: String): Path = text match {
    case WithPassword(scheme) =>
      throw Usage(
        s"A path of the form $scheme://USER:PASSWORD@HOST would put its password in Spark's " +
          "logs. Leave both out of the path, and give them as spark.hadoop.* settings.")
    case _ => new Path(text)
  }

  /** The path with its scheme and authority, and absolute. */
  def qualify(text: String, conf: Configuration): Path = {
    try {
      val path = parse(text)
      path.getFileSystem(conf).makeQualified(path)
    } catch {
      case e: IllegalArgumentException if !e.getCause.isInstanceOf[IOException] =>
        throw Usage(s"'$text' is not a path that Hadoop can use: ${e.getMessage}")
    }
  }

  /** What is at `path`, if anything is. */
  def status(fs: FileSystem, path: Path): Option[FileStatus] =
    try Some(fs.getFileStatus(path))
    catch { case _: FileNotFoundException => None }

  /** The file on this machine, where Hadoop would add only copies and `.crc` files to it. */
  def local(fs: FileSystem, path: Path): Option[LocalPath] = fs match {
    case _: LocalFileSystem | _: RawLocalFileSystem if fs.getUri.getScheme == "file" =>
      Some(Paths.get(fs.makeQualified(path).toUri.getPath))
    case _ => None
  }
}
