package io.tfscore
package internal
package tables

import java.net.URI

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.functions.{col, expr}

import InputChanges.StartAgain
import bridge.Usage

/** For an input of plain files. */
private[tables] final class FileChanges(stream: Incremental, isConfirmed: Boolean)
    extends InputChanges {
  import stream.{checkpoint, input}

  private val spark = input.rows.sparkSession

  override def checkAtStart(): Unit = {
    if (input.folder.isEmpty && input.partitioning.nonEmpty) checkPartitions()
    if (checkpoint.isUsed) checkScoredFiles()
  }

  /** A stream lists the table's folder, and does not ask the catalog. */
  private def checkPartitions(): Unit = {
    val files = input.rows.inputFiles.iterator.map(uri => new Path(new URI(uri)))
    for (file <-
        files.find(file => !input.locations.exists(root => s"$file".startsWith(s"$root/")))) {
      throw Usage(
        s"The partition ${file.getParent} lies outside the folder of '${input.name}', where a " +
          "stream would never see it. Drop --checkpoint, and use --where with --mode overwrite.")
    }
  }

  /** Spark knows a file only by its path, but its log also has the time when it was written. */
  private def checkScoredFiles(): Unit = {
    val before = checkpoint.filesRead
    val now =
      spark.read.format("binaryFile").options(stream.options).option("recursiveFileLookup", true)
        .option("__globPaths__", false).load(input.locations.map(_.toString): _*)
        .select(col("path"), expr("unix_millis(modificationTime)")).collect()
        .map(row => new Path(row.getString(0)) -> row.getLong(1)).toMap
    for ((file, _) <- now.find { case (file, time) => before.get(file).exists(_ != time) }) {
      throw Usage(
        s"$file has been written again since it was scored, and a stream never reads a name " +
          "twice. If all of its rows are new, give it a new name and confirm with --mode append. " +
          s"Otherwise, $StartAgain")
    }
    val (gone, added) = (before -- now.keys, now -- before.keys)
    // An object store gives a file that is moved a new time.
    def mark(file: Path, time: Long) =
      file.getName -> (if (FileChanges.Unique.findFirstIn(file.getName).isEmpty) time else 0L)
    val origins = gone.map { case (file, time) => mark(file, time) -> file }
    for ((file, time) <- added; origin <- origins.get(mark(file, time))) {
      throw Usage(
        s"$origin was scored, and has been moved to $file, so its rows would be scored twice. " +
          s"Move it back, or $StartAgain")
    }
    val (folders, times) = (gone.keySet.map(_.getParent), gone.values.toSet)
    for ((file, time) <- added if !isConfirmed && (folders(file.getParent) || times(time))) {
      throw Usage(
        s"In ${file.getParent}, new files have replaced some that were scored, so their rows may " +
          s"be scored twice. If the rows are new, confirm with --mode append. Otherwise, $StartAgain")
    }
  }
}

private object FileChanges {
  private val Unique = """\p{XDigit}{8}(-\p{XDigit}{4}){3}-\p{XDigit}{12}""".r
}
