package io.tfscore
package internal
package files
package text

import java.nio.ByteBuffer
import java.nio.charset.StandardCharsets.UTF_8
import java.util.Base64

import com.fasterxml.jackson.core.{JsonFactory, JsonParser}
import com.fasterxml.jackson.core.JsonToken._
import com.fasterxml.jackson.core.io.JsonStringEncoder
import org.apache.spark.sql.types._

/**
 * Bytes in JSON, which TensorFlow Serving and our own writer spell `{"b64": "..."}`. Spark reads
 * bytes from a bare string of base64, so a record is rewritten to that.
 *
 * @param inferred the columns that no schema types, in which a bare string is its own text
 */
private[files] final class JsonBytes(
    factory: JsonFactory,
    columns: StructType,
    inferred: Set[String]) {
  import JsonBytes._

  private val mayMixText =
    columns.exists(column => inferred(column.name) && holdsBytes(column.dataType))

  /** Throws if the first value of `text` is not valid, or has bytes that its column cannot hold. */
  def forSpark(text: String): String = if (!mayMixText && !text.contains(Key)) text
  else {
    val out = new java.lang.StringBuilder(text.length)
    var copied = 0
    visit(factory, text) { found =>
      val isText = !found.isTagged && found.path != List(Some(Key)) &&
        found.path.headOption.flatten.exists(inferred)
      val replacement = typeAt(columns, found.path).collect {
        case BinaryType if found.isTagged => found.text()
        case BinaryType if isText => Base64.getEncoder.encodeToString(found.text().getBytes(UTF_8))
        case _: StringType if found.isTagged =>
          UTF_8.newDecoder.decode(ByteBuffer.wrap(Base64.getDecoder.decode(found.text()))).toString
      }
      for (string <- replacement) {
        out.append(text, copied, found.start).append('"')
        out.append(JsonStringEncoder.getInstance.quoteAsString(string)).append('"')
        copied = found.end
      }
    }
    out.append(text, copied, text.length).toString
  }
}

private[files] object JsonBytes {
  val Key = "b64"

  /** The keys that lead from a row to a value, with `None` for an item of an array. */
  type Path = List[Option[String]]

  /** Where a valid row has bytes. */
  def paths(factory: JsonFactory, text: String): Seq[Path] = {
    val all = Vector.newBuilder[Path]
    if (text.contains(Key)) visit(factory, text)(found => if (found.isTagged) all += found.path)
    all.result()
  }

  /** The columns that Spark inferred, with `binary` wherever a row had bytes. */
  def typed(columns: StructType, hasBytes: Path => Boolean): StructType = {
    def isTag(fields: StructType) = fields.fieldNames.sameElements(Seq(Key))
    def inside(fields: StructType, path: Path) =
      StructType(fields.map(f => f.copy(dataType = retyped(f.dataType, path :+ Some(f.name)))))
    def retyped(dataType: DataType, path: Path): DataType = dataType match {
      // Spark takes objects among strings for strings.
      case _: StringType if hasBytes(path) => BinaryType
      case fields: StructType =>
        if (isTag(fields) && hasBytes(path)) BinaryType else inside(fields, path)
      case array: ArrayType => array.copy(elementType = retyped(array.elementType, path :+ None))
      case other => other
    }
    // Each row is bare bytes, as for a model with one input.
    if (isTag(columns) && hasBytes(Nil)) new StructType().add(Key, BinaryType)
    else inside(columns, Nil)
  }

  /** A string, or an object of bytes with its base64, and where it lies in a record. */
  private final case class Found(
      path: Path,
      isTagged: Boolean,
      text: () => String,
      start: Int,
      end: Int)

  /** Shows `see` each string and each object of bytes in the first value of `text`. */
  private def visit(factory: JsonFactory, text: String)(see: Found => Unit): Unit = {
    val parser: JsonParser = factory.createParser(text.toCharArray)
    def offset = parser.currentLocation.getCharOffset.toInt
    def value(path: Path): Unit = {
      val start = parser.currentTokenLocation.getCharOffset.toInt
      parser.currentToken match {
        case VALUE_STRING =>
          parser.finishToken()
          see(Found(path, isTagged = false, () => parser.getText, start, offset))
        case START_ARRAY => while (parser.nextToken() != END_ARRAY) value(path :+ None)
        case START_OBJECT =>
          var (keys, base64) = (0, Option.empty[String])
          while (parser.nextToken() == FIELD_NAME) {
            val key = parser.currentName
            keys += 1
            if (parser.nextToken() == VALUE_STRING && key == Key) base64 = Some(parser.getText)
            value(path :+ Some(key))
          }
          for (found <- base64 if keys == 1)
            see(Found(path, isTagged = true, () => found, start, offset))
        case _ => ()
      }
    }
    // The items of an outer array are rows.
    try if (parser.nextToken() == START_ARRAY) while (parser.nextToken() != END_ARRAY) value(Nil)
      else value(Nil)
    finally parser.close()
  }

  private def typeAt(dataType: DataType, path: Path): Option[DataType] = (dataType, path) match {
    case (_, Nil) => Some(dataType)
    case (fields: StructType, Some(key) :: rest) =>
      fields.find(_.name == key).flatMap(field => typeAt(field.dataType, rest))
    case (map: MapType, Some(_) :: rest) => typeAt(map.valueType, rest)
    case (array: ArrayType, None :: rest) => typeAt(array.elementType, rest)
    case _ => None
  }

  private def holdsBytes(dataType: DataType): Boolean = dataType match {
    case fields: StructType => fields.exists(field => holdsBytes(field.dataType))
    case array: ArrayType => holdsBytes(array.elementType)
    case other => other == BinaryType
  }
}
