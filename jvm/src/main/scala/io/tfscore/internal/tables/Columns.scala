package io.tfscore
package internal
package tables

import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.catalyst.expressions.{Alias, Cast, EvalMode}
import org.apache.spark.sql.catalyst.plans.logical.Project
import org.apache.spark.sql.functions.{col, expr}
import org.apache.spark.sql.types._

import bridge.{Usage, Words}
import datasource.Frames

/** Which columns go to a table, and whether they fit it. Names ignore case, as in Spark. */
private[tables] object Columns {
  def named(name: String): Column = col(quoted(name))

  def quoted(name: String): String = s"`${name.replace("`", "``")}`"

  def find(names: Seq[String], name: String): Option[String] =
    names.find(_ == name).orElse(names.find(_.equalsIgnoreCase(name)))

  /** The input columns that `keep` names; a star is those that it does not name. */
  def kept(input: Seq[String], keep: Seq[String]): Seq[String] = {
    val listed = keep.map { name =>
      if (name == "*") name
      else find(input, name).getOrElse(throw Words.unknown("column to keep:", name, input))
    }
    listed.flatMap(name => if (name == "*") input.diff(listed) else Seq(name)).distinct
  }

  /**
   * `rows` with the order, the types and the defaults of `table`, and without what it generates.
   *
   * @param mayAdd whether the table takes columns that it does not have yet
   */
  def fitted(rows: DataFrame, table: CatalogTable, mayAdd: Boolean): DataFrame = {
    val (ours, theirs) = (rows.columns.toSeq, table.definition.toSeq)
    val added = ours.filter(find(theirs.map(_.name), _).isEmpty)
    val missing = theirs.filter(column => find(ours, column.name).isEmpty && !isFilledIn(column))
    val differences = Seq(
      "has no column" -> added.filter(_ => !mayAdd),
      "would get no value for" -> missing.map(_.name)).filter(_._2.nonEmpty)
    if (differences.nonEmpty) {
      val found = differences.map { case (what, names) => s"$what ${Words.some(names)}" }
      val merging = if (table.kind.isInstanceOf[Kind.Logged] && missing.isEmpty)
        "give the output option mergeSchema=true, "
      else ""
      throw Usage(
        s"The table '${table.name}' ${found.mkString(", and ")}. Its columns are " +
          s"${theirs.map(_.name).mkString(", ")}. Change --keep or --fetch, ${merging}or alter or drop the table.")
    }
    val values = theirs.flatMap { column =>
      def default = Some(column.metadata).filter(_.contains(Default))
        .map(facts => expr(facts.getString(Default)).cast(column.dataType))
      find(ours, column.name).map(named).orElse(default).map(_.as(column.name))
    }
    asStored(rows.select(values ++ added.map(named): _*), table)
  }

  private val Default = "CURRENT_DEFAULT"

  /** The keys by which Spark and Delta mark a default, a generated and an identity column. */
  private def isFilledIn(column: StructField): Boolean =
    Seq(
      Default,
      "GENERATION_EXPRESSION",
      "identity.start",
      "delta.generationExpression",
      "delta.identity.start")
      .exists(column.metadata.contains)

  /** With the checked casts that an `INSERT` would make, whatever the session's ANSI setting. */
  private def asStored(rows: DataFrame, table: CatalogTable): DataFrame = {
    val (spark, plan) = (rows.sparkSession, rows.queryExecution.analyzed)
    val columns = plan.output.map { column =>
      val from = column.dataType
      val to = table.rows.schema.find(_.name == column.name).fold(from)(_.dataType)
      if (spoils(from, to)) {
        throw Usage(
          s"The column '${column.name}' is ${from.catalogString}, but the table " +
            s"'${table.name}' has it as ${to.catalogString}, which would change its " +
            "values. Fetch something else, or change the table's column.")
      }
      val zone = Some(spark.conf.get("spark.sql.session.timeZone"))
      if (from.catalogString == to.catalogString || !Cast.canANSIStoreAssign(from, to)) column
      else Alias(Cast(column, to, zone, EvalMode.ANSI), column.name)()
    }
    Frames.of(spark, Project(columns, plan))
  }

  /** What Spark's own check lets pass: it cuts fractions off, and matches fields by position. */
  private def spoils(from: DataType, to: DataType): Boolean = (from, to) match {
    case (FloatType | DoubleType, ByteType | ShortType | IntegerType | LongType) => true
    case (FloatType | DoubleType, decimal: DecimalType) => decimal.scale == 0
    case (ours: ArrayType, theirs: ArrayType) => spoils(ours.elementType, theirs.elementType)
    case (ours: MapType, theirs: MapType) => spoils(ours.valueType, theirs.valueType)
    case (ours: StructType, theirs: StructType) =>
      ours.size != theirs.size || ours.zip(theirs).exists { case (one, other) =>
        !one.name.equalsIgnoreCase(other.name) || spoils(one.dataType, other.dataType)
      }
    case _ => false
  }
}
