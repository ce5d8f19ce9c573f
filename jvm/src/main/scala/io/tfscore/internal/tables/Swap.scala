package io.tfscore
package internal
package tables

import java.io.IOException

import scala.util.Try

import org.apache.hadoop.fs.{FileSystem, Path}

/**
 * Moves staged files into a table, and those that they replace out of it, in as few visible steps
 * as it can. If a step fails, it takes the others back.
 *
 * @param staging a hidden folder in the table's own
 */
private[tables] final class Swap(fs: FileSystem, staging: Path) {
  private val root = staging.getParent
  private val kept = new Path(staging, Swap.Kept)

  /**
   * @param files the staged files of each folder
   * @param emptied the folders whose contents go
   * @param replaces whether the contents of the folders that get files go too
   */
  def publish(files: Seq[(Path, Seq[Path])], emptied: Seq[Path], replaces: Boolean): Unit = {
    val going = (emptied ++ files.map(_._1).filter(_ => replaces)).distinct.flatMap {
      case `root` if fs.exists(root) =>
        fs.listStatus(root).map(_.getPath).filter(_.getName != staging.getName).toSeq
      case folder => Seq(folder).filter(fs.exists)
    }.toSet
    def goes(path: Path): Boolean = path != null && (going(path) || goes(path.getParent))
    val out = going.toSeq.filterNot(path => goes(path.getParent)).zipWithIndex.map {
      case (path, index) => path -> new Path(kept, s"$index-${path.getName}")
    }
    val in = files.zipWithIndex.flatMap {
      case ((folder, staged), index) if goes(folder) || !fs.exists(folder) =>
        val whole = new Path(staging, s"new-$index")
        fs.mkdirs(whole)
        for (file <- staged) move(file, new Path(whole, file.getName))
        Seq(whole -> folder)
      case ((folder, staged), _) => staged.map(file => file -> new Path(folder, file.getName))
    }
    if (out.nonEmpty) fs.mkdirs(kept)
    moveAllOrNone(out ++ in)
  }

  private def moveAllOrNone(moves: Seq[(Path, Path)]): Unit = {
    var undo = List.empty[() => Unit]
    def create(folder: Path): Unit = if (!fs.exists(folder)) {
      create(folder.getParent)
      fs.mkdirs(folder)
      undo ::= (() => Try(fs.delete(folder, false)): Unit)
    }
    try for ((from, to) <- moves) {
        create(to.getParent)
        move(from, to)
        undo ::= (() => move(to, from))
      }
    catch {
      case failure: Throwable =>
        // Hadoop refuses the calls of an interrupted thread.
        val wasInterrupted = Thread.interrupted()
        try undo.foreach(_())
        catch {
          case e: IOException =>
            throw new TfScoreException(
              "io",
              s"Committing to '$root' failed halfway ($failure), and so did undoing that ($e). " +
                s"Any files that were taken out of the table are in '$kept'.")
        } finally if (wasInterrupted) Thread.currentThread.interrupt()
        fs.delete(kept, true)
        throw failure
    }
  }

  /** Hadoop would move `from` into a folder that another job has just made. */
  private def move(from: Path, to: Path): Unit =
    if (fs.exists(to) || !fs.rename(from, to)) throw new IOException(s"Cannot rename $from to $to")
}

private[tables] object Swap {

  /** The folder of the replaced files, in the staging folder. */
  val Kept = "replaced"
}
