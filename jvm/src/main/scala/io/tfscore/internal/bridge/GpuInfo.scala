package io.tfscore
package internal
package bridge

/**
 * The GPU that a task asks for.
 *
 * @param problem why TensorFlow cannot use it, and the cure
 */
private[tfscore] final case class GpuInfo(
    address: String,
    isRequired: Boolean,
    problem: Option[(String, String)])

private[tfscore] object GpuInfo {
  def read(reply: Reply): GpuInfo = GpuInfo(
    reply("address").text,
    reply("isRequired").boolean,
    reply("problem").optional.map(problem => problem("cause").text -> problem("cure").text))
}
