package io.tfscore

import org.apache.spark.sql.{DataFrame, Dataset, SparkSession}
import org.apache.spark.sql.types.StructType

import internal.bridge.{End, Instances, LoadedModel, Predictions, Reply, Request}
import internal.files.{FileJob, Watch}
import internal.hadoop.{Compiling, Environment, Failures, PinnedModel, Shipping}
import internal.sql.{Functions, Predict, ScalarFunction}
import internal.tables.{OptionNames, TableJob}

/**
 * A model from [[TfScore.load]], pinned to the version and the content that it had then.
 *
 * A mistake in a call throws a [[TfScoreException]] before any task starts.
 */
final class Model private[tfscore] (
    private[tfscore] val spark: SparkSession,
    private[tfscore] val loaded: LoadedModel)
    extends ModelFunction {

  /** Lazily appends every output to `df`, feeding each input the column of its name. */
  def predict(df: Dataset[_]): DataFrame = predict(df, Options())

  /** Lazily appends the fetched columns; the pairs are `input -> spec` and `column -> spec`. */
  def predict(
      df: Dataset[_],
      feed: Seq[(String, String)] = Nil,
      fetch: Seq[(String, String)] = Nil): DataFrame =
    predict(df, Options().feed(feed: _*).fetch(fetch: _*))

  /** The same, with `feed`, `fetch`, `batchSize`, `onError`, `maxErrors` or `errorColumn`. */
  def predict(df: Dataset[_], options: Options): DataFrame = {
    val values = options.values.checkedFor("predict")
    Predict(df.toDF(), pinned, values)
  }

  /** The model as a function with these options of scoring. It takes the columns that feeds name. */
  def function(options: Options): ModelFunction = {
    val id = Functions.define(spark, scalar(options))
    new ModelFunction { override private[tfscore] val functionId: String = id }
  }

  /** Makes the model a SQL function of this session. */
  def register(name: String): ModelFunction = register(name, Options())

  /** The same, with the options of scoring. */
  def register(name: String, options: Options): ModelFunction = {
    Functions.register(spark, name, scalar(options))
    function(options)
  }

  /** Scores a file, a folder or a glob into part files under `output`. */
  def predictFiles(input: String, output: String): Report = predictFiles(input, output, Options())

  /** The same, with the options of scoring, reading and writing. */
  def predictFiles(input: String, output: String, options: Options): Report =
    predictFiles(Seq(input), output, options)

  /** The same, for several inputs. */
  def predictFiles(inputs: Seq[String], output: String, options: Options): Report =
    watchedFiles(inputs, output, options)(Watch.Nobody)

  /** The same, for Java. */
  def predictFiles(inputs: java.util.List[String], output: String, options: Options): Report =
    predictFiles(inputs.toArray(Array.empty[String]).toVector, output, options)

  /** Scores `df` into part files under `output`. */
  def write(df: Dataset[_], output: String): Report = write(df, output, Options())

  /** The same, with the options of scoring and writing, and `shards`. */
  def write(df: Dataset[_], output: String, options: Options): Report =
    watchedWrite(df, output, options)(Watch.Nobody)

  /** Scores a table or a view into another table, which is created if need be. */
  def predictTable(input: String, output: String): Report = predictTable(input, output, Options())

  /** The same, with the options of scoring and of tables. A job that fails changes no table. */
  def predictTable(input: String, output: String, options: Options): Report =
    watchedTable(input, output, options)(Watch.Nobody)

  /** Scores maps, or bare values for a lone input, on the driver with no Spark job. */
  def predictInstances(instances: Seq[Any]): Seq[Map[String, Any]] =
    predictInstances(instances, Options())

  /** The same, with the options of scoring. */
  def predictInstances(instances: Seq[Any], options: Options): Seq[Map[String, Any]] =
    Instances.toScala(predictions(instances, options))

  /** The same, for Java. */
  def predictInstances(
      instances: java.util.List[_]): java.util.List[java.util.Map[String, AnyRef]] =
    predictInstances(instances, Options())

  /** The same, for Java, with the options of scoring. */
  def predictInstances(
      instances: java.util.List[_],
      options: Options): java.util.List[java.util.Map[String, AnyRef]] =
    Instances.toJava(predictions(instances, options))

  /** Writes a new folder that loads as this model does, and scores with no TensorFlow. */
  def compile(path: String): Unit = compile(path, Options())

  /** The same, with only the outputs that `fetch` uses. */
  def compile(path: String, options: Options): Unit = Failures.translated {
    val env = Environment(spark)
    Compiling.to(path, env, pinnedHere(env), options.values.checkedFor("compile"))
  }

  /** What it was loaded from, as that was given, less any credentials. */
  def uri: String = loaded.ref.origin.uri

  /** Its number in a registry, or in a folder of versions. */
  def version: Option[Long] = loaded.ref.origin.version

  /** A digest of its content, which is the same wherever it lies. */
  def fingerprint: String = loaded.ref.origin.fingerprint

  /** Which ops run on which engine, and why. It loads the model on the driver, to find out. */
  def explain(): String = explained("text").text

  /** The inputs and outputs, as a table. */
  override def toString: String = loaded.table

  /** Ships the model, the first time that a job needs it. */
  private[tfscore] lazy val pinned: PinnedModel =
    Failures.translated(Shipping.pin(spark, loaded.ref))

  override private[tfscore] lazy val functionId: String = function(Options()).functionId

  private[tfscore] def explained: Reply = Failures.translated {
    val env = Environment(spark)
    env.ask(Request.explain(loaded.ref), Some(pinnedHere(env)))
  }

  private[tfscore] def watchedFiles(inputs: Seq[String], output: String, options: Options)(
      watch: Watch): Report = {
    val values = options.values.checkedFor("predict_files")
    new Report(FileJob.predictFiles(spark, pinned, inputs, output, values, FileJob.Extras(watch)))
  }

  private[tfscore] def watchedWrite(df: Dataset[_], output: String, options: Options)(
      watch: Watch): Report = {
    val values = options.values.checkedFor("write")
    new Report(FileJob.write(df.toDF(), pinned, output, values, FileJob.Extras(watch)))
  }

  private[tfscore] def watchedTable(input: String, output: String, options: Options)(
      watch: Watch): Report = {
    val values = options.values.checkedFor("predict_table")
    new Report(OptionNames.inErrors(TableJob.toTable(spark, pinned, input, output, values, watch)))
  }

  private[tfscore] def predictJson(instances: String, options: Options): String =
    Failures.translated {
      val values = options.values.checkedFor("predict_instances")
      val env = Environment.brief(spark)
      env.ask(Request.predictInstances(loaded.ref, instances, values), Some(pinnedHere(env)))
    }

  /** The schema that `predict` would give. */
  private[tfscore] def schemaOf(input: StructType, options: Options): StructType = {
    val env = Environment(spark)
    val plan = env.plan(Some(pinnedHere(env)), input, None, End.Beside, options.values)
    StructType(input.fields ++ plan.outputs.dropRight(if (plan.skipsBadRows) 1 else 0))
  }

  private def predictions(instances: Any, options: Options): Predictions = {
    val reply = predictJson(Instances.toJson(instances).toString, options)
    Predictions.read(Reply.parse(reply, "the predictions"))
  }

  private def scalar(options: Options): ScalarFunction = Failures.translated {
    val (env, values) = (Environment(spark), options.values.checkedFor("function"))
    val parameters = env.ask(Request.parameters(loaded.ref, values), Some(pinnedHere(env)))
    ScalarFunction(loaded.ref, values, parameters)
  }

  private def pinnedHere(env: Environment) =
    Shipping.pinHere(spark, env.hadoopConf, loaded.ref)
}
