package io.tfscore
package internal
package tables

import org.apache.hadoop.fs.{FileStatus, Path}
import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.execution.datasources._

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
    val folders = indexes(input.rows).collect { case index: CatalogFileIndex => index.table }
      .flatMap(table => spark.sessionState.catalog.listPartitions(table.identifier))
      .map(partition => new Path(partition.location))
    val conf = spark.sessionState.newHadoopConf()
    def prefix(path: Path) = s"${path.getFileSystem(conf).makeQualified(path)}/"
    def holdsFiles(folder: Path) = {
      val fs = folder.getFileSystem(conf)
      fs.exists(folder) && fs.listStatusIterator(folder).hasNext
    }
    val roots = input.locations.map(prefix)
    for (folder <- folders if !roots.exists(prefix(folder).startsWith) && holdsFiles(folder)) {
      throw Usage(
        s"The partition $folder lies outside the folder of '${input.name}', where a " +
          "stream would never see it. Drop --checkpoint, and use --where with --mode overwrite.")
    }
  }

  /** Spark knows a file only by its path, but its log also has the time when it was written. */
  private def checkScoredFiles(): Unit = {
    val before = checkpoint.filesRead.filter { case (file, _) => FileChanges.isData(file) }
    // A file that was emptied is as good as gone.
    val now = listed.collect {
      case file if file.getLen > 0 || before.get(file.getPath).contains(file.getModificationTime) =>
        file.getPath -> file.getModificationTime
    }.filter { case (file, _) => FileChanges.isData(file) }
    for ((file, _) <- now.find { case (file, time) => before.get(file).exists(_ != time) }) {
      throw Usage(
        s"$file has been written again since it was scored, and a stream never reads a name " +
          "twice. If all of its rows are new, give it a new name and confirm with --mode append. " +
          s"Otherwise, $StartAgain")
    }
    val (gone, added) = (before -- now.map(_._1), now.filterNot(before contains _._1))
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

  /** A folder has just been listed, but a catalog's table may have been listed long ago. */
  private def listed: Seq[FileStatus] = {
    val rows =
      if (input.folder.nonEmpty && stream.options.isEmpty) input.rows
      else
        spark.read.format("binaryFile").options(stream.options).option("recursiveFileLookup", true)
          .option("__globPaths__", false).load(input.locations.map(_.toString): _*)
    indexes(rows).collect { case index: PartitioningAwareFileIndex => index.allFiles() }.flatten
  }

  private def indexes(rows: DataFrame): Seq[FileIndex] =
    rows.queryExecution.analyzed.collect { case scan: LogicalRelation => scan.relation }
      .collect { case files: HadoopFsRelation => files.location }
}

private object FileChanges {
  private val Unique = """\p{XDigit}{8}(-\p{XDigit}{4}){3}-\p{XDigit}{12}""".r

  /** Spark lists all that is named like Parquet's summary files, and reads no rows from them. */
  private def isData(file: Path) = !file.getName.matches("(_common)?_metadata.*")
}
