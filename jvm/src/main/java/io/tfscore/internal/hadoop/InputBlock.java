package io.tfscore.internal.hadoop;

import org.apache.spark.rdd.InputFileBlockHolder;
import org.apache.spark.unsafe.types.UTF8String;

/** What `input_file_name()` and its kin say at one moment. In Java, since Scala hides the holder. */
public final class InputBlock {
  private static final boolean LINKS = links();

  private final UTF8String path = LINKS ? InputFileBlockHolder.getInputFilePath() : null;
  private final long start = LINKS ? InputFileBlockHolder.getStartOffset() : 0;
  private final long length = LINKS ? InputFileBlockHolder.getLength() : 0;

  /** Whether the scan has not moved on since. Spark makes a new path object for each block. */
  public boolean isCurrent() {
    return !LINKS || path == InputFileBlockHolder.getInputFilePath();
  }

  /** Makes Spark say this again. */
  public void restore() {
    if (isCurrent()) {
      return;
    }
    if (start < 0) {
      InputFileBlockHolder.unset();
    } else {
      InputFileBlockHolder.set(path.toString(), start, length);
    }
  }

  private static boolean links() {
    try {
      return InputFileBlockHolder.getInputFilePath() != null;
    } catch (LinkageError expectedOnSomeVendorsSpark) {
      return false;
    }
  }
}
