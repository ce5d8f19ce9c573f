package io.tfscore
package internal

import com.fasterxml.jackson.databind.JsonNode

import internal.io.HadoopHost

/** One-off requests to the native library. */
private[tfscore] object Engine {
  def call(op: String, runtime: JsonNode, host: Host, fields: (String, Any)*): JsonNode = {
    NativeLibrary.load()
    val request = Json.obj(Seq[(String, Any)]("op" -> op, "runtime" -> runtime) ++ fields: _*)
    Json.parse(Native.call(request.toString, host))
  }

  /** A request that may read files, through the environment's file systems. */
  def withFiles(
      op: String,
      env: Environment,
      model: Option[PinnedModel],
      fields: (String, Any)*): JsonNode = {
    val host = new HadoopHost(env.hadoopConf)
    try call(op, env.runtime(model), host, fields: _*)
    finally host.close()
  }
}
