package io.tfscore
package internal
package cli

import java.nio.charset.StandardCharsets.UTF_8

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path

import bridge.{Json, Lookup, ModelRef, Request, Usage, Words}
import hadoop.{Locations, ModelFiles, NewFolder}

/** `tfscore export`. */
private[cli] object Export extends Command {
  override val name = "export"
  override val purpose = "write an MLflow, Hub or Keras model as a folder that Scala and SQL load"
  override val synopsis = "SOURCE --output DIR [FLAG]..."
  override val takesOperands = true

  override val flags: Seq[Flag] =
    Flag("output", "DIR", "a new or empty folder, on any file system") +:
      ModelFlags.choosing.filter(flag => Set("tags", "model-version", "tokenizer")(flag.name))

  override val examples: String =
    """  tfscore export models:/churn@champion --output s3a://bucket/models/churn/7
      |  tfscore export hf://intfloat/e5-small-v2 --output s3a://bucket/models/e5
      |  tfscore export mobilenet.keras --output mobilenet""".stripMargin

  override def run(arguments: Arguments): Unit = {
    if (arguments.operands.size != 1) throw Usage(s"Name one model: tfscore export $synopsis")
    val (uri, output) = (arguments.operands.head, arguments.required("output"))
    val model = Launch.withFiles(arguments) { env =>
      val (target, conf) = (Locations.qualify(output, env.hadoopConf), env.hadoopConf)
      NewFolder.refuseTaken(target, conf)
      val found = ModelSource(uri, ModelFlags.options(arguments).values, env) { (path, options) =>
        env.ask(Request.load(path, options)).ref
      }
      if (!found.isSavedModel && !ModelSource.needsDownload(uri)) {
        throw Usage(s"${found.origin.uri} is no SavedModel, and needs no export: load it as it is.")
      }
      write(found, target, conf)
      found
    }
    val source = Words.model(model.origin.uri, model.origin.version, model.origin.fingerprint)
    println(s"Wrote $source to ${Lookup.redact(output)}.")
    // An MLflow folder may choose these, and a SavedModel cannot.
    val choices = Json.obj(
      "signature" -> model.signature.filter(_ != "serving_default"),
      "tags" -> Some(model.tags).filter(_ != Seq("serve")))
    if (model.isSavedModel && choices.size > 0) println(s"Load it with these options: $choices")
  }

  private def write(model: ModelRef, target: Path, conf: Configuration): Unit =
    NewFolder.write(target, conf) { (files, draft) =>
      ModelFiles.copy(model, files, draft, conf)
      for (version <- model.origin.version) {
        val out = files.create(new Path(draft, "registered_model_meta"))
        try out.write(s"model_version: '$version'\n".getBytes(UTF_8))
        finally out.close()
      }
    }
}
