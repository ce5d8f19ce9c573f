import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.URI;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSInputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;

/**
 * Local files under {@code slow:///}, where each open and each read waits, as on a distant store.
 *
 * <p>Set {@code spark.hadoop.fs.slow.impl=SlowFileSystem}. The wait is {@code fs.slow.delay.ms}, 30
 * by default.
 */
public class SlowFileSystem extends RawLocalFileSystem {
  @Override
  public String getScheme() {
    return "slow";
  }

  @Override
  public URI getUri() {
    return URI.create("slow:///");
  }

  // The local status reads its permissions lazily, by a path that must have the scheme `file`.
  @Override
  public FileStatus getFileStatus(Path path) throws IOException {
    FileStatus found = super.getFileStatus(path);
    return new FileStatus(
        found.getLen(),
        found.isDirectory(),
        1,
        found.getBlockSize(),
        found.getModificationTime(),
        found.getPath());
  }

  @Override
  public FSDataInputStream open(Path path, int bufferSize) throws IOException {
    long delay = getConf().getLong("fs.slow.delay.ms", 30);
    pause(delay);
    return new FSDataInputStream(new SlowStream(super.open(path, bufferSize), delay));
  }

  private static void pause(long millis) throws IOException {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException();
    }
  }

  private static final class SlowStream extends FSInputStream {
    private final FSDataInputStream file;
    private final long delay;

    SlowStream(FSDataInputStream file, long delay) {
      this.file = file;
      this.delay = delay;
    }

    @Override
    public int read() throws IOException {
      pause(delay);
      return file.read();
    }

    @Override
    public int read(byte[] bytes, int offset, int length) throws IOException {
      pause(delay);
      return file.read(bytes, offset, length);
    }

    @Override
    public void seek(long position) throws IOException {
      file.seek(position);
    }

    @Override
    public long getPos() throws IOException {
      return file.getPos();
    }

    @Override
    public boolean seekToNewSource(long position) {
      return false;
    }

    @Override
    public void close() throws IOException {
      file.close();
    }
  }
}
