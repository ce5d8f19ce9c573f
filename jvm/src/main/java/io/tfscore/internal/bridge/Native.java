package io.tfscore.internal.bridge;

import java.nio.ByteBuffer;

/**
 * The entry points of libtfscore.so.
 *
 * <p>A batch is one encapsulated Arrow IPC message. A batch that comes back is at the start of
 * {@code reused}, or of a new array if it does not fit. The library keeps no buffer that it is
 * given. A handle belongs to one thread, but any thread may close it.
 */
final class Native {
  private Native() {}

  /** Answers a JSON request with JSON. */
  static native String call(String request, Host host);

  /** Starts a task, and returns its handle. */
  static native long open(String task, Host host);

  /**
   * Scores a batch: returns as many rows, or null when the task writes a file. With {@code mayLag}
   * they may be those of the batch before, or null, and {@link #next} gives the last.
   */
  static native byte[] push(
      long handle, ByteBuffer direct, int length, boolean mayLag, byte[] reused);

  /** The next batch of the task's files, or null at their end. */
  static native byte[] next(long handle, byte[] reused);

  /** How many rows the next pushed batch should have. */
  static native int rowsWanted(long handle);

  /** Runs what is left, flushes the sink, and returns the counters. */
  static native String finish(long handle);

  /** The counters so far. */
  static native String counters(long handle);

  /** Frees the task; a second call does nothing. */
  static native void close(long handle);

  /** Links the methods above, as sharing.rs lists them, for this class of another loader. */
  static native void shareWith(Class<?> other);
}
