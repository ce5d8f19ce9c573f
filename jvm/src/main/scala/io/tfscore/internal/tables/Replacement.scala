package io.tfscore
package internal
package tables

import scala.util.Try

import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.functions.{expr, lit, not}

import bridge.Usage

/**
 * `overwrite` with `--where`. It replaces no row that the condition does not select.
 *
 * @param input the whole input table
 * @param rows the selected rows, scored
 * @param fetched the columns that are not the input's
 */
private[tables] final class Replacement(
    table: CatalogTable,
    writer: Writer,
    where: String,
    input: DataFrame,
    rows: DataFrame,
    fetched: Seq[String]) {

  private val isSelected = expr(where)
  private val isOther = not(isSelected <=> lit(true))

  /** The partition columns; none unless each level is a plain column of the rows. */
  private val columns =
    if (table.partitioning.forall(rows.columns.contains(_))) table.partitioning else Nil
  private val isFetched = (name: String) => Columns.find(fetched, name).nonEmpty

  /** The table's rows that are not selected, if it has the columns that tell. */
  private val others = Try(table.rows.where(isOther)).toOption.filter { found =>
    val conditions = found.queryExecution.analyzed.expressions
    !conditions.exists(_.references.exists(column => isFetched(column.name)))
  }

  /** Whether only scoring shows which partitions get rows. */
  def needsScores: Boolean = columns.exists(isFetched)

  /** Refuses what would be unsafe, or writes the rows. */
  def write(): Unit = table.kind match {
    case Kind.Files(_, options) if columns.nonEmpty =>
      for ((key, value) <- options if key.equalsIgnoreCase("partitionOverwriteMode")) {
        if (!value.equalsIgnoreCase("dynamic")) {
          throw Usage(
            s"The table '${table.name}' has the option partitionOverwriteMode=$value, so Spark would replace all of " +
              "its partitions. Create it without that option, or use --mode append.")
        }
      }
      byPartition((inside, _) => writer.replacePartitions(inside))
    case _ if table.replacesByFilter && columns.nonEmpty => byPartition(writer.replaceWhere)
    case _ if input.where(isSelected).isEmpty => ()
    case _ if table.rows.isEmpty => writer.append(rows)
    // No table format replaces by a subquery.
    case _
        if table.replacesByFilter && others.exists(_.queryExecution.analyzed.subqueries.isEmpty) =>
      writer.replaceSelected(rows, where)
    case _ if others.exists(_.isEmpty) => writer.replaceAll(rows)
    case _ =>
      throw refusal(
        s"The table '${table.name}' is not partitioned by plain columns, and",
        "Write to a table that is partitioned by the columns of --where, with --partition-by"
      )
  }

  private def byPartition(write: (DataFrame, Column) => Unit): Unit = {
    val keys = columns.map(name => Columns.named(name).cast(table.rows.schema(name).dataType))
    val partitions = rows.select(keys: _*).distinct().collect().toSeq.map(_.toSeq)
    if (partitions.nonEmpty) {
      val (inTable, inInput) =
        (among(columns.map(Columns.named), partitions), among(keys, partitions))
      // An input that holds only the selected rows does not show where others would be.
      def areWhole =
        !needsScores && input.where(inInput && isOther).isEmpty && !input.where(isOther).isEmpty
      if (!others.getOrElse(table.rows).where(inTable).isEmpty && (others.nonEmpty || !areWhole)) {
        throw refusal(
          s"A partition of '${table.name}' that would be replaced",
          s"Select whole partitions, by ${columns.mkString(" and ")}, and put any other condition " +
            "in a view"
        )
      }
      // Rows that reach the input meanwhile must not replace a partition that was not checked.
      write(rows.where(inInput), inTable)
    }
  }

  private def refusal(subject: String, cure: String) = {
    val holds =
      if (others.nonEmpty) "holds rows that --where does not select"
      else "may hold rows that --where does not select, as it lacks the input columns to tell"
    val keeping = if (others.nonEmpty) "" else "; write a table that keeps the columns of --where"
    Usage(s"$subject $holds. Overwriting would delete them. $cure$keeping; or use --mode append.")
  }

  /** In the forms that Spark can hand to a table format. */
  private def among(keys: Seq[Column], partitions: Seq[Seq[Any]]): Column =
    if (keys.size == 1) isAmong(keys.head, partitions.map(_.head))
    else {
      anyOf(partitions.groupBy(_.head).toSeq.map { case (value, inside) =>
        isAmong(keys.head, Seq(value)) && among(keys.tail, inside.map(_.tail))
      })
    }

  private def isAmong(key: Column, values: Seq[Any]): Column = {
    // In a folder's name, the empty string and null are the same.
    val hasNull = values.contains(null) || (values.contains("") && table.kind != Kind.Iceberg)
    val known = Some(values.filter(_ != null)).filter(_.nonEmpty)
    anyOf(known.map(key.isin(_: _*)).toSeq ++ Some(key.isNull).filter(_ => hasNull))
  }

  /** Balanced, since a long chain would overflow the stack. */
  private def anyOf(conditions: Seq[Column]): Column =
    if (conditions.size == 1) conditions.head
    else conditions.grouped((conditions.size + 1) / 2).map(anyOf).reduce(_ || _)
}
