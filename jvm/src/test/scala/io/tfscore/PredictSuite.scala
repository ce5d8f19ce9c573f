package io.tfscore

import org.apache.spark.ml.{Pipeline, PipelineModel}
import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy}
import org.apache.spark.sql.functions.col
import org.scalatest.funsuite.AnyFunSuite

import internal.bridge.Scratch
import internal.sql.TfPredict
import ml.TfScoreModel

class PredictSuite extends AnyFunSuite with LocalSpark {
  private val B = 8
  private val folder = Scratch.createIn(Scratch.temporaryDir)

  /** Partitions of 0, 1, B and B + 1 rows. */
  private def frame(session: SparkSession): DataFrame = {
    val starts = Seq(0, 1, B, B + 1).scanLeft(0)(_ + _)
    val partitions = starts.zip(starts.tail).map { case (start, end) =>
      (start until end).map(id => (id.toLong, Mlp.x(id)))
    }
    session
      .createDataFrame(session.sparkContext.parallelize(partitions, 4).flatMap(identity))
      .toDF("id", "features")
  }

  private def check(scored: DataFrame, ids: Seq[Int] = 0 until 2 * B + 2): Unit = {
    val rows = scored.select("id", "score").collect()
    assert(rows.map(_.getLong(0).toInt).toSeq == ids)
    rows.foreach(row => Mlp.check(row.getLong(0).toInt, row.get(1)))
  }

  private def predict(session: SparkSession): DataFrame = TfScore
    .load(session, Mlp.path)
    .predict(frame(session), Options().feed("x" -> "features").fetch("score" -> "y").batchSize(B))

  private def usesNode(df: DataFrame) = df.queryExecution.analyzed.exists(_.isInstanceOf[TfPredict])

  for (fallback <- Seq(false, true)) {
    test(s"partitions of 0, 1, B and B + 1 rows match TensorFlow with fallback=$fallback") {
      val session = spark.newSession()
      session.conf.set("spark.tfscore.fallback", fallback)
      val scored = predict(session)
      assert(usesNode(scored) != fallback)
      assert(scored.columns.toSeq == Seq("id", "features", "score"))
      assert(scored.rdd.glom().map(_.length).collect().toSeq == Seq(0, 1, B, B + 1))
      check(scored)
      check(scored.where(col("id") > 9), 10 until 2 * B + 2)
    }
  }

  test("a file job refuses an option of load") {
    val (model, options) = (TfScore.load(spark, Mlp.path), Options().signature("other"))
    val refusal = intercept[TfScoreException](model.predictFiles("in", "out", options))
    assert(refusal.getMessage.contains("no option 'signature'"))
  }

  test("a link error while planning the node leads to the fallback") {
    val session = spark.newSession()
    session.experimental.extraStrategies = Seq(new SparkStrategy {
      override def apply(plan: LogicalPlan): Seq[SparkPlan] =
        if (plan.isInstanceOf[TfPredict]) throw new NoSuchMethodError("a vendor's Spark") else Nil
    })
    val scored = predict(session)
    assert(!usesNode(scored))
    check(scored)
    check(frame(session).withColumn("score", TfScore.load(session, Mlp.path)("features")))
  }

  test("tf_predict, ordered pairs and instances match TensorFlow") {
    frame(spark).createOrReplaceTempView("rows")
    check(spark.sql(s"SELECT * FROM tf_predict(TABLE(rows), '${Mlp.path}', " +
      "feed => map('x', 'features'), fetch => map('score', 'y'))"))
    val model = TfScore.load(spark, Mlp.path)
    check(model.predict(frame(spark), feed = Seq("x" -> "features"), fetch = Seq("score" -> "y")))
    val rows = model.predictInstances(Mlp.x.take(3).map(x => Map("x" -> x)))
    for (row <- 0 until 3) Mlp.check(row, rows(row)("y"))
  }

  test("a model is a function of columns, and of SQL") {
    val (model, df) = (TfScore.load(spark, Mlp.path), frame(spark))
    val function = model.register("mlp", Options().feed("x" -> "row"))
    val calls = Seq(model("features"), model("x" -> df("features")), function("row" -> "features"))
    for (call <- calls) {
      val scored = df.withColumn("score", call)
      assert(scored.queryExecution.optimizedPlan.exists(_.isInstanceOf[TfPredict]))
      check(scored)
    }
    check(df.selectExpr("*", "mlp(row => features) AS score"))
  }

  test("several columns are joined as by concat, so a null gives null") {
    val (model, df) = (TfScore.load(spark, Mlp.path), frame(spark))
    val values = Mlp.x.head.indices.map(df("features").getItem(_))
    check(df.withColumn("score", model(values.head, values.tail: _*)))
    val missing = org.apache.spark.sql.functions.lit(null).cast("double")
    assert(df.select(model(missing, values.tail: _*)).collect().forall(_.isNullAt(0)))
  }

  test("an option of another call is refused") {
    val model = TfScore.load(spark, Mlp.path)
    val refusal = intercept[TfScoreException](model.predict(frame(spark), Options().keep("id")))
    assert(refusal.kind == "usage" && refusal.getMessage.contains("no option 'keep'"))
  }

  test("a saved pipeline scores as before, and knows its schema") {
    val stage =
      new TfScoreModel().setModelPath(Mlp.path).setFeed("x" -> "features").setFetch("score" -> "y")
    val df = frame(spark)
    new Pipeline().setStages(Array(stage)).fit(df).save(s"$folder/pipeline")
    val loaded = PipelineModel.load(s"$folder/pipeline")
    check(loaded.transform(df))
    assert(loaded.transformSchema(df.schema) == loaded.transform(df).schema)
  }

  test("rows written as TFRecords are read back and scored") {
    frame(spark).write.format("tfrecord").save(s"$folder/records")
    val records = spark.read.format("tfrecord").load(s"$folder/records")
    val model = TfScore.load(spark, Mlp.path)
    check(model.predict(records, Seq("x" -> "features"), Seq("score" -> "y")).orderBy("id"))
  }

  test("Java can make every call") {
    val caller = new JavaCaller(Mlp.path, frame(spark))
    check(caller.predict())
    check(caller.call())
    check(caller.transform())
    assert(caller.write(s"$folder/written").rows == 2 * B + 2)
    assert(caller.predictFiles(s"$folder/written", s"$folder/rescored").rows == 2 * B + 2)
    check(spark.read.parquet(s"$folder/rescored").orderBy("id"))
    Mlp.check(5, caller.predictInstance(Mlp.x(5).toArray).toArray.toSeq)
  }
}
