package io.tfscore
package internal
package cli

import bridge.{Usage, Words}

/** One of the commands of `tfscore`. */
private[cli] trait Command {
  def name: String

  /** What it does, in a line. */
  def purpose: String

  /** What follows its name in the simplest call. */
  def synopsis: String

  def flags: Seq[Flag]
  def examples: String
  def takesOperands: Boolean = false
  def run(arguments: Arguments): Unit
}

private[tfscore] object Commands {
  private val all = Seq[Command](Predict, Inspect, Compile, Export, Doctor, Bundle)

  private val common = Seq(
    Flag("conf", "KEY=VALUE", "a Spark setting, such as spark.hadoop.fs.s3a.endpoint", true),
    Flag("verbose", "", "show Spark's logs, and the stack trace of a failure"),
    Flag("help", "", "show this help", aliases = Seq("h"))
  )

  def run(words: List[String]): Unit = words match {
    case Nil => throw Usage(s"No command was given.\n\n$overview")
    case List("--help" | "-h" | "help") => println(overview)
    case List("--version") => println(s"tfscore $version")
    case List("help", name) => println(help(named(name)))
    case name :: rest =>
      val command = named(name)
      val arguments = Arguments.parse(rest, command.flags ++ common)
      if (arguments.has("help")) println(help(command))
      else {
        for (stray <- arguments.operands.headOption if !command.takesOperands) {
          throw Usage(
            s"'$stray' follows no flag. If the shell expanded a glob or split a spec, put it in " +
              "single quotes.")
        }
        command.run(arguments)
      }
  }

  def version: String = Option(getClass.getPackage.getImplementationVersion).getOrElse("unpackaged")

  def helpPages: Seq[(String, String)] =
    ("tfscore" -> overview) +: all.map(command => s"tfscore-${command.name}" -> help(command))

  private def named(name: String): Command =
    all.find(_.name == name).getOrElse(throw Words.unknown("command", name, all.map(_.name)))

  private def overview: String =
    s"""Scores files with a TensorFlow model, on Spark.
       |
       |Usage: tfscore COMMAND [FLAG]...
       |
       |${table(all.map(command => command.name -> command.purpose))}
       |
       |Examples:
       |  tfscore inspect models/digits
       |  tfscore predict --model models/digits --input 'data/part-*' --output scores
       |
       |`tfscore COMMAND --help` lists a command's flags.
       |Exit status: 0 done, 1 the job failed, 2 the call was wrong.""".stripMargin

  private def help(command: Command): String = {
    val rows = (command.flags ++ common).map { flag =>
      s"--${flag.name} ${flag.value}".trim -> (flag.help + (if (flag.repeats) " (repeats)" else ""))
    }
    val usage = s"Usage: tfscore ${command.name} ${command.synopsis}"
    Seq(s"${command.purpose.capitalize}.", usage, table(rows), s"Examples:\n${command.examples}")
      .mkString("\n\n")
  }

  private def table(rows: Seq[(String, String)]): String = {
    val width = rows.map(_._1.length).max
    rows.map { case (left, right) => s"  ${left.padTo(width, ' ')}  $right" }.mkString("\n")
  }
}
