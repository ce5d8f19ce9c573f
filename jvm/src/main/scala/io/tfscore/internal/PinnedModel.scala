package io.tfscore
package internal

import com.fasterxml.jackson.databind.JsonNode

/**
 * A model fixed to one version and fingerprint, and where each process finds what was shipped.
 *
 * @param ref the JSON by which the native library knows the model
 */
private[tfscore] final case class PinnedModel(
    ref: String,
    shippedModel: Option[Shipped],
    opLibraries: Seq[Shipped]) {

  def json: JsonNode = Json.parse(ref)

  /** The version folder, or the file, that the model was read from. */
  def path: String = json.path("path").asText

  def fingerprint: String = json.path("fingerprint").asText
}
