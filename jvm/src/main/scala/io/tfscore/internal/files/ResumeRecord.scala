package io.tfscore
package internal
package files

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.types.StructType

/** What a resumable job is. A rerun may go on only if it is the same job. */
private[files] final case class ResumeRecord(json: JsonNode) {

  /** The splits of each part. A rerun follows them, whatever the size of its cluster. */
  def tasks: Seq[JsonNode] = Json.elements(json.path("tasks"))

  def names: Seq[String] = Json.strings(json.path("parts"))

  /** Each way in which `now` is another job, in words. */
  def differences(now: ResumeRecord): Seq[String] = {
    def changed(section: String): Seq[String] = {
      val (before, after) = (json.path(section), now.json.path(section))
      val keys = (Json.fields(before) ++ Json.fields(after)).map(_._1).distinct
      keys.filter(key => before.path(key) != after.path(key))
    }
    def shown(record: ResumeRecord, section: String, key: String): String =
      Json.optional(record.json.path(section), key).fold("not given")(_.toString)
    val settings = for {
      (section, label) <- Seq("model" -> "the model's", "options" -> "the option")
      key <- changed(section)
    } yield s"$label $key was ${shown(this, section, key)} and is now ${shown(now, section, key)}"
    val inputs = changed("inputs").map { path =>
      val (before, after) = (json.path("inputs").path(path), now.json.path("inputs").path(path))
      val change =
        if (before.isMissingNode) "is new"
        else if (after.isMissingNode) "is gone"
        else if (before.path("length") == after.path("length")) "has another modification time"
        else s"had ${before.path("length")} bytes and now has ${after.path("length")}"
      s"the input $path $change"
    }
    val found = settings ++ inputs
    if (found.nonEmpty || json.path("schema") == now.json.path("schema")) found
    else Seq(s"the input's schema was ${json.path("schema")} and is now ${now.json.path("schema")}")
  }
}

private[files] object ResumeRecord {
  val Version = 1

  // These cannot change a finished part, and a rerun often has to change them.
  private val FreeOptions = Set("mode", "batch_size", "max_errors")

  def of(
      model: PinnedModel,
      options: Options,
      listing: Listing,
      schema: StructType,
      tasks: Seq[JsonNode],
      names: Seq[String]): ResumeRecord = {
    val json = Json.obj(
      "version" -> Version,
      "model" -> Json.obj(Seq("fingerprint", "signature", "tags").map { key =>
        key -> Json.optional(model.json, key)
      }: _*),
      "options" -> Json.obj(Json.fields(options.json).filterNot(o => FreeOptions(o._1)): _*),
      "schema" -> schema.fields.map(f => s"${f.name} ${f.dataType.catalogString}").mkString(", "),
      "inputs" -> Json.obj(listing.files.map { file =>
        val facts = Json.obj("length" -> file.getLen, "modified" -> file.getModificationTime)
        file.getPath.toString -> facts
      }: _*),
      "tasks" -> tasks,
      "parts" -> names
    )
    // Through text, so that numbers compare equal to those of a record that was read.
    ResumeRecord(Json.parse(json.toString))
  }
}
