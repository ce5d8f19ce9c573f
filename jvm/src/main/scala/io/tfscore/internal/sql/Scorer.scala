package io.tfscore
package internal
package sql

import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeReference}

import bridge.{NativeTask, Plan, Request}
import hadoop.{Environment, HadoopHost, PinnedModel}

/**
 * All that a task needs to score rows. Equal scorers give equal results, which lets Spark reuse a
 * cached or shuffled result.
 *
 * @param callId tells apart the uses of a model whose results differ from run to run
 * @param decidesShuffle whether a result decides where a shuffle above sends its row
 */
private[tfscore] final case class Scorer(
    plan: Plan,
    model: PinnedModel,
    callId: Option[String],
    decidesShuffle: Boolean = false)(
    val env: Environment,
    name: String,
    val tally: Option[Tally] = None) {

  def open(): NativeTask =
    NativeTask.owning(new HadoopHost(env.hadoopConf))(plan, env.process(Some(model)), None)

  /** The plan's outputs, with new ids. */
  def newColumns(): Seq[Attribute] =
    plan.outputs.map(field => AttributeReference(field.name, field.dataType)())

  def withOutputs(names: Seq[String]): Scorer =
    Scorer(Request.prune(plan, names).send(env.process()), model, callId, decidesShuffle)(
      env,
      name,
      tally)

  def decidingShuffle: Scorer =
    Scorer(plan, model, callId, decidesShuffle = true)(env, name, tally)

  /** Whether a shuffle could lose or double rows if only some partitions were scored again. */
  def isUnrepeatable: Boolean = decidesShuffle || !plan.deterministic

  override def toString: String = name
}
