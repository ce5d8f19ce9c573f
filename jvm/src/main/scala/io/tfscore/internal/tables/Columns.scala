package io.tfscore
package internal
package tables

import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.types._

import bridge.{Usage, Words}

/** Which columns go to a table, and whether they fit it. Names ignore case, as in Spark. */
private[tables] object Columns {
  def named(name: String): Column = col(s"`${name.replace("`", "``")}`")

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

  /** `rows` with their columns in the order of `table`, since Spark inserts by position. */
  def fitted(rows: DataFrame, table: CatalogTable): DataFrame = {
    val (ours, theirs) = (rows.columns.toSeq, table.rows.columns.toSeq)
    val differences = Seq(
      "has no column" -> ours.filter(find(theirs, _).isEmpty),
      "would get no value for" -> theirs.filter(find(ours, _).isEmpty)).filter(_._2.nonEmpty)
    if (differences.nonEmpty) {
      val found = differences.map { case (what, names) => s"$what ${Words.some(names)}" }
      throw Usage(
        s"The table '${table.name}' ${found.mkString(", and ")}. Its columns are " +
          s"${theirs.mkString(", ")}. Change --keep or --fetch, or alter or drop the table.")
    }
    val ordered = rows.select(theirs.map(name => named(find(ours, name).get).as(name)): _*)
    for ((from, to) <- ordered.schema.zip(table.rows.schema)
      if spoils(from.dataType, to.dataType)) {
      throw Usage(
        s"The column '${to.name}' is ${from.dataType.catalogString}, but the table " +
          s"'${table.name}' has it as ${to.dataType.catalogString}, which would change its " +
          "values. Fetch something else, or change the table's column.")
    }
    ordered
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
