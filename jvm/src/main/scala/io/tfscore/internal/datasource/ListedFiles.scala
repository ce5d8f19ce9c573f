package io.tfscore
package internal
package datasource

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.spark.SparkException
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.datasources.PartitionedFile

import hadoop.{Environment, Locations}

/** Reads the files that Spark listed, if they hold records and stay as they were listed. */
private final class ListedFiles(env: Environment, read: RecordReader)
    extends (PartitionedFile => Iterator[InternalRow])
    with Serializable {

  override def apply(file: PartitionedFile): Iterator[InternalRow] =
    if (ListedFiles.describesDataset(file.toPath, env.hadoopConf)) Iterator.empty
    else read.checking(file)(() => checkUnchanged(file))

  private def checkUnchanged(file: PartitionedFile): Unit =
    for (now <- Locations.status(file.toPath.getFileSystem(env.hadoopConf), file.toPath)) {
      try Locations.refuseChanged(now, file.fileSize, file.modificationTime)
      catch {
        // Under ignoreCorruptFiles, Spark would swallow a RuntimeException.
        case e: TfScoreException => throw new SparkException(e.getMessage, e)
      }
    }
}

private object ListedFiles {

  /** Whether this is one of the files that TensorFlow Datasets keeps beside its shards. */
  def describesDataset(path: Path, conf: Configuration): Boolean =
    Seq(".json", ".txt", "LICENSE").exists(path.getName.endsWith) &&
      path.getFileSystem(conf).exists(new Path(path.getParent, "dataset_info.json"))
}
