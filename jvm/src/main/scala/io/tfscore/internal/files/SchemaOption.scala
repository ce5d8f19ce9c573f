package io.tfscore
package internal
package files

import scala.util.Try

import com.fasterxml.jackson.databind.JsonNode
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.FileStatus
import org.apache.spark.sql.types.{DataType, StructType}

import bridge.{Json, Usage}
import hadoop.{Locations, SmallFiles}

/** The forms that a user's schema comes in. */
private[tfscore] object SchemaOption {
  private val MostFileBytes = 64L << 20

  /** The JSON of a Spark schema or of GDMix metadata, from DDL, JSON or the path of a JSON file. */
  def resolve(text: String, conf: Configuration): JsonNode =
    if (text.trim.startsWith("{")) Json.parse(text)
    else {
      columns(text).map(Json.of).orElse(fromFile(text, conf)).getOrElse {
        throw Usage(
          s"The schema '$text' is not a file, and is not a list of columns such as " +
            "'id long, image array<float>' or 'struct<id:long,image:array<float>>'.")
      }
    }

  /** A schema that must be Spark's own. */
  def struct(json: JsonNode): StructType = Try(Json.schema(json)).getOrElse {
    throw Usage("This schema must be a list of columns such as 'id long, image array<float>'.")
  }

  /** `found`, with the types and the further columns of `hint`. */
  def hinted(found: StructType, hint: StructType): StructType = StructType(
    found.map(field => hint.find(_.name == field.name).getOrElse(field)) ++
      hint.filterNot(field => found.fieldNames.contains(field.name)))

  /** The file that `text` names, if it is a path. */
  def file(text: String, conf: Configuration): Option[FileStatus] =
    Some(text).filter(_ => !text.trim.startsWith("{") && columns(text).isEmpty)
      .flatMap(_ =>
        if (text.contains("://")) Some(Locations.parse(text))
        else Try(Locations.parse(text)).toOption)
      .flatMap(path => Locations.status(path.getFileSystem(conf), path))

  private def columns(text: String): Option[StructType] =
    Try(DataType.fromDDL(text)).toOption.collect { case struct: StructType => struct }

  private def fromFile(text: String, conf: Configuration): Option[JsonNode] =
    file(text, conf).map { status =>
      val path = status.getPath
      val json =
        Some(path).filter(_ => status.isFile && status.getLen <= MostFileBytes).flatMap { _ =>
          val content = SmallFiles.text(path, conf)
          Try(Json.parse(content)).toOption.filter(_.isObject)
        }
      json.getOrElse(throw Usage(s"The schema file '$path' must hold GDMix metadata, as JSON."))
    }
}
