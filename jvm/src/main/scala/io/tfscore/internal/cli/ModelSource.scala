package io.tfscore
package internal
package cli

import java.nio.file.Files

import scala.util.Try

import org.apache.hadoop.fs.{FileSystem, Path}

import bridge.{Json, Lookup, OptionValues, Reply, Request, Scratch, Unexported, Usage}
import hadoop.{Environment, Locations, ModelFiles}

/** The models that need Python, which the commands have when the `tfscore` script starts them. */
private[cli] object ModelSource {

  /** Holds `{command, environment, downloads}`; see `_launcher.py`. */
  private val Script = "TFSCORE_SCRIPT"

  def needsDownload(uri: String): Boolean =
    Seq("models:/", "runs:/", "hf://").exists(uri.startsWith)

  /** Calls `use` with the path and the options that load what the user calls `uri`. */
  def apply[T](uri: String, options: OptionValues, env: Environment)(
      use: (String, OptionValues) => T): T = {
    val script = sys.props.get(Script).orElse(sys.env.get(Script)).map(Reply.parse(_, Script))

    def from(download: Option[Reply]): T = {
      val path = download.fold(uri)(_("path").text)
      val named = Seq("uri" -> Json.of(download.fold(uri)(_("uri").text)))
      try use(path, options.withOrigin(Json.obj(named: _*)))
      catch {
        case Usage(_) if download.exists(_.json.has("fallback")) && isRefused(path, env) =>
          from(Some(run(script.get, download.get("fallback").texts)))
        case Usage(refusal) if script.nonEmpty =>
          val source = Try(env.ask(Request.findUnexported(path, options))).toOption.flatten
          val operands = Seq(localCopy(source.getOrElse(throw refusal), env), Lookup.redact(uri))
          val exported = run(script.get, script.get("command").texts ++ operands).json
          use(path, options.withOrigin(Json.obj(named ++ Json.fields(exported): _*)))
      }
    }
    from(script.flatMap(_("downloads").fields.toMap.get(uri)))
  }

  /** Whether the fault is in the model's files, and not in an option. */
  private def isRefused(path: String, env: Environment): Boolean =
    Try(env.ask(Request.load(path, OptionValues.empty))).failed.toOption.exists {
      case Usage(_) => true
      case _ => false
    }

  private def localCopy(source: Unexported, env: Environment): String = {
    val (path, conf) = (new Path(source.path), env.hadoopConf)
    val local = Locations.local(path.getFileSystem(conf), path).getOrElse {
      val copy = Files.createTempDirectory(Scratch.localDir, "source-").resolve(path.getName)
      for (file <- source.files) {
        val to = new Path(copy.resolve(ModelFiles.below(source.path, file)).toUri)
        ModelFiles.copyFile(file, FileSystem.getLocal(conf).getRaw, to, conf)
      }
      copy
    }
    local.toString
  }

  /** Runs a command of Python's. An export gives `{export, fingerprint}`, a download `{uri, path}`. */
  private def run(script: Reply, start: Seq[String]): Reply = {
    val answer = Files.createTempFile(Scratch.localDir, "answer-", ".json")
    val command = start :+ s"$answer"
    val builder = new ProcessBuilder(command: _*).inheritIO()
    for ((name, value) <- script("environment").fields) builder.environment.put(name, value.text)
    val status = builder.start().waitFor()
    if (status != 0) {
      throw new TfScoreException("failed", s"${command.head} ended with status $status.")
    }
    val reply = new Reply(Json.parse(new String(Files.readAllBytes(answer), "UTF-8")), "the answer")
    if (reply.json.has("error")) throw new TfScoreException(reply("kind").text, reply("error").text)
    reply
  }
}
