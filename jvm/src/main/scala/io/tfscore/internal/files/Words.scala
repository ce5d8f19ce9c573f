package io.tfscore
package internal
package files

import java.util.Locale

import scala.util.Try

/** How lists and numbers appear in messages. */
private[tfscore] object Words {
  private val MostShown = 5

  /** The first few, and how many more there are. */
  def some(names: Seq[String]): String = names.take(MostShown).mkString(", ") +
    (if (names.size > MostShown) s" and ${names.size - MostShown} more" else "")

  def number(value: Long): String = "%,d".formatLocal(Locale.ROOT, value)

  def count(value: Long, noun: String): String =
    s"${number(value)} $noun${if (value == 1) "" else "s"}"

  def seconds(value: Double): String = "%.1f s".formatLocal(Locale.ROOT, value)

  /** The error for a name that is not among `choices`, which suggests the nearest. */
  def unknown(kind: String, name: String, choices: Seq[String]): Throwable = {
    val fields = Seq("kind" -> kind, "name" -> name, "choices" -> choices)
    Try(Engine.call("unknown", Json.obj(), NoFiles, fields: _*)).failed.get
  }

  def choose(kind: String, name: String, choices: Seq[String]): String =
    if (choices.contains(name)) name else throw unknown(kind, name, choices)
}
