package io.tfscore
package internal
package files

import java.util.Locale

import org.apache.spark.sql.{Encoders, SparkSession}
import org.apache.spark.sql.execution.datasources.csv.CSVFileFormat
import org.apache.spark.sql.execution.datasources.json.JsonFileFormat
import org.apache.spark.sql.types.{
  BinaryType,
  DoubleType,
  MetadataBuilder,
  NullType,
  NumericType,
  StringType,
  StructField,
  StructType
}

import bridge.{Plan, SourceSpec, Split, Usage}
import text._

/** JSON Lines or CSV, which the JVM parses. Its files are dealt to tasks as any others are. */
private[files] final class ParsedInput private (
    files: Requests,
    format: TextFormat,
    columns: StructType,
    isDivisible: Boolean)
    extends Input {
  import ParsedInput.FileColumn

  override val schema: StructType =
    if (columns.fieldNames.contains(FileColumn)) columns
    else columns.add(FileColumn, StringType, nullable = true, ParsedInput.Provided)

  override val source: Option[SourceSpec] = None

  override def splitter: SourceSpec = files.textSource(isDivisible)

  override def intake(plan: Plan): Intake[String] = {
    // The inputs beyond the schema are partition columns, which the native library adds.
    val pushed = StructType(plan.inputs.flatMap(schema.lift(_)))
    val needed = StructType(columns.filter(column => pushed.fieldNames.contains(column.name)))
    val reading = format match {
      case csv: CsvFormat => csv.copy(keepsAll = plan.takesAll && !csv.isDeclared)
      case _ => format
    }
    Intake.ParsedFiles(new RowReader(files.env, reading, needed, pushed))
  }
}

