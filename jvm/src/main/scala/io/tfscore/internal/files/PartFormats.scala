package io.tfscore
package internal
package files

import java.io.IOException

import org.apache.hadoop.fs.{FileStatus, FileSystem, Path}

import bridge.{Plan, Request, Split, Usage}
import hadoop.Environment
import text.{TextFiles, TextOptions}

/** Keeps the parts of one table alike. Spark cannot read one that mixes formats or CSV columns. */
private[files] object PartFormats {
  private val Columnar = """.*\.(parquet|orc)""".r
  private val Part = """part-.*\.(avro|json|csv|tfrecord|txt)(?:\.\w+)?""".r
  private val Csv = """(?i).*\.csv(?:\.\w+)?""".r
  private val MostHeaderChars = 64L << 10

  /** `plan`, with parts that suit the table in or around the output. Refuses what cannot. */
  def fit(plan: Plan, output: OutputFolder, mode: String, env: Environment): Plan = {
    val (own, tables) = (of(s"part-0${plan.extension}").getOrElse("text"), joined(output, mode))
    for ((place, parts) <- tables; found = formats(parts)
      if found.nonEmpty && !found.contains(own)) {
      val sparksMode = if (mode == "resume") "error" else mode
      val writer = s"""write.mode("$sparksMode").orc("${output.path}")"""
      val cure =
        if (found.head == "orc") s"Write with model.predict(df).$writer"
        else s"Set output_format to ${found.head}"
      throw Usage(
        s"'$place' holds ${found.head} files, and $own parts among them would make it unreadable. " +
          s"$cure, or choose another folder.")
    }
    if (own == "csv") followCsv(plan, tables.flatMap(_._2), env) else plan
  }

  /** The root of each table that the job's parts join, with the entries of one of its folders. */
  private def joined(output: OutputFolder, mode: String): Seq[(Path, Seq[FileStatus])] = {
    val (fs, path, isAppend) = (output.fs, output.path, mode == "append")
    val tables = Vector.newBuilder[(Path, Seq[FileStatus])]
    if (isAppend) tables += path -> children(fs, path)

    // The output, or the outermost partition folder that it is part of.
    val top = Tables.upwards(path).takeWhile(key(_).nonEmpty).lastOption.getOrElse(path)
    for (root <- Option(top.getParent) if !Listing.isHidden(top.getName)) {
      val all = children(fs, root)
      val keys =
        all.filter(isVisible).map(child => key(child.getPath).filter(_ => child.isDirectory))
      // What the output holds now may be about to go.
      val other = all.find(child =>
        isVisible(child) && !(output.existed && child.getPath.getName == top.getName))
      for (name <- keys.headOption.flatten if keys.distinct.size == 1; partition <- other) {
        val parts = leaf(fs, partition.getPath)
        // Folders that each have a marker of their own may be the outputs of unrelated jobs.
        val isTable = formats(parts).nonEmpty && (hasMarker(all) || !hasMarker(parts))
        if (key(top).contains(name)) {
          if (isTable || isAppend) tables += root -> parts
        } else if (isTable) {
          throw Usage(
            s"The output '$path' would lie beside partition folders, such as " +
              s"${partition.getPath.getName}, and Spark could then not read '$root'. Name it as " +
              s"they are named, $name=VALUE, or choose a folder elsewhere.")
        }
      }
    }
    tables.result()
  }

  /** Gives `plan` the columns' order in the first CSV file among `entries` that has a line. */
  private def followCsv(plan: Plan, entries: Seq[FileStatus], env: Environment): Plan = {
    val files = entries.filter { entry =>
      entry.isFile && isVisible(entry) && Csv.pattern.matcher(entry.getPath.getName).matches
    }
    val opener = new TextFiles(env, TextOptions.of(Map.empty, "UTC"))
    def startOf(file: FileStatus) = {
      val whole = Split(file.getPath.toString, 0, file.getLen, file.getLen)
      try whole.path -> opener.open(whole)(_ => ()).fold("")(_._2.text(MostHeaderChars))
      catch {
        // The reader's own advice is for an input.
        case Usage(_) =>
          throw Usage(s"'${whole.path}' is not CSV in UTF-8, as the job's parts would be. " +
            "Choose another folder.")
      }
    }
    try {
      val starts = files.iterator.map(startOf)
      starts.find(_._2.nonEmpty).fold(plan) { case (path, start) =>
        Request.followCsv(plan, path, start).send(env.process())
      }
    } finally opener.close()
  }

  /** That of the first parts in or below `folder`. */
  def within(fs: FileSystem, folder: Path): Option[String] = formats(leaf(fs, folder)).headOption

  /** The column of the folder `partition`, and those of the first partitions below it. */
  def partitionColumns(fs: FileSystem, partition: Path): Seq[String] = {
    val inner = children(fs, partition).filter(_.isDirectory).map(_.getPath).find(key(_).nonEmpty)
    key(partition).toSeq ++ inner.toSeq.flatMap(partitionColumns(fs, _))
  }

  private def of(name: String): Option[String] = name match {
    case Columnar(format) => Some(format)
    case Part(format) => Some(if (format == "txt") "text" else format)
    case _ => None
  }

  private def formats(entries: Seq[FileStatus]): Seq[String] =
    entries.filter(entry => entry.isFile && isVisible(entry)).flatMap(f => of(f.getPath.getName))

  /** The entries of `folder`, or of its first partition if it has any. */
  private def leaf(fs: FileSystem, folder: Path): Seq[FileStatus] = {
    val all = children(fs, folder)
    all.find(child => child.isDirectory && key(child.getPath).nonEmpty)
      .fold(all)(first => leaf(fs, first.getPath))
  }

  private def key(folder: Path): Option[String] =
    Some(folder.getName).filter(_.indexOf("=") > 0).map(_.takeWhile(_ != '='))

  private def isVisible(entry: FileStatus) = !Listing.isHidden(entry.getPath.getName)

  private def hasMarker(entries: Seq[FileStatus]) =
    entries.exists(_.getPath.getName == OutputFolder.Success)

  /** A job may write to a folder whose parent it may not list. */
  private def children(fs: FileSystem, folder: Path): Seq[FileStatus] =
    try fs.listStatus(folder).toSeq
    catch { case _: IOException => Nil }
}
