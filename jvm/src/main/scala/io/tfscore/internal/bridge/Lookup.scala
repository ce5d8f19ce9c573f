package io.tfscore
package internal
package bridge

/** One method for each variant of Rust's `api::Lookup`: rules that need no process and no file. */
private[tfscore] object Lookup {

  /** The options that a call takes. Calls and options go by their snake_case names. */
  def optionsOf(call: String): Seq[String] = send("optionsOf", "call" -> call).texts

  /** Every counter that the native library has, at zero. */
  def zeroCounters: Counters = Counters.read(send("zeroCounters"))

  /** Hides the credentials of any URI in `text`. */
  def redact(text: String): String = send("redact", "text" -> text).text

  def hasPassword(uri: String): Boolean = send("hasPassword", "uri" -> uri).boolean

  /** Whether `uri` names a server rather than files. */
  def isServed(uri: String): Boolean = send("isServed", "uri" -> uri).boolean

  /** The most bytes that an executor needs outside its heap, with a model of this size. */
  def peakMemory(bytes: Long, isCompiled: Boolean): Long =
    send("peakMemory", "bytes" -> bytes, "isCompiled" -> isCompiled).long

  /** The message for a name that is not among `choices`, which suggests the nearest. */
  def unknownName(kind: String, name: String, choices: Seq[String]): String =
    send("unknownName", "kind" -> kind, "name" -> name, "choices" -> choices).text

  private def send(name: String, fields: (String, Any)*): Reply = {
    val lookup = Json.message(name -> Json.message(fields: _*))
    Reply.parse(Request.call(Json.message("lookup" -> lookup), NoFiles), s"the reply to $name")
  }
}
