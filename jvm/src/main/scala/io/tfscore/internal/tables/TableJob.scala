package io.tfscore
package internal
package tables

import java.util.{Collections, Locale}

import org.apache.spark.sql.{AnalysisException, DataFrame, Row, SparkSession}
import org.apache.spark.storage.StorageLevel

import bridge.{Counters, Json, OptionValues, Usage, Words}
import files.{FileJob, JobResult}
import hadoop.{Environment, Failures, PinnedModel}
import sql.{Predict, Tally}

/** The rows of a table or a view that a job scores. */
private[tfscore] final case class TableInput(name: String, where: Option[String])

private[tfscore] final case class TableOutput(
    name: String,
    partitionBy: Seq[String],
    checkpoint: Option[String])

/** The jobs that read a table, through Spark's own readers and writers. */
private[tfscore] object TableJob {
  def toTable(
      spark: SparkSession,
      model: PinnedModel,
      input: TableInput,
      output: TableOutput,
      options: OptionValues): JobResult =
    translated(new TableJob(spark, model, input, output, options).run())

  def toFiles(
      spark: SparkSession,
      model: PinnedModel,
      input: TableInput,
      output: String,
      options: OptionValues): JobResult = translated {
    val rows = selected(spark.read.options(reading(options)).table(input.name), input)
    def write() = FileJob.write(rows, model, output, options.only("write"))
    if (input.where.isEmpty) write() else Writer.keepingPartitions(spark)(write())
  }

  private def reading(options: OptionValues) = Json.stringMap(options.json.path("input_options"))

  private def selected(rows: DataFrame, input: TableInput) = input.where.fold(rows)(rows.where(_))

  /** A name or a condition that Spark cannot make sense of is a mistake in the call. */
  private def translated[T](body: => T): T = Failures.translated {
    try body
    catch {
      case e: AnalysisException => throw new TfScoreException("usage", e.getSimpleMessage, e)
    }
  }
}

