package io.tfscore
package internal
package files
package text

import java.math.BigDecimal
import java.text.DecimalFormatSymbols
import java.time.LocalDate
import java.util.Locale
import java.util.regex.Pattern

import scala.util.Try

import com.fasterxml.jackson.core.io.NumberInput
import org.apache.spark.sql.catalyst.csv.UnivocityParser
import org.apache.spark.sql.types._
import org.apache.spark.unsafe.types.UTF8String

/** What the text of a cell stands for. Java's parsers alone would take `12D` for 12. */
private[files] final class CsvValues(options: TextOptions) {
  import CsvValues._

  private val spark = options.csv
  private val sparks = new UnivocityParser(new StructType(), spark)
  private val specials = Map("nan" -> "NaN") ++
    Seq("inf", "infinity").flatMap(w => Seq("", "+", "-").map(s => (s + w) -> s"${s}Infinity")) ++
    Seq(spark.nanValue -> "NaN", spark.positiveInf -> "Infinity", spark.negativeInf -> "-Infinity")
      .map { case (word, value) => word.toLowerCase(Locale.ROOT) -> value }

  /** Rewrites a number of the option `locale` as a plain one, and anything else as no number. */
  private val unlocalised: Option[String => String] = options.get("locale").map { _ =>
    val symbols = DecimalFormatSymbols.getInstance(spark.locale)
    val (group, point) = (symbols.getGroupingSeparator, symbols.getDecimalSeparator)
    val g = if (group.isSpaceChar) "\\h" else Pattern.quote(group.toString)
    val p = Pattern.quote(point.toString)
    val form = Pattern.compile(s"[-+]?([1-9]\\d{0,2}($g\\d\\d)*($g\\d{3})+|\\d*)($p\\d+)?$Exponent")
    text => if (form.matcher(text).matches()) text.replaceAll(g, "").replace(point, '.') else "?"
  }

  private val formats = for {
    (option, dataType, bit) <- Seq(
      ("dateFormat", DateType, Date),
      ("timestampFormat", TimestampType, Timestamp),
      ("timestampNTZFormat", TimestampNTZType, LocalTimestamp))
    if options.get(option).nonEmpty
  } yield (converter(dataType, isDeclared = true), bit)

  def isNull(cell: String): Boolean = cell == null || cell == spark.nullValue

  /**
   * Gives the value of a cell that is not null, and throws if it is not of this type.
   *
   * @param isDeclared as in Spark, `locale` then applies to decimals alone
   */
  def converter(dataType: DataType, isDeclared: Boolean): String => Any = {
    val rewrite = unlocalised.filter(_ => !isDeclared || dataType.isInstanceOf[DecimalType])
    def number(parse: String => Any): String => Any = cell => {
      val text = cell.trim
      val plain = rewrite.fold(text)(_(text))
      if (text.isEmpty) null
      else if (endOfWhole(plain) > 0 || plain.forall("0123456789+-.eE".contains(_)))
        parse(plain)
      else parse(specials(text.toLowerCase(Locale.ROOT)))
    }
    lazy val bySpark = sparks.makeConverter("cell", dataType, nullable = true)
    dataType match {
      case _: StringType => UTF8String.fromString
      case DoubleType => number(NumberInput.parseDouble(_, true))
      case FloatType => number(NumberInput.parseFloat(_, true))
      case to: DecimalType => number(text => Decimal(new BigDecimal(text), to.precision, to.scale))
      case _: NumericType => number(bySpark)
      case BooleanType => cell => bySpark(cell.trim)
      case _ => bySpark
    }
  }

  /** The kinds of value that a cell which is not null can be, as bits. */
  def kinds(cell: String): Int = {
    val text = cell.trim
    val plain = unlocalised.fold(text)(_(text))
    val byFormat = formats.foldLeft(0) { case (found, (read, kind)) =>
      found | bit(Try(read(cell)).isSuccess, kind)
    }
    byFormat | (
      if (text.isEmpty) Blank
      else if (endOfWhole(plain) > 0 || AnyNumber.matcher(plain).matches()) numberKinds(plain, cell)
      else if (text.equalsIgnoreCase("true") || text.equalsIgnoreCase("false")) {
        Text | Bool | bit(cell == "true" || cell == "false", ExactBool)
      } else if (text.length < 16 && specials.contains(text.toLowerCase(Locale.ROOT)))
        Number | Fraction
      else if (OtherLocale.matcher(text).matches()) Localised | bit(deniesPoint(text), NoPoint)
      else if (hasUnit(text)) Text | WithUnit | bit(deniesPoint(text), NoPoint)
      else Text | bit(IsoDate.matcher(cell).matches() && Try(LocalDate.parse(cell)).isSuccess, Date)
    )
  }

  private def numberKinds(plain: String, cell: String): Int = {
    val digits = plain.stripPrefix("+").stripPrefix("-")
    if (endOfWhole(digits) != digits.length) {
      Number | Fraction | bit(isShortestDouble(cell), ExactDouble) |
        (if (digits.length <= "999.999".length && Thousands.matcher(digits).matches()) MaybeGrouped
         else bit(digits.contains("."), Point))
    } else if (digits.length > 38) Number | Fraction
    else {
      val value = if (digits.length <= 18) BigInt(plain.toLong) else BigInt(plain)
      Number | Whole | bit(value.isValidLong, Long64) | bit(value.isValidInt, Int32) |
        bit(digits.length > 1 && digits.head == '0', Padded) |
        bit(value.toString == cell, ExactWhole)
    }
  }

  /** Whether our writers, which use the fewest digits, would write this very text. */
  private def isShortestDouble(cell: String): Boolean = {
    val (start, point) = (if (cell.startsWith("-")) 1 else 0, endOfWhole(cell))
    def startsWell =
      if (cell.charAt(start) != '0') point - start <= 15
      else point == start + 1 && !cell.startsWith("00000", point + 1)
    def endsWell = !cell.endsWith("0") || cell.length == point + 2
    point > 0 && point < cell.length && startsWell && endsWell &&
    (cell.length <= 16 || BigDecimal.valueOf(cell.toDouble).compareTo(new BigDecimal(cell)) == 0)
  }
}

