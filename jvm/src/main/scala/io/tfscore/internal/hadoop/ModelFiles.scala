package io.tfscore
package internal
package hadoop

import java.io.{File, RandomAccessFile}
import java.nio.file.Files
import java.util.Arrays

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileSystem, Path}
import org.apache.hadoop.io.IOUtils

import bridge.{ModelRef, Scratch, Usage}

/** Moves a model's files between Hadoop's file systems, and to and from Python. */
private[tfscore] object ModelFiles {

  /** Copies what loading needs into `folder`. Beside the copy, its tokenizer is found unasked. */
  def copy(model: ModelRef, files: FileSystem, folder: Path, conf: Configuration): Unit = {
    val companions = model.companions.map(_.swap)
    for ((file, name) <- model.files.map(file => file -> below(model.root, file)) ++ companions) {
      copyFile(file, files, new Path(folder, new Path(null, null, name)), conf)
    }
  }

  def copyFile(file: String, files: FileSystem, to: Path, conf: Configuration): Unit = {
    val in = Locations.open(new Path(file), conf)
    try IOUtils.copyBytes(in, files.create(to), 1 << 20, true)
    finally in.close()
  }

  /** Every file below a local folder, with its name there. */
  def inFolder(folder: java.nio.file.Path): Seq[(String, Path)] = {
    def below(file: File): Seq[File] =
      if (file.isDirectory) file.listFiles.sorted.toSeq.flatMap(below) else Seq(file)
    below(folder.toFile).map(file => s"${folder.relativize(file.toPath)}" -> new Path(file.toURI))
  }

  /** The name of `file` relative to `root`; empty if they are the same. */
  def below(root: String, file: String): String = file.stripPrefix(root).stripPrefix("/")

  /** Up to `most` bytes at `offset`; fewer only at the end of the file. */
  def read(file: String, offset: Long, most: Int, conf: Configuration): Array[Byte] = {
    val in = Locations.open(new Path(file), conf)
    try {
      IOUtils.skipFully(in, offset)
      val bytes = new Array[Byte](most)
      var (length, count) = (0, 0)
      while (count >= 0 && length < most) {
        count = in.read(bytes, length, most - length)
        length += count.max(0)
      }
      Arrays.copyOf(bytes, length)
    } finally in.close()
  }

  /** Where this process keeps what clients send it. */
  def received: java.nio.file.Path = Scratch.localDir.resolve("received")

  /**
   * Writes a piece of a client's file, and returns the file's length. Names hold a digest of the
   * content, so a piece that is there already is the same.
   */
  def receive(name: String, offset: Long, bytes: Array[Byte]): Long = synchronized {
    val path = received.resolve(name).normalize
    if (!path.startsWith(received)) throw Usage(s"'$name' cannot be the name of a model's file.")
    Files.createDirectories(path.getParent)
    val file = new RandomAccessFile(path.toFile, "rw")
    try {
      if (file.length < offset + bytes.length) {
        file.seek(offset)
        file.write(bytes)
      }
      file.length
    } finally file.close()
  }
}
