package io.tfscore
package internal
package cli

import bridge.{Lookup, Request, Usage}
import files.{Listing, Strays}
import hadoop.Locations

/** `tfscore inspect`. It needs no Spark, and TensorFlow only to tell the engines. */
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
    val options = ModelFlags.options(arguments).values
    val found = Launch.withFiles(arguments) { env =>
      val model = Some(paths.head).filter(_ => paths.size == 1).flatMap { text =>
        ModelSource(text, options, env) { (path, loading) =>
          val isFile = !ModelSource.needsDownload(path) && !Lookup.isServed(path)
          val qualified = if (isFile) s"${Locations.qualify(path, env.hadoopConf)}" else path
          env.ask(Request.inspectModel(qualified, loading))
        }
      }
      model.getOrElse {
        val listing = Strays.leaveOut(Listing(paths, env.hadoopConf), None)
        Strays.refuseWorkbooks(listing)
        env.ask(Request.inspectRecords(listing.entries))
      }
    }
    println(if (arguments.has("json")) found.json.toPrettyString else found.text.stripLineEnd)
  }
}
