package io.tfscore.testing;

import java.io.File;
import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;

/**
 * Local files under {@code faulty:///}, which go wrong on request, in any process.
 *
 * <ul>
 *   <li>{@code fs.faulty.name}: the name of the file that goes wrong.
 *   <li>{@code fs.faulty.fault}: halfway through the first write, {@code full} fails, {@code halt}
 *       kills the process, {@code hang} waits to be interrupted, and {@code lag} waits for a second
 *       attempt and goes on. {@code close} and {@code rename} fail those calls, and {@code lose}
 *       drops half of the bytes without a word.
 *   <li>{@code fs.faulty.log}: a local file that gets a line whenever that file is created.
 *   <li>{@code fs.faulty.times}: how many of those attempts go wrong; by default all.
 * </ul>
 */
public class FaultyFileSystem extends RawLocalFileSystem {
  @Override
  public String getScheme() {
    return "faulty";
  }

  @Override
  public URI getUri() {
    return URI.create("faulty:///");
  }

  // The local status reads its permissions lazily, by a path that must have the scheme `file`.
  @Override
  public FileStatus getFileStatus(Path path) throws IOException {
    FileStatus found = super.getFileStatus(path);
    long modified = found.getModificationTime();
    return new FileStatus(found.getLen(), found.isDirectory(), 1, 0, modified, found.getPath());
  }

  @Override
  public void setPermission(Path path, FsPermission permission) {}

  @Override
  public boolean rename(Path from, Path to) throws IOException {
    return !(isTarget(to) && fault().equals("rename")) && super.rename(from, to);
  }

  @Override
  public FSDataOutputStream create(
      Path path, boolean overwrite, int buffer, short copies, long block, Progressable progress)
      throws IOException {
    FSDataOutputStream file = super.create(path, overwrite, buffer, copies, block, progress);
    if (!isTarget(path)) {
      return file;
    }
    byte[] line = (path + "\n").getBytes(StandardCharsets.UTF_8);
    Files.write(log().toPath(), line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    boolean fails = attempts() <= getConf().getInt("fs.faulty.times", Integer.MAX_VALUE);
    return fails ? new FSDataOutputStream(new FaultyStream(file), null) : file;
  }

  private boolean isTarget(Path path) {
    return path.getName().matches(getConf().get("fs.faulty.name", ""));
  }

  private String fault() {
    return getConf().get("fs.faulty.fault", "");
  }

  private File log() {
    return new File(getConf().get("fs.faulty.log"));
  }

  private int attempts() throws IOException {
    return Files.readAllLines(log().toPath()).size();
  }

  private final class FaultyStream extends FilterOutputStream {
    FaultyStream(OutputStream file) {
      super(file);
    }

    @Override
    public void write(byte[] bytes, int offset, int length) throws IOException {
      out.write(bytes, offset, length / 2);
      out.flush();
      switch (fault()) {
        case "full":
          throw new IOException("No space left on device");
        case "halt":
          Runtime.getRuntime().halt(137);
          break;
        case "hang":
          while (!Thread.currentThread().isInterrupted()) {
            LockSupport.parkNanos(10_000_000);
          }
          throw new IOException("Interrupted");
        case "lag":
          while (attempts() < 2) {
            LockSupport.parkNanos(1_000_000);
          }
          break;
        case "lose":
          return;
        default:
      }
      out.write(bytes, offset + length / 2, length - length / 2);
    }

    @Override
    public void close() throws IOException {
      out.close();
      if (fault().equals("close")) {
        throw new IOException("Disk quota exceeded on close");
      }
    }
  }
}
