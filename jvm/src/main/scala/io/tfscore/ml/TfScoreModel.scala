package io.tfscore
package ml

import org.apache.spark.ml.Transformer
import org.apache.spark.ml.param._
import org.apache.spark.ml.util.{
  DefaultParamsWritable,
  Identifiable,
  MLReadable,
  MLReader,
  MLWriter
}
import org.apache.spark.sql.{DataFrame, Dataset, SparkSession}
import org.apache.spark.sql.types.StructType

import internal.bridge.{HeldLabels, Json, OptionValues, Origin, Request, Usage}
import internal.hadoop.{Environment, Failures}

/**
 * `predict` as a stage of a Spark ML pipeline. The Params are the options of `load` and `predict`.
 *
 * A saved stage holds a copy of the model's files and of its labels, and scores with those once it
 * is loaded.
 */
final class TfScoreModel(override val uid: String) extends Transformer with DefaultParamsWritable {
  def this() = this(Identifiable.randomUID("TfScoreModel"))

  val modelPath: Param[String] = TextParam(this, "modelPath", "where the model is")
  val signature: Param[String] = TextParam(this, "signature", "the signature to run")
  val tags = new StringArrayParam(this, "tags", "the tags of the graph to load")
  val version = new LongParam(this, "version", "the version to load from a folder of versions")
  val versionLabel: Param[String] = TextParam(this, "versionLabel", "a served version's label")
  val opLibraries = new StringArrayParam(this, "opLibraries", "libraries of custom ops")
  val engine: Param[String] = TextParam(this, "engine", "auto, tensorflow or onnxruntime")
  val precision: Param[String] =
    TextParam(this, "precision", "float32, float16 (on a GPU), or bfloat16 or int8 (on a CPU)")
  val tokenizer: Param[String] = TextParam(this, "tokenizer", "a tokenizer.json or its folder")
  val allowRandom =
    new BooleanParam(this, "allowRandom", "whether results may change between calls")
  val feed = new StringArrayParam(this, "feed", "the feeds, each as input=spec")
  val fetch = new StringArrayParam(this, "fetch", "the new columns in order, each as column=spec")
  val batchSize = new IntParam(this, "batchSize", "the rows in one call of the model")
  val onError: Param[String] =
    TextParam(this, "onError", "what becomes of a bad row: fail, keep or skip")
  val maxErrors = new LongParam(this, "maxErrors", "the bad rows borne by a task; -1 for no limit")
  val errorColumn: Param[String] = TextParam(this, "errorColumn", "another name for _error")

  def setModelPath(value: String): this.type = set(modelPath, value)
  def setSignature(value: String): this.type = set(signature, value)
  def setTags(value: Array[String]): this.type = set(tags, value)
  def setVersion(value: Long): this.type = set(version, value)
  def setVersionLabel(value: String): this.type = set(versionLabel, value)
  def setOpLibraries(value: Array[String]): this.type = set(opLibraries, value)
  def setEngine(value: String): this.type = set(engine, value)
  def setPrecision(value: String): this.type = set(precision, value)
  def setTokenizer(value: String): this.type = set(tokenizer, value)
  def setAllowRandom(value: Boolean): this.type = set(allowRandom, value)
  def setFeed(value: Array[String]): this.type = set(feed, value)
  def setFeed(feeds: (String, String)*): this.type = setFeed(joined(feeds))
  def setFetch(value: Array[String]): this.type = set(fetch, value)
  def setFetch(fetches: (String, String)*): this.type = setFetch(joined(fetches))
  def setBatchSize(value: Int): this.type = set(batchSize, value)
  def setOnError(value: String): this.type = set(onError, value)
  def setMaxErrors(value: Long): this.type = set(maxErrors, value)
  def setErrorColumn(value: String): this.type = set(errorColumn, value)

  def getModelPath: String = $(modelPath)
  def getSignature: String = $(signature)
  def getTags: Array[String] = $(tags)
  def getVersion: Long = $(version)
  def getVersionLabel: String = $(versionLabel)
  def getOpLibraries: Array[String] = $(opLibraries)
  def getEngine: String = $(engine)
  def getPrecision: String = $(precision)
  def getTokenizer: String = $(tokenizer)
  def getAllowRandom: Boolean = $(allowRandom)
  def getFeed: Array[String] = $(feed)
  def getFetch: Array[String] = $(fetch)
  def getBatchSize: Int = $(batchSize)
  def getOnError: String = $(onError)
  def getMaxErrors: Long = $(maxErrors)
  def getErrorColumn: String = $(errorColumn)

