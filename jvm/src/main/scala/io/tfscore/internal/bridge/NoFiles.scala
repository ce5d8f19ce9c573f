package io.tfscore
package internal
package bridge

import java.io.IOException
import java.nio.ByteBuffer

/** The host of a request that touches no file. */
private[tfscore] object NoFiles extends Host {
  override def status(path: String): String = refuse()
  override def list(path: String): String = refuse()
  override def read(path: String, position: Long, direct: ByteBuffer): Int = refuse()
  override def willRead(path: String, start: Long, end: Long): Unit = refuse()
  override def write(channel: Int, direct: ByteBuffer): Unit = refuse()
  override def cancelled(): Boolean = false
  override def progress(rows: Long, bytesRead: Long): Unit = ()

  private def refuse(): Nothing = throw new IOException("This request was given no file system.")
}
