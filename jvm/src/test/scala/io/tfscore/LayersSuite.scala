package io.tfscore

import java.nio.charset.StandardCharsets.ISO_8859_1
import java.nio.file.{Files, Path, Paths}

import org.scalatest.funsuite.AnyFunSuite

import internal.bridge.Host

/** Reads the compiled classes, since a nested package uses its parents' names without an import. */
class LayersSuite extends AnyFunSuite {
  // Parts on one line may not use each other.
  private val layers = Seq(
    Seq("TfScoreException"),
    Seq("internal/bridge/"),
    Seq("internal/hadoop/", "internal/arrow/"),
    Seq("internal/datasource/", "internal/files/text/"),
    Seq("internal/sql/", "internal/files/"),
    Seq("internal/tables/"),
    Seq(""),
    Seq("ml/"),
    Seq("internal/BackgroundJob"),
    Seq("internal/PythonBridge"),
    Seq("internal/connect/", "internal/cli/"),
    Seq("Main")
  )

  private val OurClass = """io/tfscore/((?:[a-z]+/)*[A-Z]\w*)""".r

  private def partOf(name: String): String =
    if (layers.flatten.contains(name)) name else name.take(name.lastIndexOf('/') + 1)

  private def level(part: String): Int = layers.indexWhere(_.contains(part))

  private def classFiles: Seq[Path] = Seq(classOf[Model], classOf[Host]).flatMap { sample =>
    val files = Files.walk(Paths.get(sample.getProtectionDomain.getCodeSource.getLocation.toURI))
    try files.toArray.toSeq.collect { case file: Path if s"$file".endsWith(".class") => file }
    finally files.close()
  }

  test("each layer uses only earlier ones") {
    val uses = for {
      file <- classFiles
      user <- OurClass.findAllMatchIn(file.toString).map(_.group(1)).toSeq.takeRight(1)
      used <- OurClass.findAllMatchIn(new String(Files.readAllBytes(file), ISO_8859_1))
    } yield user -> used.group(1)
    assert(uses.contains("Model" -> "internal/files/FileJob"))
    assert(uses.map(use => partOf(use._1)).distinct.filter(level(_) < 0).isEmpty)
    val upward = uses.distinct.filter { case (user, used) =>
      partOf(user) != partOf(used) && level(partOf(user)) <= level(partOf(used))
    }
    assert(upward.isEmpty)
  }
}
