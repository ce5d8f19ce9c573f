package io.tfscore
package internal
package files

import org.apache.hadoop.fs.Path
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.types.StructType
import org.slf4j.LoggerFactory

import bridge.{Counters, End, Json, OptionValues, Plan, Request, Split, Usage, Words}
import datasource.SampledScans
import hadoop.{Environment, Failures, HadoopHost, PinnedModel}

/** The jobs that write part files. Whatever can be refused is, before the output is touched. */
private[tfscore] object FileJob {
  private val log = LoggerFactory.getLogger("io.tfscore")
  private val Interrupts = "spark.job.interruptOnCancel"
  private val PartitionOverwrite = "spark.sql.sources.partitionOverwriteMode"
  private val Modes = Seq("error", "overwrite", "append", "resume")

  /** What a job takes besides its options. */
  final case class Extras(
      watch: Watch = Watch.Nobody,
      schemaHint: Option[String] = None,
      selection: Option[Selection] = None)

  def predictFiles(
      spark: SparkSession,
      model: PinnedModel,
      inputs: Seq[String],
      output: String,
      options: OptionValues,
      extras: Extras = Extras()): JobResult = Failures.translated {
    val job = new FileJob(spark, model, output, options, extras)
    job.inSession(job.predictFiles(inputs))
  }

  def write(
      df: DataFrame,
      model: PinnedModel,
      output: String,
      options: OptionValues,
      extras: Extras): JobResult = Failures.translated {
    val job = new FileJob(df.sparkSession, model, output, options, extras)
    job.inSession(job.write(df))
  }
}