private[files] object ParsedInput {
  private val FileColumn = "_file"

  /** Marks a column that `keep=["*"]` leaves out. */
  private val Provided = new MetadataBuilder().putBoolean("tfscore.provided", true).build()
  private val FilesSampled = 8
  private val RowsSampled = 10000
  private val Compressed = Seq(".bz2", ".zst", ".zstd", ".lz4", ".snappy")

  /** Up to this size the driver reads the files itself, sooner than start a job. */
  private val MostDriverBytes = 1L << 20

  /** Up to this size a CSV input with a schema is searched for cells that hold line ends. */
  private val MostSearchedBytes = 64L << 20

  /**
   * @param hint types that replace or add to the inferred ones
   * @param keep the names of the kept columns
   * @param bind the fed columns of a schema, unless the model's feeds refuse it
   */
  final case class Wanted(
      declared: Option[StructType],
      hint: StructType,
      keep: Seq[String],
      bind: StructType => Option[Seq[Int]]) {

    /** As [[bind]], with the column that every file has. */
    def fed(columns: StructType): Option[Seq[Int]] =
      bind(if (columns.fieldNames.contains(FileColumn)) columns
      else columns.add(FileColumn, StringType))

    /** Whether `keep` or a schema names this column. */
    def names(name: String): Boolean =
      (keep ++ (declared.toSeq :+ hint).flatMap(_.fieldNames.toSeq)).exists(_.equalsIgnoreCase(
        name))

    /** Whether the job names this column. A lone input would take a lone column of any name. */
    def uses(name: String): Boolean = names(name) ||
      fed(new StructType().add(name, NullType).add(name + "_", NullType)).exists(_.contains(0))
  }

  def json(spark: SparkSession, files: Requests, options: TextOptions, wanted: Wanted): Input = {
    val (env, divisible) = (files.env, mayDivide(files, options))
    val columns = wanted.declared.getOrElse {
      options.json: Unit // Refuses a wrong option before a job does.
      val tasks = files.tasks(files.textSource(divisible), None).map(Split.toText)
      val (format, keep) = (JsonFormat(options), wanted.keep.map(_.toLowerCase(Locale.ROOT)).toSet)
      val oddities = spark.sparkContext.collectionAccumulator[JsonFormat.Oddity]
      val values = spark.sparkContext.parallelize(tasks, tasks.size)
        .flatMap(format.valuesOf(env, _, keep)(oddities.add))
      val reader = spark.read.options(options.forSpark).option("mode", "DROPMALFORMED")
      val inferred = reader.json(spark.createDataset(values)(Encoders.STRING)).schema
      if (inferred.isEmpty) {
        throw Usage(
          "The input holds no json row to take the columns from. Each line must be one object; " +
            "for an array or an indented object, set the input option multiLine=true.")
      }
      val has = new java.util.HashSet(oddities.value).contains(_: JsonFormat.Oddity)
      lossless(JsonBytes.typed(inferred, path => has(JsonFormat.Bytes(path))), has, wanted)
    }
    val hinted = SchemaOption.hinted(columns, wanted.hint)
    refuseUnfit("json", hinted.find(f => !new JsonFileFormat().supportDataType(f.dataType)))
    val inferred =
      if (wanted.declared.nonEmpty) Nil else columns.map(_.name).diff(wanted.hint.map(_.name))
    new ParsedInput(files, JsonFormat(options, inferred.toSet), hinted, divisible)
  }

  /** A column that is only kept is text where its inferred type would refuse or round a value. */
  private def lossless(
      inferred: StructType,
      has: JsonFormat.Oddity => Boolean,
      wanted: Wanted): StructType = {
    lazy val fed =
      wanted.fed(SchemaOption.hinted(inferred, wanted.hint)).getOrElse(inferred.indices)
    StructType(inferred.zipWithIndex.map { case (field, at) =>
      val loses = field.dataType != BinaryType && has(JsonFormat.EmptyString(field.name)) ||
        field.dataType == DoubleType && has(JsonFormat.LongNumber(field.name))
      if (loses && !fed.contains(at)) field.copy(dataType = StringType) else field
    })
  }

  def csv(spark: SparkSession, files: Requests, asked: TextOptions, wanted: Wanted): Input = {
    val entries = files.listing.entries.filter(_.length > 0)
    val sampled = entries.grouped((entries.size / FilesSampled).max(1)).map(_.head).toVector
      // The first gives the header, so it should be no README.
      .sortBy(!_.path.matches("(?i).*\\.[ct]sv(\\.\\w+)?"))
      .map(file => Split(file.path, 0, file.length, file.length))
    val opener = new TextFiles(files.env, asked)
    val CsvDialect.Found(options, header, endsRows, paths) =
      try CsvDialect.find(opener, sampled, asked, wanted.uses)
      finally opener.close()
    // A kept column is written as `keep` spells it, whatever the header's case.
    val found =
      header.map(_.map(name => wanted.keep.find(_.equalsIgnoreCase(name)).getOrElse(name)))
    val names = wanted.declared.map(_.fieldNames.toSeq).orElse(found).getOrElse {
      throw Usage("The input holds no csv row to take the columns from. Give a schema.")
    }
    val keepsAll = wanted.declared.isEmpty && wanted.keep.contains("*") && !names.contains("*")
    val format = CsvFormat(options, names.toVector, wanted.declared.nonEmpty, endsRows, keepsAll)
    val bytes = entries.map(_.length).sum
    // A schema gives the types, so the survey only has to see the numbers as they were typed.
    val surveyed =
      if (format.isDeclared) format.copy(options = options.copy(values = options.values - "locale"))
      else format
    def survey(divided: Boolean) = {
      val tasks = files.tasks(files.textSource(divided), None).map(Split.toText)
      val task = new CsvSurvey(files.env, surveyed)
      val results =
        if (bytes <= MostDriverBytes) tasks.map(task)
        else spark.sparkContext.parallelize(tasks, tasks.size).map(task).collect().toSeq
      CsvSurvey.merge(results, names.size)
    }
    def surveyStarts = {
      val task = new CsvSurvey(files.env, surveyed, Some(RowsSampled))
      CsvSurvey.merge(sampled.map(split => task(Split.toText(Seq(split)))), names.size)
    }

    val divisible = mayDivide(files, options)
    val (columns, opensQuote) = wanted.declared match {
      case Some(declared) =>
        val whole =
          if (divisible && bytes <= MostSearchedBytes) Some(survey(divided = true)) else None
        val fed = wanted.fed(declared).getOrElse(Nil).filter { at =>
          declared.lift(at).exists(column => CsvDoubts.assumesPoint(format, column.dataType))
        }
        if (fed.nonEmpty) CsvDoubts.refuseGrouped(format, whole.getOrElse(surveyStarts), fed)
        (declared, whole.exists(_.opensQuote))
      case None =>
        val first = survey(divisible)
        // A range that starts inside a cell has misread it.
        val sure = if (first.opensQuote && divisible) survey(divided = false) else first
        val typed = inferred(format, sure, wanted)
        // Several files must share their first line, which shows that it is a header.
        val mayLackHeader = asked.flag("header").isEmpty && names.size == 1 && paths.size == 1
        if (mayLackHeader && wanted.fed(typed).exists(_.nonEmpty) && !wanted.uses(names.head)) {
          CsvDoubts.refuseLoneHeader(format, paths.head, typed.head)
        }
        (typed, first.opensQuote)
    }
    val hinted = SchemaOption.hinted(columns, wanted.hint)
    refuseUnfit("csv", hinted.find(f => !new CSVFileFormat().supportDataType(f.dataType)))
    val all = format.copy(names = hinted.fieldNames.toVector)
    new ParsedInput(files, all, hinted, divisible && !opensQuote)
  }

  private def inferred(format: CsvFormat, found: CsvSurvey.Found, wanted: Wanted): StructType = {
    val kinds = found.kinds
    val infers = !format.options.flag("inferSchema").contains(false)
    val choices = format.names.zip(kinds).map { case (name, kind) =>
      val types = if (infers) kind.fed else (StringType +: kind.fed).distinct
      name -> wanted.hint.find(_.name == name).fold(types)(field => Seq(field.dataType))
    }
    val (types, fed) = FedTypes.choose(choices, wanted.fed)
    val numbers = kinds.indices.filter(at => fed(at) && types(at).isInstanceOf[NumericType])
    CsvDoubts.refuseGrouped(
      format,
      found,
      numbers.filter(at => CsvDoubts.assumesPoint(format, types(at))))
    CsvDoubts.refuseLocalised(format, found, numbers)
    StructType(format.names.zipWithIndex.map { case (name, at) =>
      // If none is fed the job will be refused, with advice that goes by the likeliest types.
      val isOnlyKept =
        fed.nonEmpty && !fed(at) && wanted.keep.exists(kept => kept == name || kept == "*")
      StructField(name, if (isOnlyKept && infers) kinds(at).exact else types(at))
    })
  }

  private def refuseUnfit(format: String, unfit: Option[StructField]): Unit = for (field <- unfit) {
    throw Usage(s"A $format file cannot hold the column '${field.name}' as ${field.dataType.sql}.")
  }

  private def mayDivide(files: Requests, options: TextOptions): Boolean =
    !options.flag("multiLine").contains(true) && options.get("lineSep").isEmpty &&
      options.encoding.name == "UTF-8" &&
      !files.listing.entries.exists(file => Compressed.exists(file.path.endsWith))
}
