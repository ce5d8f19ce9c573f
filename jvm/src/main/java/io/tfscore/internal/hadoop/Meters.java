package io.tfscore.internal.hadoop;

import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.spark.TaskContext;

/** A task's input and output in Spark's UI. In Java, since Scala hides these setters. */
public final class Meters {
  // Deprecated in Hadoop, but it is what Spark's file scans add up.
  @SuppressWarnings("deprecation")
  private static final FileSystem.Statistics STATISTICS =
      FileSystem.getStatistics("file", RawLocalFileSystem.class);

  private Meters() {}

  /** Counts for this thread bytes that Hadoop did not see it read. */
  public static void creditRead(long bytes) {
    STATISTICS.incrementBytesRead(bytes);
  }

  /** Adds to what the task has read. */
  public static void addInput(TaskContext task, long rows, long bytes) {
    try {
      task.taskMetrics().inputMetrics().incRecordsRead(rows);
      task.taskMetrics().inputMetrics().incBytesRead(bytes);
    } catch (LinkageError expectedOnSomeVendorsSpark) {
      // The job is worth more than its metrics.
    }
  }

  /** Sets what the task has written. */
  public static void setOutput(TaskContext task, long rows, long bytes) {
    try {
      task.taskMetrics().outputMetrics().setRecordsWritten(rows);
      task.taskMetrics().outputMetrics().setBytesWritten(bytes);
    } catch (LinkageError expectedOnSomeVendorsSpark) {
      // The job is worth more than its metrics.
    }
  }
}
