package io.tfscore
package internal
package tables

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.{AnalysisException, DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap

import bridge.{Counters, Json, OptionValues, Usage, Words}
import files.{FileJob, JobResult, ReadFiles, Selection, Watch}
import hadoop.{Environment, Failures, PinnedModel}
import sql.Predict

/** The jobs that read a table, through Spark's own readers and writers. */
private[tfscore] object TableJob {
  def toTable(
      spark: SparkSession,
      model: PinnedModel,
      input: String,
      output: String,
      options: OptionValues,
      watch: Watch): JobResult =
    translated(new TableJob(spark, model, input, output, options, watch).run())

  def toFiles(
      spark: SparkSession,
      model: PinnedModel,
      input: String,
      output: String,
      options: OptionValues,
      watch: Watch): JobResult = translated {
    val rows = spark.read.options(reading(options)).table(input)
    val selection =
      text(options, "where").map(where => Selection(where, Condition.isFixed(where, rows)))
    val extras = FileJob.Extras(watch, selection = selection)
    FileJob.write(selected(rows, options), model, output, options.only("write"), extras)
  }

  private def text(options: OptionValues, name: String) =
    Json.optional(options.json, name).map(_.asText)

  private def reading(options: OptionValues) = Json.stringMap(options.json.path("input_options"))

  private def selected(rows: DataFrame, options: OptionValues) =
    text(options, "where").fold(rows)(rows.where(_))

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
    from: String,
    to: String,
    options: OptionValues,
    watch: Watch) {
  import TableJob.{reading, selected, text}

  private val started = System.nanoTime
  private val env = Environment(spark)
  private val scores = new Scores(spark, env, watch)
  private val asked = options.json
  private val where = text(options, "where")
  private val checkpoint = text(options, "checkpoint")
  private val format = text(options, "output_format")
  private val partitionBy = Json.strings(asked.path("partition_by"))
  private val writing = new WriteOptions(Json.stringMap(asked.path("output_options")))
  private val mode = Words.choose(
    "mode for a table",
    asked.path("mode").asText("error"),
    Seq("error", "overwrite", "append"))
  private val overwrites = mode == "overwrite"

  // A stream's options mean nothing to a batch reader, or something else.
  private val input =
    CatalogTable.of(
      from,
      spark.read.options(reading(options).filter(_ => checkpoint.isEmpty)).table(from))
  private val existing = CatalogTable.find(spark, to)
  private lazy val fresh = new NewTable(spark, to, format, input, writing)

  def run(): JobResult = {
    existing.foreach(check)
    checkpoint.fold(Failures.sayingWhatIsWritten(leftByFailure)(runOnce()))(runFrom)
    val seconds = (System.nanoTime - started) / 1e9
    JobResult(scores.total, Counters.zero, Nil, seconds, 0, model.ref.origin)
  }

  /** A database, for one, commits each task's rows by themselves. */
  private def leftByFailure: String =
    if (CatalogTable.find(spark, to).exists(_.kind.isInstanceOf[Kind.Other])) {
      s"Unless its connector commits all or nothing, the table '$to' may keep the rows of " +
        "finished tasks, with results in the lower precision."
    } else s"Nothing was committed to the table '$to'."

  private def runOnce(): Unit = {
    refuseRows("Choose another table, or --mode overwrite or append.")
    val (scored, fetched) = score(input.rows)
    into(scored, isNeeded = false) { (table, rows) =>
      val writer = writerOf(table)
      val replaces = overwrites && existing.nonEmpty
      if (replaces && table.kind.isInstanceOf[Kind.Files]) protect(table)
      val replacement = where.filter(_ => replaces)
        .map(new Replacement(table, writer, _, input.rows, rows, fetched))
      // A database, for one, is emptied before it is written.
      val isEmptiedFirst = replaces && table.kind == Kind.Other(replacesByFilter = false)
      val isRepeat = writing.transaction.exists { case (app, version) =>
        writer.hasBatch(app, version).contains(true)
      }
      // Which partitions get rows may depend on which rows are skipped.
      val readsTwice = replacement.exists(_.needsScores || scores.tally.plan.skipsBadRows)
      if (!isRepeat) scores.checked(rows, writer, isEmptiedFirst || readsTwice) {
        replacement match {
          case Some(some) => some.write()
          case None if replaces || writing.values.contains("replaceWhere") =>
            writer.replaceAll(rows)
          case None => writer.append(rows)
        }
      }
    }
  }

  private def runFrom(folder: String): Unit = {
    if (overwrites) {
      throw Usage("--checkpoint adds the rows that are new, so it cannot overwrite. Drop --mode.")
    }
    for (condition <- where if !Condition.isFixed(condition, input.rows)) {
      throw Usage(
        "--checkpoint looks at each row once, but this --where depends on the clock, a variable " +
          "or a subquery, so a row that it rejects today would never be scored. Give a condition " +
          "on the row's own values; or drop --checkpoint, and use --mode overwrite.")
    }
    val job = Seq("input-table" -> Some(from), "where" -> where, "output-table" -> Some(to))
    val state = new Checkpoint(folder, env.hadoopConf, job)
    if (!state.isUsed) {
      refuseRows(
        "The checkpoint is new, so the whole input would be added to them. Name the checkpoint " +
          "that wrote them, or confirm with --mode append.")
    } else if (existing.isEmpty) {
      throw state.refusal(s"has written to the table '$to', which is gone")
    } else if (mode != "append" && state.hasWritten && existing.exists(_.rows.isEmpty)) {
      throw state.refusal(s"has written to the table '$to', which is now empty")
    }
    if (existing.fold(fresh.wouldBePlainFiles)(!_.kind.isInstanceOf[Kind.Logged])) {
      throw Incremental.notOnce(to)
    }
    val stream = new Incremental(input, CaseInsensitiveMap(reading(options)), state)
    val (scored, fetched) = score(stream.rows)
    val kept = scored.columns.toSeq.diff(fetched).map(Columns.named)
    val keysOf = (rows: DataFrame) => selected(rows, options).select(kept: _*)
    val changes = InputChanges.of(stream, keysOf, where.nonEmpty, isConfirmed = mode == "append")
    changes.checkAtStart()
    into(scored, state.isUsed) { (table, rows) =>
      stream.run(rows, table, writerOf(table), scores, changes)
    }
  }

  private def writerOf(table: CatalogTable) = new Writer(table, writing, () => scores.check())

  /** Gives `write` the output table, and the rows as it takes them. */
  private def into(
      rows: DataFrame,
      isNeeded: => Boolean)(write: (CatalogTable, DataFrame) => Unit): Unit = {
    def fill(table: CatalogTable): Unit = {
      val hasMore = !rows.columns.forall(has(table, _))
      val job = WriteOptions.Job(overwrites, where.nonEmpty, checkpoint.nonEmpty, hasMore)
      writing.check(table, job, isNew = existing.isEmpty)
      write(table, Columns.fitted(rows, table, writing.addsColumns(table)))
    }
    existing.fold(fresh.filled(rows.schema, partitionBy, isNeeded)(fill))(fill)
  }

  /** The kept and the fetched columns, and the names of the fetched ones. */
  private def score(all: DataFrame): (DataFrame, Seq[String]) = {
    val names = all.columns.toSeq
    val scored = Predict(selected(all, options), model, options.only("predict"), Some(scores.tally))
    val fetched = scored.columns.toSeq.drop(names.size)
    // A table's rows have no order, so scores without their keys would be of no use.
    val kept = Json.optional(asked, "keep").map(keep => Columns.kept(names, Json.strings(keep)))
      .getOrElse(names.filter(name => existing.forall(has(_, name))))
    for (name <- partitionBy if Columns.find(names ++ fetched, name).isEmpty) {
      throw Words.unknown("column to partition by:", name, names ++ fetched)
    }
    val levels = existing.fold(partitionBy)(table => table.partitioning ++ table.transformed)
    val keys = levels.flatMap(Columns.find(names, _))
    (scored.select(((kept ++ keys).distinct ++ fetched).map(Columns.named): _*), fetched)
  }

  private def has(table: CatalogTable, column: String) =
    Columns.find(table.rows.columns.toSeq, column).nonEmpty

  private def protect(table: CatalogTable): Unit = {
    val folders =
      CatalogTable.sources(selected(input.rows, options)).flatten.filter(_.contains(":/"))
    val read = ReadFiles.of(env, model, scores.tally.plan).and("input", folders.map(new Path(_)))
    table.locations.foreach(read.refuseInside(_, s"table '$to'"))
  }

  private def check(table: CatalogTable): Unit = {
    def refuse(why: String) = throw Usage(s"The output table '${table.name}' $why")
    if (table.kind == Kind.View) refuse("is a view. Name a table.")
    if (table.kind == Kind.StreamOutput) {
      refuse("is the output of a streaming query, whose readers would not see our rows.")
    }
    val own = CatalogTable.sources(table.rows).flatten
    val sources =
      CatalogTable.sources(if (overwrites) selected(input.rows, options) else input.rows)
    def overlaps(name: String) =
      own.exists(other => s"$name/".startsWith(s"$other/") || other.startsWith(s"$name/"))
    val same = sources.count(_.exists(overlaps))
    // A view may look at the output too, to leave out the rows that it has.
    if (same > 0 && (overwrites || same == sources.size)) {
      refuse("is also the input. Write to another table.")
    }
    val agrees = partitionBy.corresponds(table.partitioning)(_.equalsIgnoreCase(_))
    if (partitionBy.nonEmpty && !agrees) {
      val levels = Some(table.partitioning).filter(_.nonEmpty).fold("nothing")(_.mkString(", "))
      refuse(
        s"is partitioned by $levels, and not by ${partitionBy.mkString(", ")}. Leave out " +
          "--partition-by to follow the table, or name a new table.")
    }
    for (wanted <- format.flatMap(Kind.logged) if wanted != table.kind) {
      refuse(
        s"is not of the format ${wanted.format}. Leave out --output-format, or name a new table.")
    }
  }

  private def refuseRows(cure: String): Unit =
    if (mode == "error" && existing.exists(!_.rows.isEmpty)) {
      throw Usage(s"The output table '$to' already holds rows. $cure")
    }
}
