package io.tfscore
package internal
package files

import java.util.Locale

import com.fasterxml.jackson.databind.JsonNode
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.io.compress.CompressionCodecFactory
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.execution.datasources.FileFormat
import org.apache.spark.sql.execution.datasources.csv.CSVFileFormat
import org.apache.spark.sql.execution.datasources.json.JsonFileFormat
import org.apache.spark.sql.types.{DecimalType, DoubleType, NumericType, StringType, StructType}

/**
 * JSON Lines or CSV, parsed by Spark.
 *
 * Its readers are called file by file, not through a DataFrame, whose partitions depend on the
 * cluster: shards are dealt as for every other format, and a resumed job gets the same parts.
 */
private[files] final class ParsedInput(
    spark: SparkSession,
    files: Requests,
    format: String,
    asked: Map[String, String],
    declared: Option[StructType])
    extends Input {
  import RowReader.{FileColumn, MalformedColumn}

  private val isCsv = format == "csv"
  private val parser: FileFormat = if (isCsv) new CSVFileFormat else new JsonFileFormat

  private val options: Map[String, String] = {
    if (asked.keys.exists(_.equalsIgnoreCase("mode"))) {
      throw Usage("The input option 'mode' could turn malformed rows into nulls; use on_error.")
    }
    val known = asked ++ declared.map(_ => "tfscore.hasschema" -> "true")
    val chosen = if (isCsv) Json.stringMap(files.call("csvOptions", "options" -> known)) else asked
    // By default Spark reads every CSV file by the positions of the first one's columns.
    Map("enforceschema" -> "false", "columnnameofcorruptrecord" -> MalformedColumn) ++
      chosen.map { case (key, value) => key.toLowerCase(Locale.ROOT) -> value }
  }

  private val columns: StructType = declared.getOrElse {
    val lenient = options + ("mode" -> "DROPMALFORMED")
    val nonEmpty = files.listing.files.filter(_.getLen > 0)
    val inferred = if (nonEmpty.isEmpty) None else parser.inferSchema(spark, lenient, nonEmpty)
    inferred.filter(_.nonEmpty).map(found => if (isCsv) faithful(found) else found).getOrElse {
      val cure =
        if (isCsv) "Give a schema."
        else "Each line must be one object; for an array or an indented object, set the input " +
          "option multiLine=true."
      throw Usage(s"The input holds no $format row to take the columns from. $cure")
    }
  }

  /** Inference would read 00501 as 501, and 1,5 as the decimal 15. As a double, that is a bad row. */
  private def faithful(inferred: StructType): StructType = {
    val padded = Json.elements(Json.parse(options("tfscore.textcolumns"))).map(_.asInt)
    StructType(inferred.zipWithIndex.map { case (field, at) =>
      field.dataType match {
        case _: NumericType if padded.contains(at) => field.copy(dataType = StringType)
        case small: DecimalType if small.precision <= 18 && !options.contains("locale") =>
          field.copy(dataType = DoubleType)
        case _ => field
      }
    })
  }

  for (field <- columns.find(field => !parser.supportDataType(field.dataType))) {
    throw Usage(s"A $format file cannot hold the column '${field.name}' as ${field.dataType.sql}.")
  }

  override val schema: StructType =
    if (columns.fieldNames.contains(FileColumn)) columns else columns.add(FileColumn, StringType)

  override val source: Option[JsonNode] = None

  /** Divided as text lines are, where Spark can read each file from the middle. */
  override def splitter: JsonNode = {
    val codecs = new CompressionCodecFactory(files.env.hadoopConf)
    val byLines = !options.contains("encoding") && !options.contains("charset") &&
      !options.contains("linesep") && !options.get("multiline").exists(
        _.equalsIgnoreCase("true")) &&
      files.listing.files.forall { file =>
        file.getPath.getName.endsWith(".gz") || codecs.getCodec(file.getPath) == null
      }
    files.textSource(split = byLines)
  }

  override def intake(plan: Plan): Intake[String] = {
    val pushed = StructType(plan.inputs.map(schema(_)))
    val needed = columns.filter(column => pushed.fieldNames.contains(column.name))
    // Spark notices a CSV row with too few or too many fields only if it parses them all.
    val parsed = StructType(if (isCsv || needed.isEmpty) columns else needed)
      .add(MalformedColumn, StringType)
    val conf = new Configuration(files.env.hadoopConf)
    for ((key, value) <- asked) conf.set(key, value)
    val read = parser.buildReaderWithPartitionValues(
      spark,
      columns.add(MalformedColumn, StringType),
      new StructType(),
      parsed,
      Nil,
      options + ("mode" -> "PERMISSIVE"),
      conf)
    Intake.ParsedFiles(new RowReader(read, format, parsed, pushed))
  }
}
