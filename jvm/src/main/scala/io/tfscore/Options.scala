package io.tfscore

import scala.annotation.varargs

import org.apache.spark.sql.types.StructType

import internal.bridge.{Json, OptionValues}

/**
 * The options of a call. Each method returns a changed copy.
 *
 * {{{
 * Options().feed("x", "normalize(image, 0, 255)").fetch("digit", "argmax(logits)")
 * }}}
 * In Java, start from `new Options()`.
 */
@SerialVersionUID(1L)
final class Options private (private val text: String) extends Serializable {
  def this() = this("{}")

  /** The signature to run; a lone signature, or `serving_default`, needs no name. */
  def signature(key: String): Options = set("signature", key)

  /** The tags of the graph to load. */
  @varargs def tags(tags: String*): Options = set("tags", tags)

  /** The version to take from a server or a folder of numbered versions; by default the highest. */
  def version(version: Long): Options = set("version", version)

  /** The label of a served model's version, in place of `version`. */
  def versionLabel(label: String): Options = set("version_label", label)

  /** Libraries of custom ops, which are shipped to the executors. */
  @varargs def opLibraries(paths: String*): Options = set("op_libraries", paths)

  /** What runs the graph: `auto` (the default), `tensorflow` or `onnxruntime`. */
  def engine(engine: String): Options = set("engine", engine)

  /**
   * The least precision to accept: `float32` (the default: the model's own types), `float16` on a
   * GPU, or `bfloat16` or `int8` on a CPU. Where one gains nothing, `float32` runs;
   * [[Report.precision]] says what did.
   */
  def precision(precision: String): Options = set("precision", precision)

  /** A `tokenizer.json` or its folder, for `tokenize`; by default the one beside the model. */
  def tokenizer(path: String): Options = set("tokenizer", path)

  /** Scores with a model whose results change from call to call, which is otherwise refused. */
  def allowRandom(allow: Boolean): Options = set("allow_random", allow)

  /** Adds a feed: the model's `input` gets `spec`, a column or a function of columns. */
  def feed(input: String, spec: String): Options = feed(input -> spec)

  /** Adds feeds, as `input -> spec`. */
  def feed(feeds: (String, String)*): Options = append("feed", feeds)

  /** Adds a fetch: the new `column` holds `spec`, an output or a function of one. */
  def fetch(column: String, spec: String): Options = fetch(column -> spec)

  /** Adds fetches, as `column -> spec`, in the order of their columns. */
  def fetch(fetches: (String, String)*): Options = append("fetch", fetches)

  /** The rows in one call of the model; by default it is chosen by measurement. */
  def batchSize(rows: Int): Options = set("batch_size", rows)

  /** What becomes of a bad row: `fail` (the default), `keep` or `skip`. */
  def onError(policy: String): Options = set("on_error", policy)

  /** How many bad rows are borne; -1 for no limit. */
  def maxErrors(rows: Long): Options = set("max_errors", rows)

  /** Another name for the column `_error`, which `keep` adds. */
  def errorColumn(name: String): Options = set("error_column", name)

  /** `tfrecord`, `text`, `parquet`, `json` or `csv`; by default it is detected. */
  def inputFormat(format: String): Options = set("input_format", format)

  /** Adds an option of the input format. */
  def inputOption(key: String, value: String): Options = put("input_options", key, value)

  /** The schema of the input files. */
  def schema(schema: StructType): Options = set("schema", schema.json)

  /** The same as DDL, as `struct<...>`, as JSON, or as the path of a GDMix metadata file. */
  def schema(schema: String): Options = set("schema", schema)

  /** Writes exactly this many parts. */
  def shards(count: Int): Options = set("shards", count)

  /** The input columns to write before the fetched ones. */
  @varargs def keep(columns: String*): Options = set("keep", columns)

  /** `json` (the default), `text`, `csv`, `avro`, `parquet` or `tfrecord`. */
  def outputFormat(format: String): Options = set("output_format", format)

  /** Adds an option of the output format. */
  def outputOption(key: String, value: String): Options = put("output_options", key, value)

  /** The codec of the part files. */
  def compression(codec: String): Options = set("compression", codec)

  /** For an output that exists: `error` (the default), `overwrite`, `append` or `resume`. */
  def mode(mode: String): Options = set("mode", mode)

  /** A fixed layout of the output records, such as `gdmix`. */
  def layout(layout: String): Options = set("layout", layout)

  /** Adds an option of the layout. */
  def layoutOption(key: String, value: String): Options = put("layout_options", key, value)

  /** The names of the part files: a template with `{index}` and `{count}`. */
  def partName(template: String): Options = set("part_name", template)

  /** The rows of the input table to score, in SQL. */
  def where(condition: String): Options = set("where", condition)

  /** The partition columns of a new output table. */
  @varargs def partitionBy(columns: String*): Options = set("partition_by", columns)

  /** A folder that remembers how far the input table was scored, so that only new rows are. */
  def checkpoint(folder: String): Options = set("checkpoint", folder)

  override def equals(other: Any): Boolean = other match {
    case that: Options => json == that.json
    case _ => false
  }

  override def hashCode: Int = json.hashCode

  // Values may hold credentials.
  override def toString: String = values.names.mkString("Options(", ", ", ")")

  private[tfscore] def values: OptionValues = OptionValues(text)

  private def json = values.json

  private def set(name: String, value: Any): Options = {
    val changed = json
    changed.replace(name, Json.of(value))
    Options.of(OptionValues.fromJson(changed))
  }

  private def append(name: String, pairs: Seq[(String, String)]): Options =
    set(name, Json.elements(json.path(name)) ++ pairs.map(Json.of))

  private def put(name: String, key: String, value: String): Options =
    set(name, Json.obj(Json.fields(json.path(name)) :+ (key -> Json.of(value)): _*))
}

object Options {

  /** No options. */
  def apply(): Options = new Options()

  private[tfscore] def of(values: OptionValues): Options = new Options(values.text)
}
