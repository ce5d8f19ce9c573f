package io.tfscore
package internal
package sql

/**
 * All that a task needs to score rows. Equal scorers give equal results, which lets Spark reuse a
 * cached or shuffled result.
 *
 * @param draw tells apart the uses of a model whose results differ from run to run
 */
private[tfscore] final case class Scorer(plan: Plan, model: PinnedModel, draw: Option[String])(
    val env: Environment,
    name: String) {

  def withOutputs(names: Seq[String]): Scorer =
    Scorer(plan.prune(env, names), model, draw)(env, name)

  override def toString: String = name
}
