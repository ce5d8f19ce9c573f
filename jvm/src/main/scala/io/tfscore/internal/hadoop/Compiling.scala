package io.tfscore
package internal
package hadoop

import java.nio.file.{Files, Path => LocalPath}

import scala.collection.mutable

import org.apache.hadoop.fs.Path
import org.apache.spark.SparkConf

import bridge.{OptionValues, Request, Scratch}

/** Has the native library compile a model on this machine. */
private[tfscore] object Compiling {
  private val results = mutable.Map.empty[Product, Option[LocalPath]]

  /** Writes the compiled folder `output`, on any file system. */
  def to(output: String, env: Environment, model: PinnedModel, options: OptionValues): Unit = {
    val (target, conf) = (Locations.qualify(output, env.hadoopConf), env.hadoopConf)
    NewFolder.refuseTaken(target, conf)
    val folder = scratch()
    try {
      env.ask(Request.compile(model.ref, options, s"$folder"), Some(model))
      NewFolder.write(target, conf) { (files, draft) =>
        for ((name, file) <- ModelFiles.inFolder(folder)) {
          ModelFiles.copyFile(s"$file", files, new Path(draft, name), conf)
        }
      }
    } finally Scratch.delete(folder)
  }

  /** The folder that executors can score with, if there is one. A model is tried once. */
  def forExecutors(env: Environment, conf: SparkConf, model: PinnedModel): Option[LocalPath] = {
    val ref = model.ref
    val settings =
      Seq("device", "optimize.maxBytes").map(at => env.settings.get(s"spark.tfscore.$at"))
    val key = (ref.fingerprint, ref.signature, ref.tags, ref.engine == "tensorflow", settings)
    def attempt = {
      val folder = scratch()
      val request = Request.compileForExecutors(ref, s"$folder", MemoryAdvice.driverRoom(conf))
      if (env.ask(request, Some(model))) Some(folder)
      else {
        Scratch.delete(folder)
        None
      }
    }
    synchronized(results.getOrElseUpdate(key, attempt))
  }

  private def scratch(): LocalPath = Files.createTempDirectory(Scratch.localDir, "compiled-")
}
