package io.tfscore
package internal
package sql

/**
 * All that a task needs to score rows. Equal scorers give equal results, which lets Spark reuse a
 * cached or shuffled result.
 *
 * @param draw tells apart the uses of a model whose results differ from run to run
 * @param isDealt whether a shuffle above places rows by their bytes
 */
private[tfscore] final case class Scorer(
    plan: Plan,
    model: PinnedModel,
    draw: Option[String],
    isDealt: Boolean = false)(
    val env: Environment,
    name: String) {

  def withOutputs(names: Seq[String]): Scorer =
    Scorer(plan.prune(env, names), model, draw, isDealt)(env, name)

  def dealt: Scorer = Scorer(plan, model, draw, isDealt = true)(env, name)

  /** Whether a shuffle could lose or double rows if only some partitions were scored again. */
  def isUnrepeatable: Boolean = isDealt || !plan.deterministic

  override def toString: String = name
}
