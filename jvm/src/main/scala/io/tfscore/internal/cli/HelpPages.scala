package io.tfscore
package internal
package cli

import java.nio.charset.StandardCharsets.UTF_8
import java.nio.file.{Files, Paths}

/** The build runs this and packs the pages, which the `tfscore` script prints with no JVM. */
private[tfscore] object HelpPages {
  def main(args: Array[String]): Unit = {
    val folder = Files.createDirectories(Paths.get(args(0)))
    for ((name, text) <- Commands.helpPages) {
      Files.write(folder.resolve(s"$name.txt"), s"$text\n".getBytes(UTF_8))
    }
  }
}
