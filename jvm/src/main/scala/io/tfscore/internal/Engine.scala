package io.tfscore
package internal

import com.fasterxml.jackson.databind.JsonNode

/** One-off requests to the native library. */
private[tfscore] object Engine {
  def call(op: String, runtime: JsonNode, host: Host, fields: (String, Any)*): JsonNode = {
    NativeLibrary.load()
    val request = Json.obj(Seq[(String, Any)]("op" -> op, "runtime" -> runtime) ++ fields: _*)
    Json.parse(Native.call(request.toString, host))
  }
}
