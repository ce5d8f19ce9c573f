// Spark shows its RPC layer only to its own packages.
package org.apache.spark.tfscoreinternal

import java.io.InputStream
import java.nio.channels.Channels

import org.apache.spark.SparkEnv

/** The files that the driver serves to its executors. */
object DriverFiles {
  def open(url: String): InputStream = Channels.newInputStream(SparkEnv.get.rpcEnv.openChannel(url))
}
