package io.tfscore
package internal
package files

import org.apache.spark.sql.types.{DataType, NullType, StructField, StructType}

/** A CSV cell has no type, so a column that could be of several takes the one that its feed does. */
private[files] object FedTypes {

  /**
   * The type of each column, and the positions of those that are fed.
   *
   * @param choices each column's name and types, the likelier first
   * @param bind the fed columns of a schema, unless the model's feeds refuse it
   */
  def choose(
      choices: Seq[(String, Seq[DataType])],
      bind: StructType => Option[Seq[Int]]): (Seq[DataType], Set[Int]) = {
    val likeliest = choices.map(_._2.head).toVector
    def fed(types: Seq[DataType]) =
      bind(StructType(choices.zip(types).map { case ((name, _), to) => StructField(name, to) }))

    // A void column suits any feed, so each of the others can be tried alone.
    val undecided = choices.map { case (_, types) => if (types.size > 1) NullType else types.head }
    def settle(types: Vector[DataType], open: Seq[Int]): Vector[DataType] = {
      val hoped = open.foldLeft(types)((all, at) => all.updated(at, likeliest(at)))
      if (open.isEmpty || fed(hoped).nonEmpty) hoped
      else if (open.size > 1) open.grouped((open.size + 1) / 2).foldLeft(types)(settle)
      else {
        choices(open.head)._2.tail.map(types.updated(open.head, _)).find(fed(_).nonEmpty)
          .getOrElse(hoped)
      }
    }
    fed(likeliest).map(used => (likeliest, used.toSet)).getOrElse {
      val used = fed(undecided).getOrElse(Nil).filter(_ < choices.size).toSet
      val settled = settle(undecided.toVector, used.toVector.sorted.filter(choices(_)._2.size > 1))
      (choices.indices.map(at => if (used(at)) settled(at) else likeliest(at)), used)
    }
  }
}
