package io.tfscore
package internal
package hadoop

import java.io.IOException
import java.util.UUID

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileSystem, LocalFileSystem, Path}

import bridge.Usage

/** Writes a model's folder where there was none, or an empty one. */
private[tfscore] object NewFolder {
  def refuseTaken(target: Path, conf: Configuration): Unit = {
    val files = target.getFileSystem(conf)
    if (Locations.status(files, target).exists(_.isFile || files.listStatus(target).nonEmpty)) {
      throw Usage(s"The output '$target' already exists. Write each version to a new folder.")
    }
  }

  /** `fill` gets a hidden draft, so that a reader of numbered versions never sees half of one. */
  def write(target: Path, conf: Configuration)(fill: (FileSystem, Path) => Unit): Unit = {
    val files = target.getFileSystem(conf) match {
      case local: LocalFileSystem => local.getRaw
      case other => other
    }
    val draft = new Path(target.getParent, s".tfscore-${UUID.randomUUID}")
    try {
      fill(files, draft)
      refuseTaken(target, conf)
      files.delete(target, false)
      if (!files.rename(draft, target)) throw new IOException(s"Cannot rename $draft to $target")
    } finally files.delete(draft, true): Unit
  }
}
