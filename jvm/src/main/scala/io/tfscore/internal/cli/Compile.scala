package io.tfscore
package internal
package cli

import bridge.{Lookup, Request, Usage, Words}
import hadoop.{Compiling, PinnedModel}

/** `tfscore compile`. It needs TensorFlow, and no Spark. */
private[cli] object Compile extends Command {
  override val name = "compile"
  override val purpose = "write a model as a folder that scores with no TensorFlow"
  override val synopsis = "MODEL --output DIR [FLAG]..."
  override val takesOperands = true

  override val flags: Seq[Flag] = Seq(
    Flag("output", "DIR", "a new or empty folder, on any file system"),
    Flag("fetch", "OUTPUT,...", "the outputs to keep, or a job's COLUMN=SPEC; by default all", true)
  ) ++ ModelFlags.choosing.filterNot(flag => Set("engine", "version-label")(flag.name))

  override val examples: String =
    """  tfscore compile mobilenet.keras --output compiled/mobilenet
      |  tfscore compile models:/churn@champion --output s3a://bucket/churn/7 --fetch score""".stripMargin

  override def run(arguments: Arguments): Unit = {
    if (arguments.operands.size != 1) throw Usage(s"Name one model: tfscore compile $synopsis")
    val (uri, output) = (arguments.operands.head, arguments.required("output"))
    val fetch = arguments.all("fetch").flatMap { text =>
      if (text.exists("=(".contains(_))) Seq(text -> text.split("=", 2).last)
      else text.split(',').toSeq.map(name => name.trim -> name.trim)
    }
    val origin = Launch.withFiles(arguments) { env =>
      val ref = ModelSource(uri, ModelFlags.options(arguments).values, env) { (path, options) =>
        env.ask(Request.load(path, options)).ref
      }
      Compiling.to(
        output,
        env,
        PinnedModel(ref, None, None, Nil),
        Options().fetch(fetch: _*).values)
      ref.origin
    }
    val source = Words.model(origin.uri, origin.version, origin.fingerprint)
    println(s"Compiled $source to ${Lookup.redact(output)}.")
  }
}
