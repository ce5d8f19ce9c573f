package io.tfscore
package internal
package files

import scala.util.Try

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.types.{StringType, StructType}

import bridge.{DescribedFiles, Host, Json, OptionValues, Plan, Request, SourceSpec, Split, Words}
import hadoop.Environment
import text.TextOptions

/** A job's files, with their format and schema known. */
private[files] trait Input {
  def schema: StructType

  /** The native reader, unless rows are pushed. */
  def source: Option[SourceSpec]

  /** A reader whose way of dividing files suits this input. */
  def splitter: SourceSpec

  def intake(plan: Plan): Intake[String]
}

private[files] object Input {
  private val Formats = Seq("tfrecord", "text", "parquet", "json", "csv", "binary")

  /**
   * What the files store, and what their folders add.
   *
   * @param hint types that replace or add to the inferred ones
   * @param bind the fed columns of a schema, unless the model's feeds refuse it
   */
  def describe(
      spark: SparkSession,
      files: Requests,
      options: OptionValues,
      hint: Option[StructType],
      bind: StructType => Option[Seq[Int]]): (Input, Folders) = {
    val declared = Json.optional(options.json, "schema").map { schema =>
      if (schema.isTextual) SchemaOption.resolve(schema.asText, files.env.hadoopConf) else schema
    }
    val struct = declared.flatMap(json => Try(Json.schema(json)).toOption)
    val typed = (hint.toSeq ++ struct).flatMap(_.fields.toSeq)
    // As for Spark's readers, a schema may type partition columns; but stored ones come first.
    lazy val sample = Try {
      val names = stored(spark, files.first, options, None, None, _ => Some(Nil)).schema.fieldNames
      names.filter(_ != "_file").toSeq
    }.toOption
    def isStored(name: String) = sample.forall { names =>
      def has(column: String) = names.exists(_.equalsIgnoreCase(column))
      val goesByPosition =
        struct.exists(all => all.size <= names.size && !all.fieldNames.exists(has))
      has(name) || goesByPosition
    }
    def typeOf(name: String) =
      typed.find(_.name.equalsIgnoreCase(name)).filterNot(_ => isStored(name)).map(_.dataType)
    val folders = Folders(spark, files.listing, typeOf)
    val ofFolders = folders.names.filter(typeOf(_).nonEmpty)
    def without(schema: StructType) =
      StructType(schema.filterNot(field => ofFolders.exists(_.equalsIgnoreCase(field.name))))
    val rest = struct.filter(_ => ofFolders.nonEmpty).map(all => Json.of(without(all)))
    val bindAll = (columns: StructType) => bind(folders.after(columns))
    (stored(spark, files, options, rest.orElse(declared), hint.map(without), bindAll), folders)
  }

  private def stored(
      spark: SparkSession,
      files: Requests,
      options: OptionValues,
      declared: Option[JsonNode],
      hint: Option[StructType],
      bind: StructType => Option[Seq[Int]]): Input = {
    val asked = options.json
    val stated = Json.optional(asked, "input_format")
      .map(name => Words.choose("input format", name.asText, Formats))
    if (!stated.contains("binary")) Strays.refuseWorkbooks(files.listing)
    val format = stated.getOrElse(files.ask(Request.detectFormat(files.listing.entries)))
    val formatOptions =
      Json.stringMap(asked.path("input_options")).filterNot(option => isNameFilter(option._1))
    def wanted = ParsedInput.Wanted(
      declared.map(SchemaOption.struct),
      hint.getOrElse(new StructType()),
      Json.strings(asked.path("keep")),
      bind)
    def reading = TextOptions.of(formatOptions, spark.conf.get("spark.sql.session.timeZone"))
    if (format == "text" && stated.isEmpty) TabbedText.refuse(files, reading, wanted)
    if (format == "json" || format == "csv") {
      if (format == "json") ParsedInput.json(spark, files, reading, wanted)
      else ParsedInput.csv(spark, files, reading, wanted)
    } else {
      val found = files.describe(format, formatOptions, declared)
      val hinted = hint.map(types => Json.of(SchemaOption.hinted(found.schema, types)))
      def withHints = files.describe(format, formatOptions, hinted, isInferred = declared.isEmpty)
      new NativeInput(if (hinted.isEmpty) found else withHints)
    }
  }

  /** The glob that the names of a job's files must match, as for Spark's readers. */
  def nameFilter(options: OptionValues): Option[String] =
    Json.stringMap(options.json.path("input_options")).find(o => isNameFilter(o._1)).map(_._2)

  def isNameFilter(option: String): Boolean = option.equalsIgnoreCase("pathGlobFilter")

  private final class NativeInput(described: DescribedFiles) extends Input {
    override val schema: StructType = described.schema
    override val splitter: SourceSpec = described.source
    override val source: Option[SourceSpec] = Some(splitter)
    override def intake(plan: Plan): Intake[String] = Intake.NativeFiles
  }
}

/** Questions to the native library about a job's files. */
private[files] final class Requests(
    spark: SparkSession,
    val env: Environment,
    host: Host,
    val listing: Listing) {
  private val process = env.process()

  /** The same questions, about the first file that is not empty. */
  def first: Requests =
    new Requests(spark, env, host, Listing(listing.files.filter(_.getLen > 0).take(1)))

  def ask[R](request: Request[R]): R = request.send(process, host)

  def describe(
      format: String,
      options: Map[String, String],
      schema: Option[JsonNode],
      isInferred: Boolean = false): DescribedFiles =
    ask(Request.describeFiles(listing.entries, format, options, schema, isInferred))

  /** The splits of each task, of which there is at least one. */
  def tasks(splitter: SourceSpec, shards: Option[Int]): Seq[Seq[Split]] = {
    val context = spark.sparkContext
    val least = spark.sessionState.conf.filesMinPartitionNum
    val slots = TaskSlots(context.getConf, context.defaultParallelism).max(least.getOrElse(1))
    val taskBytes = JavaUtils.byteStringAsBytes(spark.conf.get("spark.sql.files.maxPartitionBytes"))
    def plan(count: Option[Int]) =
      ask(Request.planTasks(splitter, listing.entries, count, slots, taskBytes))
    val even = plan(shards)
    // Only the user knows that a small input is costly enough to divide further.
    val isTooFew = shards.isEmpty && least.exists(even.size < _)
    val all = if (isTooFew) plan(least).filter(_.nonEmpty) else even
    if (all.isEmpty) Seq(Nil) else all
  }

  /** A reader of lines, made without looking at any file. */
  def textSource(split: Boolean): SourceSpec = {
    val schema = Json.of(new StructType().add("value", StringType))
    ask(Request.describeFiles(Nil, "text", Map("split" -> split.toString), Some(schema))).source
  }
}