  override def transform(dataset: Dataset[_]): DataFrame =
    model(dataset.sparkSession).predict(dataset, scoring(dataset.sparkSession))

  override def transformSchema(schema: StructType): StructType =
    model(SparkSession.active).schemaOf(schema, scoring(SparkSession.active))

  override def copy(extra: ParamMap): TfScoreModel = {
    val copied = defaultCopy[TfScoreModel](extra)
    copied.saved = saved
    copied.savedLabels = savedLabels
    copied.standIn = standIn
    copied
  }

  override def write: MLWriter = new StageWriter(this, super.write)

  /** The copy that this stage was loaded with. It is used until another model is chosen. */
  private[tfscore] var saved: Option[SavedCopy] = None

  /** The same for the files that `label` names. */
  private[tfscore] var savedLabels: Option[SavedLabels] = None

  private[tfscore] var standIn: Option[StandIn] = None

  private[tfscore] def savedCopy: Option[SavedCopy] = saved.filter(_.choice == choice)

  private[tfscore] def choice: (Option[String], Option[Long]) = (get(modelPath), get(version))

  private[tfscore] def model(spark: SparkSession): Model = {
    val (copy, made) = (savedCopy, standIn.filter(_.choice == choice))
    val path = copy.map(_.path).orElse(made.map(_.path)).orElse(get(modelPath)).getOrElse {
      throw Usage("This TfScoreModel has no model; set its modelPath.")
    }
    val options = OptionValues.of(
      Origin.OptionName -> copy.map(_.origin).orElse(made.map(_.origin)).map(Json.parse),
      "signature" -> get(signature).orElse(copy.filter(_ => !isSet(tags)).flatMap(_.signature)),
      "tags" -> get(tags).map(_.toVector).orElse(copy.flatMap(_.tags)),
      "version" -> get(version).filter(_ => copy.isEmpty),
      "version_label" -> get(versionLabel),
      "op_libraries" -> get(opLibraries).map(_.toVector),
      "engine" -> get(engine),
      "precision" -> get(precision),
      "allow_random" -> get(allowRandom),
      "tokenizer" -> get(tokenizer).filterNot(named => copy.exists(_.tokenizer.contains(named)))
    )
    TfScore.load(spark, path, Options.of(options))
  }

  private[tfscore] def heldLabels(spark: SparkSession): HeldLabels = Failures.translated {
    val known = savedLabels.filter(_.choice == choice).map(_.names).getOrElse(Map.empty)
    Environment(spark).ask(Request.holdLabels(OptionValues.of("fetch" -> pairs(fetch)), known))
  }

  private def scoring(spark: SparkSession): Options = Options.of(OptionValues.of(
    "feed" -> pairs(feed),
    "fetch" -> (if (savedLabels.isEmpty) pairs(fetch) else heldLabels(spark).fetch),
    "batch_size" -> get(batchSize),
    "on_error" -> get(onError),
    "max_errors" -> get(maxErrors),
    "error_column" -> get(errorColumn)
  ))

  private def joined(pairs: Seq[(String, String)]): Array[String] = pairs.map {
    case (target, _) if target.contains("=") =>
      throw Usage(s"In a TfScoreModel, the name '$target' cannot hold '='.")
    case (target, spec) => s"$target=$spec"
  }.toArray

  private def pairs(param: StringArrayParam): Option[Seq[(String, String)]] =
    get(param).map(_.toVector.map { entry =>
      entry.split("=", 2) match {
        case Array(target, spec) => target.trim -> spec.trim
        case _ => throw Usage(s"Each ${param.name} reads target=spec, but one is '$entry'.")
      }
    })
}

object TfScoreModel extends MLReadable[TfScoreModel] {
  override def read: MLReader[TfScoreModel] = new StageReader

  override def load(path: String): TfScoreModel = super.load(path)
}
