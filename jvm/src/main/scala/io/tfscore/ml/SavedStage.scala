package io.tfscore
package ml

import java.nio.charset.StandardCharsets.UTF_8
import java.nio.file.Files

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileSystem, FileUtil, Path}
import org.apache.spark.ml.util.{MLReader, MLWriter}
import org.apache.spark.sql.SparkSession

import internal.bridge.{HeldLabels, Json, Reply, Scratch, Usage}
import internal.hadoop.{Environment, ModelFiles, SmallFiles}

/**
 * A saved stage's files, and the `modelPath`, `version` and `tokenizer` that they stand for.
 *
 * @param origin what they are a copy of, as JSON
 * @param signature with `tags`, what the original's folder chose
 */
private[tfscore] final case class SavedCopy(
    path: String,
    choice: (Option[String], Option[Long]),
    tokenizer: Option[String],
    origin: String,
    signature: Option[String],
    tags: Option[Seq[String]])

/** The class names that a stage was saved with, by the path of their file, and for which model. */
private[tfscore] final case class SavedLabels(
    choice: (Option[String], Option[Long]),
    names: Map[String, Seq[String]])

/** Python's download or export of a stage's `modelPath` and `version`; `origin` is JSON. */
private[tfscore] final case class StandIn(
    choice: (Option[String], Option[Long]),
    path: String,
    origin: String)

/** A saved stage is Spark's `metadata/`, the model under `model/`, and a manifest. */
private object Stage {
  val FormatVersion = 1
  val Manifest = "tfscore.json"

  def conf(spark: SparkSession): Configuration = Environment(spark).hadoopConf

  def qualified(path: String, conf: Configuration): Path =
    new Path(path).getFileSystem(conf).makeQualified(new Path(path))
}

private[tfscore] final class StageWriter(stage: TfScoreModel, params: MLWriter) extends MLWriter {
  // Read before an overwrite removes anything.
  private lazy val model = stage.model(sparkSession).loaded.ref
  private lazy val labels = stage.heldLabels(sparkSession).names

  override def save(path: String): Unit = {
    val conf = Stage.conf(sparkSession)
    val folders = if (model.isServed) Nil else Seq(model.root)
    val paths = folders ++ model.companions.map(_._2) ++ model.origin.source
    val sources = paths.map(Stage.qualified(_, conf))
    if (sources.exists(source => s"$source/".startsWith(s"${Stage.qualified(path, conf)}/"))) {
      throw Usage(
        "This stage reads its model from the folder that it would replace; save elsewhere.")
    }
    val _ = labels
    super.save(path)
  }

  override protected def saveImpl(path: String): Unit = {
    val conf = Stage.conf(sparkSession)
    val files = new Path(path).getFileSystem(conf)
    params.session(sparkSession).save(path)
    // A served model stays on its server, and the Params name it.
    val copy = if (model.isServed) None
    else {
      ModelFiles.copy(model, files, new Path(path, "model"), conf)
      Some(s"model/${ModelFiles.below(model.root, model.path)}".stripSuffix("/"))
    }
    val origin = model.origin
    val manifest =
      Json.obj(
        "formatVersion" -> Stage.FormatVersion,
        "model" -> copy,
        "origin" -> Json.obj(
          "uri" -> origin.uri,
          "version" -> origin.version,
          "fingerprint" -> origin.fingerprint),
        "signature" -> model.signature.filter(_ => !stage.isSet(stage.signature)),
        "tags" -> Some(model.tags).filter(_ => !stage.isSet(stage.tags)),
        "labels" -> Some(labels).filter(_.nonEmpty)
      )
    val out = files.create(new Path(path, Stage.Manifest))
    try out.write(manifest.toString.getBytes(UTF_8))
    finally out.close()
  }
}

private[tfscore] final class StageReader extends MLReader[TfScoreModel] {
  override def load(path: String): TfScoreModel = {
    val conf = Stage.conf(sparkSession)
    val folder = Stage.qualified(path, conf)
    val files = folder.getFileSystem(conf)
    val file = new Path(folder, Stage.Manifest)
    if (!files.exists(file)) {
      throw Usage(
        s"${folder.toUri.getPath} is not a saved TfScoreModel: it has no ${Stage.Manifest}.")
    }
    val manifest = Json.parse(SmallFiles.text(file, conf))
    val found = manifest.path("formatVersion").asInt
    if (found != Stage.FormatVersion) {
      throw Usage(
        s"${folder.toUri.getPath} was saved in format $found, but this tfscore reads format " +
          s"${Stage.FormatVersion}; upgrade tfscore.")
    }
    val stage = withParams(folder)
    stage.savedLabels = Json.optional(manifest, "labels").map { names =>
      SavedLabels(stage.choice, HeldLabels.namesIn(new Reply(names, "the stage's labels")))
    }
    stage.saved = Json.optional(manifest, "model").map { model =>
      // Saving a pipeline in place deletes its folder before any stage is asked to write.
      val copy = new Path(Files.createTempDirectory(Scratch.localDir, "stage-").toUri)
      val local = FileSystem.getLocal(conf).getRaw
      FileUtil.copy(files, new Path(folder, "model"), local, new Path(copy, "model"), false, conf)
      val origin = Json.optional(manifest, "origin").getOrElse {
        Json.obj("uri" -> stage.get(stage.modelPath), "version" -> stage.get(stage.version))
      }
      SavedCopy(
        new Path(copy, model.asText).toString,
        stage.choice,
        stage.get(stage.tokenizer),
        origin.toString,
        Json.optional(manifest, "signature").map(_.asText),
        Json.optional(manifest, "tags").map(Json.strings)
      )
    }
    stage
  }

  /** Spark's own reader would refuse `optimize`, a Param that stages of version 0.1 may hold. */
  private def withParams(folder: Path): TfScoreModel = {
    val metadata = sparkSession.read.text(new Path(folder, "metadata").toString).first()
    val saved = Json.parse(metadata.getString(0))
    val stage = new TfScoreModel(saved.path("uid").asText)
    val params = saved.path("paramMap")
    for ((name, value) <- Json.fields(params) if name != "optimize") {
      val param = stage.getParam(name)
      stage.set(param, param.jsonDecode(value.toString))
    }
    if (params.path("optimize").asBoolean(true)) stage else stage.setEngine("tensorflow")
  }
}
