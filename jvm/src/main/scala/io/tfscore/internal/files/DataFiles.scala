package io.tfscore
package internal
package files

import scala.util.Try

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.FileStatus

import bridge.{Json, Usage}
import hadoop.SmallFiles

/** Which files of a folder hold rows, where other files in it say so. */
private[files] object DataFiles {
  private val DatasetInfo = "dataset_info.json"

  private val Shard = """.*-\d{5,}-of-\d{5,}""".r.pattern
  private val OfTransaction = """.*?\btid-(\d+)-.*""".r
  private val Committed = """_committed_(.+)""".r

  /** A test of the name of a file among `children`. */
  def among(children: Seq[FileStatus], conf: Configuration): String => Boolean = {
    val names = children.map(_.getPath.getName).toSet
    val isDataset = names(DatasetInfo) && names.exists(isShard)
    val isCommitted = committed(children, names, conf)
    name => (!isDataset || isShard(name)) && isCommitted(name)
  }

  /** TensorFlow Datasets keeps its descriptions beside shards of such names. */
  private def isShard(name: String): Boolean = Shard.matcher(name).matches()

  /**
   * Databricks' commit protocol leaves the files of failed and of overwritten jobs in place. A job
   * writes `_started_ID`, then lists what it added and removed in `_committed_ID`.
   */
  private def committed(
      children: Seq[FileStatus],
      names: Set[String],
      conf: Configuration): String => Boolean = {
    val commits = children.map(child => (child.getPath, child.getPath.getName)).collect {
      case (path, Committed(id)) =>
        val content = SmallFiles.text(path, conf)
        id -> Try(Json.parse(content)).filter(_.path("added").isArray).getOrElse {
          throw Usage(
            s"The commit marker '$path' cannot be read, so it is not known which files are rows. " +
              "If its job is still running, wait for it.")
        }
    }
    val added = commits.map { case (id, json) =>
      id -> Json.strings(json.path("added")).toSet
    }.toMap
    val removed = commits.flatMap { case (_, json) => Json.strings(json.path("removed")) }.toSet
    name =>
      !removed(name) && (name match {
        case OfTransaction(id) => added.get(id).fold(!names(s"_started_$id"))(_(name))
        case _ => true
      })
  }
}
