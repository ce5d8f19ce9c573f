package io.tfscore
package internal
package files

import java.io.ByteArrayOutputStream

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.hadoop.io.IOUtils

/** Files that the driver reads whole. */
private[files] object SmallFiles {
  def text(path: Path, conf: Configuration): String = {
    val bytes = new ByteArrayOutputStream()
    IOUtils.copyBytes(path.getFileSystem(conf).open(path), bytes, 1 << 16, true)
    bytes.toString("UTF-8").stripPrefix("\uFEFF")
  }
}
