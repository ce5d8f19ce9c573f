package io.tfscore
package internal
package cli

import scala.util.Try

import bridge.{Json, OptionValues, Usage, Words}
import files.{FileJob, ProgressLine}
import tables.TableJob

/** `tfscore predict`. */
private[cli] object Predict extends Command {
  override val name = "predict"
  override val purpose = "score files or a table, and write part files or a table"
  override val synopsis = "--model DIR --input PATH --output DIR [FLAG]..."

  override val flags: Seq[Flag] = Seq(
    Flag(
      "model",
      "DIR",
      "a model, a folder of versions, a Keras file, a URI of MLflow's, or grpc://HOST:PORT/NAME",
      aliases = Seq("export-dir")),
    Flag("input", "PATH", "a file, a folder or a quoted glob", true),
    Flag("output", "DIR", "the folder for the part files"),
    Flag("feed", "INPUT=SPEC", "what an input of the model gets", true),
    Flag("fetch", "COLUMN=SPEC", "what an output column holds", true),
    Flag("keep", "COLUMN,...", "input columns to write before the fetched ones; '*' for all", true),
    Flag(
      "input-format",
      "FORMAT",
      "tfrecord, text, parquet, json, csv or binary; detected by default"),
    pairs("input-options", "an option of the input format"),
    Flag("schema", "SCHEMA", "the input's columns: DDL, struct<...>, or a GDMix metadata file"),
    Flag("output-format", "FORMAT", "json (the default), text, csv, avro, parquet or tfrecord"),
    pairs("output-options", "an option of the output format"),
    Flag("compression", "CODEC", "the codec of the part files"),
    Flag("layout", "LAYOUT", "a fixed layout of the records, such as gdmix"),
    pairs("layout-options", "an option of the layout"),
    Flag("part-name", "TEMPLATE", "the parts' names, with {index} and {count}"),
    Flag("shards", "N", "write exactly N parts"),
    Flag("mode", "MODE", "error (the default), overwrite, append or resume"),
    Flag("on-error", "POLICY", "for a bad row: fail (the default), keep or skip"),
    Flag("max-errors", "N", "the most bad rows to bear; 1000 by default, -1 for no limit"),
    Flag("error-column", "NAME", "another name for the column _error"),
    Flag("batch-size", "N", "rows in one call of the model; measured by default")
  ) ++
    TableFlags.flags ++ ModelFlags.choosing ++ ModelFlags.running ++ Seq(
      Flag("input-mapping", "JSON", "TensorFlowOnSpark's feeds: column to tensor"),
      Flag("output-mapping", "JSON", "TensorFlowOnSpark's fetches: tensor to column"),
      Flag("schema-hint", "SCHEMA", "types for some columns; the others are inferred"),
      Flag("json", "", "print the report as JSON"),
      Launch.master
    )

  override val examples: String =
    """  tfscore predict --model models/digits --input 'mnist/part-*' --output digits \
      |      --feed 'conv2d_input=normalize(image, 0, 255)' --fetch 'digit=argmax(logits)' \
      |      --keep label --output-format text --shards 2
      |
      |  tfscore predict --model hdfs:///models/ctr --input s3a://logs/day=1 --output s3a://ctr/1 \
      |      --keep id --output-format parquet --on-error skip --mode resume --master yarn
      |
      |  tfscore predict --model models/ctr --input-table events --where "day = '2026-12-25'" \
      |      --output-table scores --partition-by day --keep id --mode overwrite""".stripMargin

  override def run(arguments: Arguments): Unit = {
    val modelPath = arguments.required("model")
    TableFlags.check(arguments)
    val (fromTable, toTable) = (arguments.get("input-table"), arguments.get("output-table"))
    if (fromTable.isEmpty) arguments.required("input")
    val output = toTable.getOrElse(arguments.required("output"))
    val (loading, scoring) = (ModelFlags.options(arguments), options(arguments))
    val report = Launch.withSpark(arguments) { spark =>
      val model = ModelSource(modelPath, loading.values, hadoop.Environment(spark)) {
        (path, values) => TfScore.load(spark, path, Options.of(values))
      }
      val line = ProgressLine()
      val extras = FileJob.Extras(line, arguments.get("schema-hint"))
      val inputs = arguments.all("input")
      try new Report((fromTable, toTable) match {
          case (Some(from), Some(to)) =>
            TableJob.toTable(spark, model.pinned, from, to, scoring, line)
          case (Some(from), _) => TableJob.toFiles(spark, model.pinned, from, output, scoring, line)
          case _ => FileJob.predictFiles(spark, model.pinned, inputs, output, scoring, extras)
        })
      finally line.close()
    }
    if (arguments.has("json")) println(report.json.toString)
    else println(summary(report, output, toTable.nonEmpty, scoring))
  }

  private def pairs(name: String, help: String): Flag =
    Flag(name, "KEY=VALUE", help, true, Seq(name.stripSuffix("s")))

  private def options(arguments: Arguments): OptionValues = {
    def option(flag: String, value: Option[Any]) = flag.replace('-', '_') -> value
    def present[T](values: Seq[T]) = Some(values).filter(_.nonEmpty)
    def specs(flag: String) = arguments.pairs(flag).map { case (to, spec) => to -> spec.trim }
    val texts = Seq("input-format", "schema", "output-format", "compression", "layout") ++
      Seq("part-name", "mode", "on-error", "error-column", "where", "checkpoint")
    val maps = Seq("input-options", "output-options", "layout-options")
    val fields = texts.map(flag => option(flag, arguments.get(flag))) ++
      maps.map(flag => option(flag, present(arguments.pairs(flag)).map(mapOf))) ++
      Seq("shards", "batch-size").map(flag => option(flag, arguments.int(flag))) ++
      Seq(
        option("max-errors", arguments.long("max-errors")),
        option("keep", present(arguments.list("keep"))),
        option("partition-by", present(arguments.list("partition-by"))),
        option("feed", present(specs("feed") ++ mapping(arguments, "input-mapping"))),
        option("fetch", present(specs("fetch") ++ mapping(arguments, "output-mapping")))
      )
    OptionValues.of(fields: _*)
  }

  private def mapOf(pairs: Seq[(String, String)]): Map[String, String] = pairs.toMap

  /** TensorFlowOnSpark writes `source: target`, the other way round from a feed or a fetch. */
  private def mapping(arguments: Arguments, flag: String): Seq[(String, String)] =
    arguments.all(flag).flatMap { text =>
      val fields = Try(Json.parse(text)).toOption.filter(_.isObject).map(Json.fields)
      val names = fields.filter(_.forall(_._2.isTextual)).getOrElse {
        throw Usage(s"""--$flag takes a JSON object such as '{"from": "to"}'; found '$text'.""")
      }
      names.map { case (source, target) => target.asText -> source }
    }

  private def summary(
      report: Report,
      output: String,
      isTable: Boolean,
      options: OptionValues): String = {
    import Words.{count, number, seconds}
    val skips = options.json.path("on_error").asText == "skip"
    val listed =
      if (isTable) "--on-error keep shows why" else s"see ${output.stripSuffix("/")}/_errors"
    val reasons = options.json.path("error_column").asText("_error")
    val bad = if (skips) s"skipped; $listed" else s"kept; see $reasons"
    val stages = Seq(
      "read" -> report.readSeconds,
      "decode" -> report.decodeSeconds,
      "model" -> report.modelSeconds,
      "encode" -> report.encodeSeconds,
      "write" -> report.writeSeconds)
    val nulls = report.nullColumns.toSeq.sortBy { case (name, rows) => (-rows, name) }
    val shown = nulls.take(5).map { case (name, rows) => s"$name: ${number(rows)}" }
    val nullColumns =
      if (nulls.isEmpty) "" else shown.mkString(" (", ", ", if (nulls.size > 5) ", ...)" else ")")
    val ran = Seq(report.engine, report.device, report.precision).mkString(", ")
    val notes = Seq(
      report.resumedParts.toLong -> s"${count(report.resumedParts.toLong, "part")} from an earlier run",
      report.nullRows ->
        s"${count(report.nullRows, "row")} with a null input$nullColumns, and so null outputs",
      report.failedRows -> s"${count(report.failedRows, "bad row")} $bad",
      report.truncatedRows ->
        s"${count(report.truncatedRows, "text")} cut short (tokenize(COLUMN, N) keeps N tokens)",
      report.lostBytes -> s"${count(report.lostBytes, "byte")} lost to damaged files"
    )
    val place = if (isTable) "the table" else s"${count(report.files.size.toLong, "part")} in"
    val head =
      s"Wrote ${count(report.rows, "row")} to $place " +
        s"$output (${seconds(report.seconds)}, ${number(report.rowsPerSecond.round)} rows/s)."
    val times = stages.map { case (stage, time) => s"$stage ${seconds(time)}" }.mkString(", ")
    val model = Words.model(report.modelUri, report.modelVersion, report.modelFingerprint)
    val details = notes.collect { case (amount, note) if amount > 0 => note } ++
      report.precisionNote ++ Seq(s"model: $model", s"task time: $times ($ran)")
    (head +: details).mkString("\n  ")
  }
}
