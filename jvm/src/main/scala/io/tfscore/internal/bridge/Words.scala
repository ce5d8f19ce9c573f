package io.tfscore
package internal
package bridge

import java.math.MathContext
import java.util.Locale

/** How lists and numbers appear in messages. */
private[tfscore] object Words {
  def model(uri: String, version: Option[Long], fingerprint: String): String =
    s"$uri (${version.fold("")(number => s"version $number, ")}fingerprint $fingerprint)"

  private val MostShown = 5

  /** The first few, and how many more there are. */
  def some(names: Seq[String]): String = names.take(MostShown).mkString(", ") +
    (if (names.size > MostShown) s" and ${names.size - MostShown} more" else "")

  /** `word` as it must be typed in a shell. */
  def shellWord(word: String): String =
    if (word.matches("[\\w./:=,@+-]+")) word else "'" + word.replace("'", "'\\''") + "'"

  def number(value: Long): String = "%,d".formatLocal(Locale.ROOT, value)

  def count(value: Long, noun: String): String =
    s"${number(value)} $noun${if (value == 1) "" else "s"}"

  def seconds(value: Double): String = "%.1f s".formatLocal(Locale.ROOT, value)

  /** Two significant digits, since float16 moves results by less than a tenth of a percent. */
  def percent(share: Double): String =
    s"${BigDecimal(share * 100, new MathContext(2)).bigDecimal.toPlainString}%"

  /** The error for a name that is not among `choices`, which suggests the nearest. */
  def unknown(kind: String, name: String, choices: Seq[String]): TfScoreException =
    Usage(Lookup.unknownName(kind, name, choices))

  def choose(kind: String, name: String, choices: Seq[String]): String =
    if (choices.contains(name)) name else throw unknown(kind, name, choices)
}
