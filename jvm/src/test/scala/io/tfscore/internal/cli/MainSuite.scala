package io.tfscore
package internal
package cli

import java.io.ByteArrayOutputStream

import org.scalatest.funsuite.AnyFunSuite

import bridge.{Json, Lookup}
import files.ScoredRecords

/** The commands inside a running Spark, as a Databricks JAR task runs them. */
class MainSuite extends AnyFunSuite with ScoredRecords {
  private lazy val input = writeRecords(s"${newFolder()}/in")

  private def job(output: String) =
    Seq("predict", "--model", Mlp.path, "--input", input, "--output", output)

  /** The exit status, standard output and standard error. */
  private def run(words: Seq[String]): (Int, String, String) = {
    val (out, err) = (new ByteArrayOutputStream(), new ByteArrayOutputStream())
    val status = Console.withOut(out)(Console.withErr(err)(Main.run(words.toArray)))
    (status, out.toString, err.toString)
  }

  test("main uses the running Spark, and leaves it running with its own settings") {
    val output = s"${newFolder()}/out"
    Main.main((job(output) ++ Seq("--keep=id", "--conf", "spark.tfscore.readAhead=0")).toArray)
    checkScores(output)
    assert(spark.conf.getOption("spark.tfscore.readAhead").isEmpty)
    assert(intercept[TfScoreException](Main.main(job(output).toArray)).kind == "usage")
    assert(!spark.sparkContext.isStopped)
  }

  test("every option has a flag") {
    val flags = Predict.flags.map(_.name.replace("model-version", "version").replace('-', '_'))
    assert(Seq("load", "predict_files").flatMap(Lookup.optionsOf).diff(
      flags).isEmpty)
  }

  test("the flags of reading and writing reach the job") {
    val output = s"${newFolder()}/out"
    val flags = "--keep id --fetch best=argmax(y) --output-format csv --compression gzip " +
      "--output-options header=false --part-name p{index}-of-{count} --shards 2 --batch-size 3 " +
      "--input-format tfrecord --input-options split=false --on-error skip --max-errors -1 " +
      "--signature serving_default --tags serve --engine tensorflow --mode overwrite --json"
    val (status, out, err) =
      run(job(output) ++ flags.split(" ") ++ Seq("--schema", "id long, x array<float>"))
    assert(status == 0, err)
    val files = Json.strings(Json.parse(out).path("files"))
    assert(files == Seq(0, 1).map(i => s"file:$output/p0000$i-of-00002.gz"))
    assert(spark.read.csv(output).count() == 40)
    val model = TfScore.load(spark, Mlp.path)
    assert((model.uri, model.version) == ((Mlp.path, None)))
    assert(Json.parse(out).path("model_fingerprint").asText == model.fingerprint)
  }

  private val mistakes = Seq(
    "" -> "No command was given",
    "predcit" -> "Did you mean 'predict'",
    "predict --input a --output b" -> "--model is required",
    "predict --model" -> "--model needs a value",
    "predict --model --input a" -> "--model needs a value",
    "predict --model m --model n" -> "given twice",
    "predict --model m --input a b --output c" -> "put it in single quotes",
    "predict --model m --input a --output b --shards two" -> "whole number",
    "predict --model m --input a --output b --feed x" -> "NAME=VALUE",
    "predict --model m --input a --output b --input_mapping [1]" -> "JSON object",
    "predict --model /no/model --input a --output b" -> "/no/model",
    "predict --model s3a://KEY:hunter2@bucket/m --input a --output b" -> "spark.hadoop",
    "predict --model m --input a --output b --conf spark.executor.memory=3g" -> "cannot be changed",
    "predict --model models:/m@a --input a --output b" -> "tfscore export models:/m@a --output",
    "export a b --output c" -> "Name one model",
    "inspect runs:/1/model" -> "tfscore export",
    "inspect" -> "Name a model",
    "inspect /no/such/thing" -> "/no/such/thing",
    "bundle --output tf.rar" -> ".tar.gz"
  )

  for ((line, message) <- mistakes) test(s"`tfscore $line` is a wrong call") {
    spark.range(1)
    val (status, out, err) = run(line.split(" ").toSeq.filter(_.nonEmpty))
    assert((status, out) == ((2, "")), err)
    assert(err.contains(message) && !err.contains("hunter2"))
  }

  test("each command has help with examples, on standard output") {
    for (command <- Seq("", "predict", "inspect", "export", "doctor", "bundle")) {
      val (status, out, _) = run(Seq(command, "--help").filter(_.nonEmpty))
      assert(status == 0 && out.contains(s"Examples:\n  tfscore $command"))
    }
  }
}
