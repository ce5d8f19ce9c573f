package io.tfscore
package internal
package bridge

/** What an audit knows a model by; Rust's `Origin` explains each field. */
private[tfscore] final case class Origin(
    uri: String,
    version: Option[Long],
    fingerprint: String,
    source: Option[String])

private[tfscore] object Origin {

  /** The option of `load` in which our own callers state it, for a copy or an export. */
  val OptionName = "origin"

  def read(reply: Reply): Origin = Origin(
    reply("uri").text,
    reply("version").optional.map(_.long),
    reply("fingerprint").text,
    reply("source").optional.map(_.text))
}

/** A file, or a folder and its files, that Python must export before it can be loaded. */
private[tfscore] final case class Unexported(path: String, files: Seq[String])

private[tfscore] object Unexported {
  def read(reply: Reply): Unexported = Unexported(reply("path").text, reply("files").texts)
}
