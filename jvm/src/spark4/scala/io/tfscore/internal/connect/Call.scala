package io.tfscore
package internal
package connect

import java.util.{Collections, LinkedHashMap, Map => JavaMap}

import scala.util.Try

import org.apache.spark.SparkThrowable
import org.apache.spark.ml.Transformer
import org.apache.spark.ml.param.{Param, ParamMap}
import org.apache.spark.ml.util.Identifiable
import org.apache.spark.sql.{DataFrame, Dataset, Row}
import org.apache.spark.sql.types.{StringType, StructType}

import bridge.{Json, LoadedModel, ModelRef, OptionValues, Reply, Usage}
import ml.TextParam

/**
 * How a Spark Connect client calls tfscore: a server runs any Transformer that a jar lists.
 *
 * `predict` gives the scored frame; every other call gives one row with the JSON column `result`.
 */
final class Call(override val uid: String) extends Transformer {
  def this() = this(Identifiable.randomUID("tfscore"))

  val call: Param[String] = TextParam(this, "call", "the name of the call")
  val request: Param[String] = TextParam(this, "request", "its arguments, as JSON")

  override def transform(df: Dataset[_]): DataFrame =
    try answer(df)
    catch { case e: TfScoreException => throw new CallFailure(e) }

  private def answer(df: Dataset[_]): DataFrame = {
    val spark = df.sparkSession
    val arguments = Reply.parse($(request), "the client's request")
    def json(name: String) = arguments(name).json.toString
    def text(name: String) = arguments(name).text
    // The client keeps the model's description.
    def model = new Model(spark, LoadedModel(ModelRef(json("model")), "", Json.obj()))
    def options = Options.of(OptionValues.fromJson(arguments("options").json))
    def reply(result: String) =
      spark.createDataFrame(Collections.singletonList(Row(result)), Call.ResultSchema)

    $(call) match {
      case "load" =>
        reply(PythonBridge.describe(PythonBridge.load(spark, text("path"), json("load"))))
      case "files" => reply(PythonBridge.files(spark, $(request)))
      case "loadStage" => reply(once(LoadedStage.describe(spark, text("path"))))
      case "explain" => reply(once(PythonBridge.explain(model)))
      case "compile" => reply(once(PythonBridge.compile(model, text("path"), json("options"))))
      case "predict" => PythonBridge.predict(model, df, json("options"))
      case "function" => reply(once(PythonBridge.function(model, text("name"), json("options"))))
      case "predictInstances" =>
        reply(once(PythonBridge.predictInstances(model, json("instances"), json("options"))))
      case "predictFiles" =>
        val inputs = arguments("inputs").texts
        reply(once(model.predictFiles(inputs, text("output"), options)).json.toString)
      case "predictTable" =>
        reply(once(model.predictTable(text("input"), text("output"), options)).json.toString)
      case "write" =>
        val report = once(model.write(df, text("output"), options))
        Observed.carry(reply(report.json.toString), report.observed)
      case other =>
        throw Usage(s"The server's tfscore has no call '$other'; give both sides the same version.")
    }
  }

  override def transformSchema(schema: StructType): StructType =
    throw Usage("This Transformer only carries calls; use TfScoreModel in a pipeline.")

  override def copy(extra: ParamMap): Call = defaultCopy(extra)

  /** The server transforms anew each time that it analyses or runs a frame, under the same uid. */
  private def once[T](effect: => T): T =
    Call.outcomes.computeIfAbsent(uid, _ => new Call.Outcome(effect)).result.get.asInstanceOf[T]
}

/** Connect sends a client no field of an exception, except the condition of Spark's own kind. */
private final class CallFailure(cause: TfScoreException)
    extends RuntimeException(cause.getMessage, cause)
    with SparkThrowable {
  override def getCondition: String = s"TFSCORE.${cause.kind}"
  override def getSqlState: String = null
}

private object Call {
  private val ResultSchema = new StructType().add("result", StringType)

  private final class Outcome(effect: => Any) {
    lazy val result: Try[Any] = Try(effect)
  }

  private val outcomes = Collections.synchronizedMap(new LinkedHashMap[String, Outcome] {
    override def removeEldestEntry(eldest: JavaMap.Entry[String, Outcome]): Boolean = size > 256
  })
}
