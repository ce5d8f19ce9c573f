package io.tfscore
package internal
package cli

import files.Listing
import io.Locations

/** `tfscore inspect`. It needs neither a Spark nor TensorFlow. */
private[cli] object Inspect extends Command {
  override val name = "inspect"
  override val purpose = "describe a model's signatures, or the features of TFRecord files"
  override val synopsis = "MODEL|RECORDS [FLAG]..."
  override val takesOperands = true
  override val flags: Seq[Flag] = Flag("json", "", "print JSON") +: ModelFlags.choosing

  override val examples: String =
    """  tfscore inspect models/digits
      |  tfscore inspect 'hdfs:///mnist/part-*' --json""".stripMargin

  override def run(arguments: Arguments): Unit = {
    val paths = arguments.operands
    if (paths.isEmpty) throw Usage("Name a model, or files of records: tfscore inspect PATH")
    val options = ModelFlags.options(arguments).json
    val found = Launch.withFiles(arguments) { (env, host) =>
      val runtime = env.runtime(None)
      val model = Some(paths.head).filter(_ => paths.size == 1).map { text =>
        val path = Locations.qualify(text, env.hadoopConf).toString
        Engine.call("inspectModel", runtime, host, "path" -> path, "options" -> options)
      }
      model.filterNot(_.isNull).getOrElse {
        Engine.call("inspectRecords", runtime, host, "files" -> Listing(paths, env.hadoopConf).json)
      }
    }
    if (arguments.has("json")) println(found.path("json").toPrettyString)
    else println(found.path("text").asText.stripLineEnd)
  }
}
