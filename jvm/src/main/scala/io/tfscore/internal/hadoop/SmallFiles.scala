package io.tfscore
package internal
package hadoop

import java.io.ByteArrayOutputStream

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.hadoop.io.IOUtils

/** Files that the driver reads whole. */
private[tfscore] object SmallFiles {
  def text(path: Path, conf: Configuration): String = {
    val bytes = new ByteArrayOutputStream()
    IOUtils.copyBytes(Locations.open(path, conf), bytes, 1 << 16, true)
    bytes.toString("UTF-8").stripPrefix("\uFEFF")
  }
}
