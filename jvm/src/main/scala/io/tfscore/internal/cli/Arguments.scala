package io.tfscore
package internal
package cli

import scala.annotation.tailrec

import bridge.{Usage, Words}

/**
 * A flag of a command.
 *
 * @param value how its value is shown in the help; empty for a switch
 * @param aliases other programs' names for it
 */
private[cli] final case class Flag(
    name: String,
    value: String,
    help: String,
    repeats: Boolean = false,
    aliases: Seq[String] = Nil)

/** A parsed command line. */
private[cli] final class Arguments private (
    values: Seq[(String, String)],
    val operands: Seq[String]) {

  def all(flag: String): Seq[String] = values.collect { case (`flag`, value) => value }
  def get(flag: String): Option[String] = all(flag).headOption
  def has(flag: String): Boolean = all(flag).nonEmpty

  def required(flag: String): String =
    get(flag).getOrElse(throw Usage(s"--$flag is required; see --help."))

  /** Values that are separated by commas, from every use of the flag. */
  def list(flag: String): Seq[String] =
    all(flag).flatMap(_.split(',').toSeq).map(_.trim).filter(_.nonEmpty)

  /** Values of the form `key=value`, cut at the first `=`. */
  def pairs(flag: String): Seq[(String, String)] = all(flag).map { text =>
    text.split("=", 2) match {
      case Array(key, value) if key.trim.nonEmpty => key.trim -> value
      case _ => throw Usage(s"--$flag takes NAME=VALUE; found '$text'.")
    }
  }

  def long(flag: String): Option[Long] = get(flag).map { text =>
    try text.toLong
    catch {
      case _: NumberFormatException => throw Usage(s"--$flag takes a whole number; found '$text'.")
    }
  }

  def int(flag: String): Option[Int] = long(flag).map { number =>
    if (number.isValidInt) number.toInt else throw Usage(s"--$flag is too large: $number.")
  }
}

private[cli] object Arguments {

  /** Takes `--flag value` and `--flag=value`; an underscore in a flag is a hyphen. */
  def parse(words: List[String], flags: Seq[Flag]): Arguments = {
    def find(word: String): Flag = {
      val name = (if (word == "-h") "h" else word.stripPrefix("--")).replace('_', '-')
      flags.find(flag => flag.name == name || flag.aliases.contains(name)).getOrElse {
        throw Words.unknown("flag", word, flags.map(flag => s"--${flag.name}"))
      }
    }

    @tailrec
    def loop(
        rest: List[String],
        values: Vector[(String, String)],
        operands: Vector[String]): Arguments = rest match {
      case Nil => new Arguments(values, operands)
      case word :: tail if !word.startsWith("-") => loop(tail, values, operands :+ word)
      case word :: tail =>
        val parts = word.split("=", 2)
        val flag = find(parts(0))
        val (value, after) = (parts.lift(1), tail) match {
          case (Some(_), _) if flag.value.isEmpty => throw Usage(s"--${flag.name} takes no value.")
          case (Some(attached), _) => (attached, tail)
          case _ if flag.value.isEmpty => ("", tail)
          case (_, next :: others) if !next.startsWith("--") => (next, others)
          case _ => throw Usage(s"--${flag.name} needs a value: --${flag.name} ${flag.value}")
        }
        if (!flag.repeats && values.exists(_._1 == flag.name)) {
          throw Usage(s"--${flag.name} is given twice; it takes one value.")
        }
        loop(after, values :+ (flag.name -> value), operands)
    }

    loop(words, Vector.empty, Vector.empty)
  }
}
