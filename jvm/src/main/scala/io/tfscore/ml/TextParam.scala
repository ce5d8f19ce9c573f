package io.tfscore
package ml

import scala.reflect.ClassTag

import org.apache.spark.ml.param.{Param, Params}

/** Makes a `Param[String]`, whose constructors differ between the releases of Spark 4. */
private[tfscore] object TextParam {
  def apply(parent: Params, name: String, doc: String): Param[String] = {
    val text = classOf[String]
    // What follows the three strings: in 4.0 a ClassTag, later a Class, and in 3.5 nothing.
    val endings = Seq[Seq[(Class[_], AnyRef)]](
      Seq((classOf[ClassTag[_]], ClassTag[String](text))),
      Seq((classOf[Class[_]], text)),
      Nil)
    val made = for {
      ending <- endings.iterator
      constructor <- classOf[Param[_]].getConstructors.iterator
      if constructor.getParameterTypes.toSeq == Seq(text, text, text) ++ ending.map(_._1)
    } yield constructor.newInstance(Seq(parent.uid, name, doc) ++ ending.map(_._2): _*)
    made.next().asInstanceOf[Param[String]]
  }
}