private final class TableJob(
    spark: SparkSession,
    model: PinnedModel,
    from: TableInput,
    to: TableOutput,
    options: OptionValues) {
  import TableJob.{reading, selected}

  private val started = System.nanoTime
  private val env = Environment(spark)
  private val tally = new Tally(spark.sparkContext)
  private val asked = options.json
  private val writing = Json.stringMap(asked.path("output_options"))
  private val mode = Words.choose(
    "mode for a table",
    asked.path("mode").asText("error"),
    Seq("error", "overwrite", "append"))

  private val input = CatalogTable.of(
    from.name,
    // A stream's options mean nothing to a batch reader, or something else.
    spark.read.options(reading(options).filter(_ => to.checkpoint.isEmpty)).table(from.name)
  )
  private val existing = if (outputExists) Some(load()) else None

  def run(): JobResult = {
    existing.foreach(check)
    to.checkpoint.fold(runOnce())(runFrom)
    JobResult(
      tally.total,
      Counters.zero,
      Nil,
      (System.nanoTime - started) / 1e9,
      0,
      model.ref.origin)
  }

  private def runOnce(): Unit = {
    refuseRows("Choose another table, or --mode overwrite or append.")
    val (rows, fetched) = score(input.rows)
    val target = existing.filter(_ => mode == "overwrite")
    val replacement = for (table <- target; where <- from.where)
      yield new Replacement(table, new Writer(table, writing), where, input.rows, fetched)
    // Spark empties a table of files before it writes, unless it replaces partitions.
    val isEmptiedFirst = target.exists { table =>
      !table.replacesByFilter && (replacement.isEmpty || table.partitionColumns.isEmpty)
    }
    // Only a whole run shows whether there are too many bad rows.
    val bearsBadRows = asked.path("on_error").asText("fail") != "fail"
    val scoresFirst = isEmptiedFirst || bearsBadRows || replacement.exists(_.needsScores)
    try {
      if (scoresFirst) {
        rows.persist(StorageLevel.DISK_ONLY).count()
        tally.check(env)
      }
      replacement.map(_.prepare(rows)).getOrElse { () =>
        val table = existing.getOrElse(create(rows))
        val (writer, fitted) = (new Writer(table, writing), Columns.fitted(rows, table))
        if (target.nonEmpty) writer.replaceAll(fitted) else writer.append(fitted)
      }.apply()
    } finally if (scoresFirst) rows.unpersist(): Unit
    if (!scoresFirst) checkAfterwards()
  }

  private def runFrom(folder: String): Unit = {
    if (mode == "overwrite") {
      throw Usage("--checkpoint adds the rows that are new, so it cannot overwrite. Drop --mode.")
    }
    val job =
      Seq("input-table" -> Some(from.name), "where" -> from.where, "output-table" -> Some(to.name))
    val checkpoint = new Checkpoint(folder, env.hadoopConf, job)
    if (!checkpoint.isUsed) {
      refuseRows(
        "The checkpoint is new, so the whole input would be added to them. Name the checkpoint " +
          "that wrote them, or confirm with --mode append.")
      Incremental.checkHistory(input, reading(options))
    } else if (existing.isEmpty) {
      throw checkpoint.refusal(s"has written to the table '${to.name}', which is gone")
    } else if (mode != "append") existing.foreach(Incremental.checkUnchanged(input, _, checkpoint))
    val made = format.getOrElse(spark.conf.get("spark.sql.sources.default"))
    if (existing.isEmpty && catalogOf(to.name) == "spark_catalog" && Kind.logged(made).isEmpty) {
      throw Incremental.notOnce(to.name)
    }
    val (rows, _) = score(Incremental.read(input, reading(options)))
    val table = existing.getOrElse(create(rows))
    Incremental.run(Columns.fitted(rows, table), table, checkpoint, writing)
  }

  /** The rows as the output takes them, and the names of the columns that the model added. */
  private def score(all: DataFrame): (DataFrame, Seq[String]) = {
    val names = all.columns.toSeq
    val scored = Predict(selected(all, from), model, options.only("predict"), Some(tally))
    val fetched = scored.columns.toSeq.drop(names.size)
    // A table's rows have no order, so scores without their keys would be of no use.
    val kept = Json.optional(asked, "keep").map(keep => Columns.kept(names, Json.strings(keep)))
      .getOrElse(names.filter(name => existing.forall(has(_, name))))
    for (name <- to.partitionBy if Columns.find(names ++ fetched, name).isEmpty) {
      throw Words.unknown("column to partition by:", name, names ++ fetched)
    }
    val levels = existing.fold(to.partitionBy)(table => table.partitioning ++ table.transformed)
    val keys = levels.flatMap(Columns.find(names, _))
    val rows = scored.select(((kept ++ keys).distinct ++ fetched).map(Columns.named): _*)
    (existing.fold(rows)(Columns.fitted(rows, _)), fetched)
  }

  private def has(table: CatalogTable, column: String) =
    Columns.find(table.rows.columns.toSeq, column).nonEmpty

  private def check(table: CatalogTable): Unit = {
    def refuse(why: String) = throw Usage(s"The output table '${table.name}' $why")
    if (table.kind == Kind.View) refuse("is a view. Name a table.")
    if (table.kind == Kind.StreamOutput) {
      refuse("is the output of a streaming query, whose readers would not see our rows.")
    }
    val (own, sources) =
      (CatalogTable.sources(table.rows).flatten, CatalogTable.sources(input.rows))
    def overlaps(name: String) =
      own.exists(other => s"$name/".startsWith(s"$other/") || other.startsWith(s"$name/"))
    val same = sources.count(_.exists(overlaps))
    // A view may look at the output too, to leave out the rows that it has.
    if (same > 0 && (mode == "overwrite" || same == sources.size)) {
      refuse("is also the input. Write to another table.")
    }
    val agrees = to.partitionBy.corresponds(table.partitioning)(_.equalsIgnoreCase(_))
    if (to.partitionBy.nonEmpty && !agrees) {
      val levels = Some(table.partitioning).filter(_.nonEmpty).fold("nothing")(_.mkString(", "))
      refuse(
        s"is partitioned by $levels, and not by ${to.partitionBy.mkString(", ")}. Leave out " +
          "--partition-by to follow the table, or name a new table.")
    }
    for (wanted <- Kind.logged(asked.path("output_format").asText) if wanted != table.kind) {
      refuse(
        s"is not of the format ${wanted.format}. Leave out --output-format, or name a new table.")
    }
  }

  private def refuseRows(cure: String): Unit =
    if (mode == "error" && existing.exists(!_.rows.isEmpty)) {
      throw Usage(s"The output table '${to.name}' already holds rows. $cure")
    }

  /** With `on_error=fail`, all that the totals can show is that every input was null. */
  private def checkAfterwards(): Unit =
    try tally.check(env)
    catch {
      case e: TfScoreException =>
        throw new TfScoreException(
          e.kind,
          s"${e.getMessage} The rows are in '${to.name}' as nulls.")
    }

  /** Empty at first: a job that is killed while it creates a table leaves a folder in the way. */
  private def create(rows: DataFrame): CatalogTable = {
    val empty = spark.createDataFrame(Collections.emptyList[Row](), rows.schema)
    val writer = format.foldLeft(empty.write.options(writing))(_.format(_))
    val keys = to.partitionBy.flatMap(Columns.find(rows.columns.toSeq, _))
    val partitioned = if (keys.isEmpty) writer else writer.partitionBy(keys: _*)
    try partitioned.saveAsTable(to.name)
    catch {
      case e: AnalysisException =>
        throw Usage(
          s"Spark cannot create the table '${to.name}': ${e.getSimpleMessage} Create it first, " +
            s"with the columns ${rows.schema.toDDL}; or write files with --output.")
    }
    load()
  }

  /** That of a new table, unless Spark is to choose. */
  private def format: Option[String] = {
    val ofPath =
      Some("delta").filter(name => to.name.toLowerCase(Locale.ROOT).startsWith(s"$name.`"))
    Json.optional(asked, "output_format").map(_.asText).orElse(ofPath).orElse(Some(
      input.kind).collect {
      case logged: Kind.Logged if catalogOf(from.name) == catalogOf(to.name) => logged.format
    })
  }

  private def catalogOf(table: String): String = {
    val parts = spark.sessionState.sqlParser.parseMultipartIdentifier(table)
    def isCatalog(name: String) =
      name == "spark_catalog" || spark.conf.getOption(s"spark.sql.catalog.$name").nonEmpty
    parts.init.headOption.filter(isCatalog).getOrElse(spark.catalog.currentCatalog())
  }

  /** Delta answers with an error for a path that holds no table yet. */
  private def outputExists: Boolean =
    try spark.catalog.tableExists(to.name)
    catch {
      case e: AnalysisException if e.getMessage.contains("DELTA_MISSING_DELTA_TABLE") => false
    }

  private def load(): CatalogTable = CatalogTable.of(to.name, spark.table(to.name))
}
