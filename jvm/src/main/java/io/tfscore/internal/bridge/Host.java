package io.tfscore.internal.bridge;

import java.io.IOException;
import java.nio.ByteBuffer;

/**
 * What the native library asks of the JVM, always on the thread that entered it. An exception
 * thrown here comes out of that native call as the same object.
 */
public interface Host {
  /** JSON {@code {path, length, isDirectory}}, or null if nothing is at the path. */
  String status(String path) throws IOException;

  /** A JSON array of the statuses of a folder's children. */
  String list(String path) throws IOException;

  /** Puts bytes at index 0 of the buffer, up to its capacity, and counts them; 0 at the end. */
  int read(String path, long position, ByteBuffer direct) throws IOException;

  /** Announces a range that will be read after those announced before. */
  void willRead(String path, long start, long end) throws IOException;

  /** Writes the whole buffer: channel 0 is the part file, 1 the list of skipped rows. */
  void write(int channel, ByteBuffer direct) throws IOException;

  /** Whether Spark has killed the task. */
  boolean cancelled() throws IOException;

  /** The task's totals so far, once a batch. */
  void progress(long rows, long bytesRead) throws IOException;
}
