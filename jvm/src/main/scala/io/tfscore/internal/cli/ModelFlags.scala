package io.tfscore
package internal
package cli

import bridge.OptionValues

/** The flags of `load`'s options. */
private[cli] object ModelFlags {
  val choosing: Seq[Flag] = Seq(
    Flag("signature", "KEY", "the signature to run", aliases = Seq("signature-def-key")),
    Flag("tags", "TAG,...", "the tags of the graph to load; '' for none", aliases = Seq("tag-set")),
    Flag("model-version", "N", "the version to take from a server or a folder of versions"),
    Flag("version-label", "LABEL", "the label of a served version, in place of --model-version"),
    Flag("engine", "ENGINE", "auto (the default), tensorflow or onnxruntime"),
    Flag("tokenizer", "PATH", "a tokenizer.json or its folder; by default the one beside the model")
  )

  val running: Seq[Flag] = Seq(
    Flag("op-libraries", "FILE,...", "libraries of custom ops", true, Seq("op-library")),
    Flag(
      "precision",
      "TYPE",
      "float32 (the default); or, faster and less exact, float16 on a GPU, and bfloat16 or int8 " +
        "on a CPU. Where one gains nothing, float32 runs"
    ),
    Flag("allow-random", "", "score with a model whose results change from call to call")
  )

  def options(arguments: Arguments): Options = {
    def listed(flag: String) = Some(arguments.list(flag)).filter(_.nonEmpty)
    Options.of(OptionValues.of(
      "signature" -> arguments.get("signature"),
      "tags" -> arguments.get("tags").map(_ => arguments.list("tags")),
      "version" -> arguments.long("model-version"),
      "version_label" -> arguments.get("version-label"),
      "op_libraries" -> listed("op-libraries"),
      "engine" -> arguments.get("engine"),
      "precision" -> arguments.get("precision"),
      "tokenizer" -> arguments.get("tokenizer"),
      "allow_random" -> Some(true).filter(_ => arguments.has("allow-random"))
    ))
  }
}
