package io.tfscore
package internal

import java.io.IOException
import java.nio.file.{Files, Path}

/**
 * Loads libtfscore.so from the jar.
 *
 * The JVM binds a library file to one class loader, so each loader extracts a copy of its own. The
 * copies share one TensorFlow, which they all open by its real path.
 */
private[tfscore] object NativeLibrary {
  private val fileName = "libtfscore.so"
  @volatile private var loaded = false

  def isLoaded: Boolean = loaded

  /** Loads the library once. A failure is not remembered, so every caller gets its message. */
  def load(): Unit = if (!loaded) synchronized {
    if (!loaded) {
      loadFromFirstOf((Scratch.temporaryDir +: Scratch.sparkLocalDirs).distinct)
      loaded = true
    }
  }

  /** As in the jar: `linux-x86_64` or `linux-aarch64`. */
  def platform: String = {
    val system = System.getProperty("os.name").toLowerCase(java.util.Locale.ROOT)
    s"$system-${System.getProperty("os.arch").replace("amd64", "x86_64")}"
  }

  private def loadFromFirstOf(parents: Seq[Path]): Unit = {
    var failures = Vector.empty[String]
    val succeeded = parents.exists { parent =>
      try {
        loadFrom(parent)
        true
      } catch {
        case e @ (_: IOException | _: UnsatisfiedLinkError) =>
          failures :+= s"  $parent: $e"
          false
      }
    }
    if (!succeeded) {
      throw new TfScoreException(
        "failed",
        s"tfscore cannot load its native library. It tried:\n${failures.mkString("\n")}\n" +
          "Set spark.local.dir or java.io.tmpdir to a folder that is writable and is not " +
          "mounted noexec."
      )
    }
  }

  private def loadFrom(parent: Path): Unit = {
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
        val copy = dir.resolve(fileName).toAbsolutePath
        Files.copy(library, copy)
        System.load(copy.toString)
      } finally Scratch.delete(dir)
    } finally library.close()
  }
}
