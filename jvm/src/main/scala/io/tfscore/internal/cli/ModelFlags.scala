package io.tfscore
package internal
package cli

/** The flags of `load`'s options. */
private[cli] object ModelFlags {
  val choosing: Seq[Flag] = Seq(
    Flag("signature", "KEY", "the signature to run", aliases = Seq("signature-def-key")),
    Flag("tags", "TAG,...", "the tags of the graph to load", aliases = Seq("tag-set")),
    Flag("model-version", "N", "the version to load from a folder of versions")
  )

  val running: Seq[Flag] = Seq(
    Flag("op-libraries", "FILE,...", "libraries of custom ops", true, Seq("op-library")),
    Flag("optimize", "true|false", "whether the graph may be optimised at load")
  )

  def options(arguments: Arguments): Options = {
    def listed(flag: String) = Some(arguments.list(flag)).filter(_.nonEmpty)
    val optimize = arguments.get("optimize").map {
      case text if Seq("true", "false").exists(_.equalsIgnoreCase(text)) => text.toBoolean
      case text => throw Usage(s"--optimize takes true or false; found '$text'.")
    }
    Options.fromJson(Json.obj(
      "signature" -> arguments.get("signature"),
      "tags" -> listed("tags"),
      "version" -> arguments.long("model-version"),
      "op_libraries" -> listed("op-libraries"),
      "optimize" -> optimize
    ))
  }
}
