package io.tfscore
package internal
package bridge

import java.io.IOException
import java.nio.file.{Files, Path}
import java.util.function.Consumer
import java.util.zip.{CheckedInputStream, CRC32}

/**
 * Loads libtfscore.so and ONNX Runtime from the jar.
 *
 * Class loaders with the same build share one libtfscore.so, and so its models and op libraries.
 * Other builds share only TensorFlow, which they all open by its real path.
 */
private[tfscore] object NativeLibrary {
  @volatile private var loaded = false

  def isLoaded: Boolean = loaded

  /** Loads the library once. A failure is not remembered, so every caller gets its message. */
  def load(): Unit = if (!loaded) synchronized {
    if (!loaded) {
      val _ = loadFile("libtfscore.so", loadOrShare)
      loaded = true
    }
  }

  /**
   * libtfscore.so calls this when it first needs ONNX Runtime. The file is gone by the return, but
   * `dlopen` still knows the loaded library by the path that this gives.
   */
  def loadOnnxRuntime(): String = loadFile("libtfscore_ort.so", (path, _) => System.load(path))

  /** As in the jar: `linux-x86_64` or `linux-aarch64`. */
  def platform: String = {
    val system = System.getProperty("os.name").toLowerCase(java.util.Locale.ROOT)
    s"$system-${System.getProperty("os.arch").replace("amd64", "x86_64")}"
  }

  private def loadOrShare(path: String, checksum: Long): Unit = {
    val share = ProcessWide.once[Consumer[Class[_]]](s"library-$checksum") {
      System.load(path)
      val withOthers: Consumer[Class[_]] =
        other => if (other ne classOf[Native]) Native.shareWith(other)
      withOthers
    }
    share.accept(classOf[Native])
  }

  /** Tries each folder that may allow programs, and gives the path that worked. */
  private def loadFile(fileName: String, link: (String, Long) => Unit): String = {
    var failures = Vector.empty[String]
    val paths =
      (Scratch.temporaryDir +: Scratch.sparkLocalDirs).distinct.iterator.flatMap { parent =>
        try Iterator(loadFrom(parent, fileName, link))
        catch {
          case e @ (_: IOException | _: UnsatisfiedLinkError) =>
            failures :+= s"  $parent: $e"
            Iterator.empty
        }
      }
    if (paths.hasNext) paths.next()
    else {
      throw new TfScoreException(
        "failed",
        s"tfscore cannot load its native library. It tried:\n${failures.mkString("\n")}\n" +
          "Set spark.local.dir or java.io.tmpdir to a folder that is writable and is not " +
          "mounted noexec."
      )
    }
  }

  private def loadFrom(parent: Path, fileName: String, link: (String, Long) => Unit): String = {
    val library = getClass.getResourceAsStream(s"/io/tfscore/native/$platform/$fileName")
    if (library == null) {
      throw new TfScoreException(
        "failed",
        s"This tfscore jar holds no native library for $platform. tfscore runs on Linux, on " +
          "x86_64 and aarch64; use a jar from `make dist`, or build one on this machine."
      )
    }
    try {
      val dir = Files.createTempDirectory(Files.createDirectories(parent), "tfscore-")
      // A mapped file outlives its name, so not even a killed process leaves this one behind.
      try {
        val copy = dir.toRealPath().resolve(fileName)
        val checksum = new CRC32
        Files.copy(new CheckedInputStream(library, checksum), copy)
        link(copy.toString, checksum.getValue)
        copy.toString
      } finally Scratch.delete(dir)
    } finally library.close()
  }
}