private[files] object CsvValues {
  // An exact value is written back as it was typed.
  val Number = 1
  val Whole = 1 << 1
  val Long64 = 1 << 2
  val Int32 = 1 << 3
  val Bool = 1 << 4
  val ExactWhole = 1 << 5
  val ExactDouble = 1 << 6
  val ExactBool = 1 << 7
  val Date = 1 << 8
  val Timestamp = 1 << 9
  val LocalTimestamp = 1 << 10
  val Fraction = 1 << 11
  val Padded = 1 << 12
  // A number as another locale writes it.
  val Localised = 1 << 13
  val Text = 1 << 14
  val Spaces = 1 << 15
  // The point of 12.000 may divide thousands, and that of 0.125 or of 1.5 cannot.
  val MaybeGrouped = 1 << 16
  val Point = 1 << 17
  // See `deniesPoint` and `hasUnit`.
  val NoPoint = 1 << 18
  val WithUnit = 1 << 19

  /** Spaces alone are null in a column of numbers, and text in one that is only kept. */
  private val Blank = Spaces | Number | Whole | Long64 | Int32

  private val Exponent = "([eE][-+]?\\d+)?"
  private val AnyNumber = Pattern.compile(s"[-+]?(\\d++\\.?\\d*+|\\.\\d++)$Exponent")
  private val Thousands = Pattern.compile("[1-9]\\d{0,2}\\.\\d{3}")
  private val CommaGroups = "[1-9]\\d{0,2}(,\\d\\d)*(,\\d{3})++"
  private val DecimalComma = "\\d[\\d.'\\h]*+,\\d++"
  // Not an IP address.
  private val DotGroups = "(?!\\d+(\\.[12]\\d\\d){3}$)[1-9]\\d{0,2}(\\.\\d{3}){2,}+"
  private val OtherLocale =
    Pattern.compile(s"[-+]?($DecimalComma|$DotGroups|$CommaGroups(\\.\\d*+)?)")
  private val Signs = "[-+\\h%\\p{Sc}]*+"
  private val NotWithPoint =
    Pattern.compile(s"$Signs(?!$CommaGroups$Signs$$)($DecimalComma|$DotGroups)$Signs")
  private val NumberWithUnit = Pattern.compile(s"(?=.*[%\\p{Sc}])$Signs[.,]?\\d[\\d.,\\h]*+$Signs")
  private val IsoDate = Pattern.compile("\\d{4}-\\d\\d-\\d\\d")
  private val MostNumberChars = 64

  /**
   * Where the whole part of a number such as -12 or 0.25 ends, or -1 for any other text. Most cells
   * are of this form, and a pattern would take as long as the rest of the job.
   */
  private def endOfWhole(text: String): Int = {
    def endOfDigits(from: Int) = {
      var at = from
      while (at < text.length && text.charAt(at) >= '0' && text.charAt(at) <= '9') at += 1
      if (at > from) at else -1
    }
    val end = endOfDigits(if (text.startsWith("-")) 1 else 0)
    val isNumber =
      end == text.length || text.startsWith(".", end) && endOfDigits(end + 1) == text.length
    if (isNumber) end else -1
  }

  /** Whether this is a number, such as 1.250.000 or 2,5, whose writer uses no decimal point. */
  def deniesPoint(cell: String): Boolean = cell.length <= MostNumberChars &&
    (cell.indexOf(',') >= 0 || cell.indexOf('.') != cell.lastIndexOf('.')) &&
    NotWithPoint.matcher(cell).matches()

  /** Whether this is a number with a percent or currency sign. */
  def hasUnit(cell: String): Boolean =
    cell.length <= MostNumberChars && NumberWithUnit.matcher(cell).matches()

  private def bit(holds: Boolean, bit: Int): Int = if (holds) bit else 0
}
