package io.tfscore
package internal
package hadoop

import java.io.{FileInputStream, FileNotFoundException, InputStream, IOException}
import java.nio.file.{Files, Path => LocalPath, Paths}

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, LocalFileSystem, Path, RawLocalFileSystem}

import bridge.{Lookup, Usage}

/** Users' paths as Hadoop's. */
private[tfscore] object Locations {
  private val RelativeWithColon = "[^/:]*:(?!/).*".r.pattern

  /** Refuses a password, since Spark and Hadoop log every path that they are given. */
  def parse(text: String): Path =
    if (text.contains('@') && Lookup.hasPassword(text)) {
      throw Usage(
        s"A path of the form ${text.takeWhile(_ != ':')}://USER:PASSWORD@HOST would put its " +
          "password in Spark's logs. Leave both out of the path, and give them as " +
          "spark.hadoop.* settings.")
    } else if (RelativeWithColon.matcher(text).matches()) {
      // Hadoop would take what precedes the colon for a scheme.
      new Path(null, null, text)
    } else new Path(text)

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

  /** Fails if a file's length, or its modification time where one is known, is another now. */
  def refuseChanged(now: FileStatus, length: Long, modified: Long): Unit =
    if (now.getLen != length || (modified > 0 && now.getModificationTime != modified)) {
      throw Usage(
        s"${now.getPath} was replaced or changed while the job ran: it had $length bytes when it " +
          s"was listed, and has ${now.getLen}. Run the job again once its input is complete.")
    }

  /** Unlike Hadoop's local file system, this opens a name with a colon. */
  def open(path: Path, conf: Configuration): InputStream = {
    val fs = path.getFileSystem(conf)
    local(fs, path).fold[InputStream](fs.open(path))(file => new FileInputStream(file.toFile))
  }

  /** A qualified path, which need not exist, and where local links make it lead. */
  def names(fs: FileSystem, path: Path): Seq[Path] = {
    val resolved = for {
      file <- local(fs, path)
      known <- Iterator.iterate(file)(_.getParent).takeWhile(_ != null).find(Files.exists(_))
    } yield new Path("file", null, known.toRealPath().resolve(known.relativize(file)).toString)
    (path +: resolved.toSeq).distinct
  }

  /** The file on this machine, where Hadoop would add only copies and `.crc` files to it. */
  def local(fs: FileSystem, path: Path): Option[LocalPath] = fs match {
    case _: LocalFileSystem | _: RawLocalFileSystem if fs.getUri.getScheme == "file" =>
      Some(Paths.get(fs.makeQualified(path).toUri.getPath))
    case _ => None
  }
}
