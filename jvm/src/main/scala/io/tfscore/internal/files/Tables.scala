package io.tfscore
package internal
package files

import java.io.IOException

import scala.collection.mutable

import org.apache.hadoop.fs.{FileStatus, FileSystem, Path}

import hadoop.Locations

/**
 * A folder whose rows are those that its log lists, and not those of the files in it.
 *
 * @param writer how a DataFrame is added to it
 */
private[files] final case class Table(root: Path, kind: String, reader: String, writer: String)

/** Finds tables on one file system, and remembers which folders are none. */
private[files] final class Tables(fs: FileSystem) {
  private val probed = mutable.Map.empty[Path, Option[Table]]

  /** The table whose root is `folder`, which has these children. */
  def at(folder: Path, children: Seq[FileStatus]): Option[Table] = {
    val folders = children.filter(_.isDirectory).map(_.getPath.getName)
    find(folder, folders.contains)
  }

  /** The nearest of `folders` that is a table's root. One that may not be read is none. */
  def among(folders: Seq[Path]): Option[Table] = folders.iterator.flatMap { folder =>
    def has(name: String) = Locations.status(fs, new Path(folder, name)).exists(_.isDirectory)
    probed.getOrElseUpdate(
      folder,
      try find(folder, has)
      catch { case _: IOException | _: IllegalArgumentException | _: SecurityException => None })
  }.find(_ => true)

  /** A table at `folder` or at any depth below it. */
  def within(folder: Path): Option[Table] = {
    val children = fs.listStatus(folder).toSeq
    at(folder, children).orElse {
      children.iterator.filter(_.isDirectory).flatMap(child => within(child.getPath)).find(_ =>
        true)
    }
  }

  private def find(root: Path, has: String => Boolean): Option[Table] = {
    def byPath(kind: String, format: String) = Table(
      root,
      kind,
      s"""spark.read.format("$format").load("$root")""",
      s"""write.format("$format").mode("append").save("$root")""")
    def isIceberg = has("metadata") &&
      fs.listStatus(new Path(root, "metadata")).exists(_.getPath.getName.contains(".metadata.json"))
    if (has("_delta_log")) Some(byPath("a Delta table", "delta"))
    else if (has(".hoodie")) Some(byPath("a Hudi table", "hudi"))
    else if (has("_spark_metadata")) {
      val format = PartFormats.within(fs, root).getOrElse("ITS_FORMAT")
      // Under a new checkpoint, Spark drops the batches whose numbers the folder already has.
      val checkpoint = """option("checkpointLocation", ITS_CHECKPOINT)"""
      val writer = s"""writeStream.format("$format").$checkpoint.start("$root")"""
      Some(byPath("the output of a streaming query", format).copy(writer = writer))
    } else if (isIceberg) {
      Some(Table(root, "an Iceberg table", "spark.table(name)", "writeTo(name).append()"))
    } else None
  }
}

private[files] object Tables {

  /** `path`, then each folder above it. */
  def upwards(path: Path): Seq[Path] =
    Iterator.iterate(path)(_.getParent).takeWhile(_ != null).toVector
}
