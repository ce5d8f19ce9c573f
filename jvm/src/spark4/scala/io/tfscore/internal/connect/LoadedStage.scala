package io.tfscore
package internal
package connect

import org.apache.spark.ml.param.Param
import org.apache.spark.sql.SparkSession

import bridge.Json
import hadoop.Failures
import ml.TfScoreModel

/** A saved stage for a Connect client. The server keeps nothing of a Transformer but its Params. */
private[connect] object LoadedStage {

  /** `{uid, params}`, where `modelPath` is the server's copy of the saved model, and labels are lists. */
  def describe(spark: SparkSession, path: String): String = {
    val stage = Failures.translated(TfScoreModel.read.session(spark).load(path))
    if (stage.savedLabels.nonEmpty) stage.setFetch(stage.heldLabels(spark).fetch: _*)
    // The copy is of one version, and has its tokenizer beside it.
    for (copy <- stage.saved) {
      stage.setModelPath(copy.path).clear(stage.version).clear(stage.tokenizer)
    }
    val params = stage.extractParamMap().toSeq.map { pair =>
      pair.param.name -> Json.parse(pair.param.asInstanceOf[Param[Any]].jsonEncode(pair.value))
    }
    Json.obj("uid" -> stage.uid, "params" -> params.toMap).toString
  }
}