private final class FileJob(
    spark: SparkSession,
    model: PinnedModel,
    path: String,
    options: OptionValues,
    extras: FileJob.Extras) {
  import FileJob._

  private val started = System.nanoTime
  private val context = spark.sparkContext
  private val env = Environment(spark)
  private val mode = Words.choose("mode", options.json.path("mode").asText("error"), Modes)
  private val shards = Json.optional(options.json, "shards").map { value =>
    if (value.isIntegralNumber && value.canConvertToInt && value.asInt > 0) value.asInt
    else throw Usage(s"shards is $value; expected a whole number of 1 or more.")
  }
  private val readAhead = HadoopHost.readAheadBytes(env.settings.get)
  private val folder = new OutputFolder(path, env.hadoopConf)

  folder.refuseTables(
    mode,
    extras.selection.nonEmpty || spark.conf.get(PartitionOverwrite).equalsIgnoreCase("dynamic"))
  if (mode == "overwrite") extras.selection.foreach(_.refuseOtherRows(folder))
  if (mode == "error" && folder.existed) {
    throw Usage(
      s"The output '${folder.path}' already exists. Choose another folder, or the mode " +
        "overwrite, append or resume.")
  }
  if (mode == "append" && OutputFolder.isUnfinished(folder.names)) {
    throw Usage(s"The output '${folder.path}' is that of a job that has not finished. " +
      s"Finish it, or delete the parts that it added and its ${OutputFolder.StagingPrefix}* marker.")
  }

  def predictFiles(inputs: Seq[String]): JobResult = {
    if (mode == "resume" || mode == "append") checkApart(inputs)
    val all = Listing(inputs, env.hadoopConf)
    val listing = Strays.leaveOut(all, Input.nameFilter(options))
    val host = new HadoopHost(env.hadoopConf)
    try {
      val files = new Requests(spark, env, host, listing)
      val hint =
        extras.schemaHint.map(text =>
          SchemaOption.struct(SchemaOption.resolve(text, env.hadoopConf)))
      val (input, found) = Input.describe(spark, files, options, hint, fedColumns(files))
      val schema = found.after(input.schema)
      val plan = fitted(found.explaining {
        env.plan(Some(model), schema, input.source, End.Files, options)
      })
      protect(plan, all.files.map(_.getPath))
      val read = StructType(plan.inputs.flatMap(schema.lift(_)))
      val folders = found.among(read)
      files.ask(Request.tryFirstRecords(plan, listing.entries))
      val planned = files.tasks(input.splitter, shards)
      val names = partNames(plan, planned.size)
      val (output, tasks) =
        if (mode != "resume") (committed(plan, names), planned)
        else {
          val record =
            ResumeRecord.of(
              model.ref,
              options,
              input,
              listing,
              schema,
              folders,
              plan,
              planned,
              names)
          val resumable = new ResumableOutput(folder, record)
          (resumable, resumable.record.tasks)
        }
      host.close()
      val sizes = tasks.map(_.map(split => split.end - split.start))
      val texts = tasks.map(splits => Split.toText(splits.map(folders.withValues)))
      val rdd = context.parallelize(texts, tasks.size)
      val run = new PartsRun(
        env,
        model,
        plan,
        rdd,
        input.intake(plan),
        sizes.map(_.sum).toVector,
        output,
        extras.watch,
        () => listing.checkUnchanged(env.hadoopConf))
      execute("predict_files", ShownFiles(spark, listing, read))(_ => report(output, run))
    } finally host.close()
  }

  def write(df: DataFrame): JobResult = {
    if (mode == "resume") {
      throw Usage("mode=resume needs input files, which can be read again; use predict_files.")
    }
    if (df.isStreaming) {
      throw Usage("write cannot take a stream; call predict, then writeStream or foreachBatch.")
    }
    val plan = fitted(env.plan(Some(model), df.schema, None, End.Files, options))
    protect(plan, ReadFiles.behind(df))
    // By position, since a DataFrame's names may repeat or hold dots.
    val numbered = SampledScans.checkedFor(plan, df).toDF(df.schema.indices.map(i => s"c$i"): _*)
    val needed = numbered.select(plan.inputs.map(i => col(s"c$i")): _*)
    val earlier =
      extras.selection.filter(_ => mode == "append").toSeq.flatMap(_.earlierParts(folder))
    val result = execute("write", shards.fold(needed)(needed.repartition(_))) { rows =>
      writeRows(plan, rows(), needed.schema)
    }
    extras.selection.foreach(_.record(folder, earlier, result.files))
    result
  }

  private def fitted(plan: Plan): Plan = PartFormats.fit(plan, folder, mode, env)

  private def execute(name: String, input: => DataFrame)(job: Execution.Job): JobResult = {
    val (to, from) = (Failures.redact(folder.path.toString), Failures.redact(model.ref.path))
    Execution(s"tfscore.$name", to, from, input)(job)
  }

  private def writeRows(plan: Plan, rows: RDD[InternalRow], schema: StructType): JobResult = {
    val count = shards.getOrElse(rows.getNumPartitions.max(1))
    // A plan that Spark knows to be empty has no partitions, or one.
    val rdd = if (rows.getNumPartitions == count) rows
    else rows.union(emptyParts(count - rows.getNumPartitions))
    val output = committed(plan, partNames(plan, count))
    val intake = Intake.Rows(schema)
    report(
      output,
      new PartsRun(env, model, plan, rdd, intake, Vector.fill(count)(1L), output, extras.watch))
  }

  private def emptyParts(count: Int) = context.parallelize(Seq.empty[InternalRow], count)

  /** Refuses to replace a folder that holds what the job reads. */
  private def protect(plan: Plan, inputs: => Seq[Path]): Unit =
    if (mode == "overwrite" && folder.existed) {
      val schemas = Json.optional(options.json, "schema").map(_.asText).toSeq ++ extras.schemaHint
      ReadFiles.of(env, model, plan)
        .and("schema", schemas.flatMap(SchemaOption.file(_, env.hadoopConf)).map(_.getPath))
        .and("input", inputs)
        .refuseInside(folder.path, s"'${folder.path}'")
    }

  /** A rerun would take the finished parts for input. */
  private def checkApart(inputs: Seq[String]): Unit = {
    val chain = Iterator.iterate(folder.path)(_.getParent).takeWhile(_ != null).toVector
    val visible = chain.take(chain.takeWhile(path => !Listing.isHidden(path.getName)).size + 1)
    for (input <- visible.find(path => inputs.exists(Listing.covers(_, path, env.hadoopConf)))) {
      throw Usage(s"mode=$mode needs an output outside the input folder '$input'.")
    }
  }

  /** The columns of `schema` that the model would be fed, unless its feeds refuse them. */
  private def fedColumns(files: Requests)(schema: StructType): Option[Seq[Int]] = {
    val binding = Json.fields(options.json).filter(option => Set("feed", "fetch")(option._1))
    val request =
      Request.plan(Some(model.ref), schema, None, End.Files, OptionValues.of(binding: _*))
    try Some(files.ask(request).plan.inputs)
    catch { case Usage(_) => None }
  }

  private def partNames(plan: Plan, count: Int): Seq[String] =
    Request.partNames(plan, count).send(env.process()).toVector

  private def committed(plan: Plan, names: Seq[String]): Output = {
    if (mode == "append" && options.json.has("part_name")) {
      log.warn("part_name is not used in mode append, where each part needs a name of its own.")
    }
    val output = new CommittedOutput(spark, folder, mode, names, plan.extension)
    if (options.json.has("part_name")) output.warnIfNamesAreDropped()
    output
  }

  /** Gives the jobs of `body` a name and the session's settings, as Spark does for a query. */
  def inSession[T](body: => T): T = {
    val description = Option(context.getLocalProperty("spark.job.description"))
    val properties = spark.conf.getAll.filter(_._1.startsWith("spark.sql.")).toSeq ++ Seq(
      "spark.job.description" -> description.getOrElse(s"tfscore: write ${folder.path.getName}"),
      // A task that waits for storage would otherwise outlive its job.
      Interrupts -> Option(context.getLocalProperty(Interrupts)).getOrElse("true"),
      HadoopHost.ReadAheadSetting -> readAhead.toString
    )
    val before = properties.map { case (name, _) => name -> context.getLocalProperty(name) }
    try {
      for ((name, value) <- properties) context.setLocalProperty(name, value)
      body
    } finally for ((name, value) <- before) context.setLocalProperty(name, value)
  }

  private def report(output: Output, run: PartsRun[_]): JobResult = {
    val written = run.run()
    def total(parts: Seq[Part]) = parts.map(_.counters).foldLeft(Counters.zero)(_ + _)
    val files = (output.finished ++ written).sortBy(_.index).map(p => folder.child(p.name).toString)
    val seconds = (System.nanoTime - started) / 1e9
    JobResult(
      total(written),
      total(output.finished),
      files,
      seconds,
      output.finished.size,
      model.ref.origin)
  }
}
