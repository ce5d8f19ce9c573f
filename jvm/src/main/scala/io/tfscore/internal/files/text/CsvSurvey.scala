package io.tfscore
package internal
package files
package text

import org.apache.spark.sql.types._

import CsvValues._
import bridge.Split
import hadoop.Environment

/** The kinds of value, as the bits of [[CsvValues]], that every cell of a column is, and some is. */
private[files] final case class Kinds(every: Int, some: Int) {
  private def all(bits: Int) = some != 0 && (every & bits) == bits
  def any(bits: Int): Boolean = (some & bits) != 0

  def isLocalised: Boolean = any(Localised) && !any(Text)

  /** The type for a column that is only kept: one in which each cell is written back as typed. */
  def exact: DataType =
    if (all(ExactWhole | Long64)) number
    else if (all(ExactDouble)) DoubleType
    else if (all(ExactBool)) BooleanType
    else if (all(Date)) DateType
    else if (all(LocalTimestamp)) TimestampNTZType
    else if (all(Timestamp)) TimestampType
    else StringType

  /** The types that a model may be fed the column in, the likelier first. */
  def fed: Seq[DataType] =
    if (all(Number) && !any(Padded)) Seq(number, StringType)
    else if (all(Bool)) Seq(BooleanType, StringType)
    // As a number, a cell such as n/a is the fault of its row alone.
    else
      Seq(exact, StringType).distinct ++ Some(number).filter(_ =>
        some == 0 || any(Number | Localised | WithUnit))

  private def number: DataType =
    if (all(Int32)) IntegerType
    else if (!any(Number) || any(Fraction | Localised)) DoubleType
    else if (all(Whole) && !all(Long64)) DecimalType(38, 0)
    else LongType
}

/**
 * One pass over a task's CSV rows. It is a class since Spark reads the bytecode of a lambda.
 *
 * @param mostRows how many rows of each split to look at, unless it is all
 */
private[files] final class CsvSurvey(
    env: Environment,
    format: CsvFormat,
    mostRows: Option[Int] = None)
    extends (String => Array[Int])
    with Serializable {

  /** Integers, which any serializer takes; [[CsvSurvey.merge]] reads them. */
  override def apply(task: String): Array[Int] = {
    val (parser, values) = (new CsvParser(format.options), new CsvValues(format.options))
    val (every, some) = (Array.fill(format.names.size)(-1), Array.fill(format.names.size)(0))
    var opensQuote, othersDenyPoint = false
    val (files, splits) = (new TextFiles(env, format.options), Split.fromText(task))
    try {
      files.announce(splits)
      for (split <- splits; file <- format.open(files, parser, split)) {
        val others = file.header.indices.diff(file.places)
        for (row <- mostRows.fold(file.rows)(file.rows.take)) {
          opensQuote ||= row.opensQuote
          othersDenyPoint ||= row.fault.isEmpty &&
            others.exists(at => row.cells(at) != null && deniesPoint(row.cells(at)))
          if (row.fault.isEmpty) for (column <- every.indices) {
            val cell = if (file.places(column) < 0) null else row.cells(file.places(column))
            if (!values.isNull(cell)) {
              val kinds = values.kinds(cell)
              every(column) &= kinds
              some(column) |= kinds
            }
          }
        }
      }
    } finally files.close()
    Array(opensQuote, othersDenyPoint).map(if (_) 1 else 0) ++ every ++ some
  }
}

private[files] object CsvSurvey {

  /**
   * @param opensQuote whether some line ends inside quotes
   * @param othersDenyPoint whether a column that is not the job's shows that a dot is no point
   */
  final case class Found(opensQuote: Boolean, othersDenyPoint: Boolean, kinds: Seq[Kinds])

  def merge(tasks: Seq[Array[Int]], width: Int): Found = {
    val kinds = (2 until 2 + width).map { at =>
      Kinds(tasks.foldLeft(-1)(_ & _(at)), tasks.foldLeft(0)(_ | _(at + width)))
    }
    Found(tasks.exists(_(0) == 1), tasks.exists(_(1) == 1), kinds)
  }
}
