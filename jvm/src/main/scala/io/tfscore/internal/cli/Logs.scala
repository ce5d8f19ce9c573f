package io.tfscore
package internal
package cli

import scala.util.Try

import org.apache.logging.log4j.{Level, LogManager}
import org.apache.logging.log4j.core.LoggerContext
import org.apache.logging.log4j.core.config.{Configurator, DefaultConfiguration}

/** Keeps Spark's logs off the screen, and all logs off standard output. */
private[cli] object Logs {

  /** A log4j2 file of the user's own is left to decide. */
  def configure(verbose: Boolean): Unit = LogManager.getContext(false) match {
    case context: LoggerContext if isDefault(context) =>
      forgetSparksDefault()
      val file = if (verbose) "verbose" else "quiet"
      context.setConfigLocation(getClass.getResource(s"/io/tfscore/log4j2-$file.properties").toURI)
    case _: LoggerContext if verbose => Configurator.setRootLevel(Level.INFO)
    case _ =>
  }

  /** Once Spark has used its default file, it goes back to it as a context starts. */
  private def forgetSparksDefault(): Unit = Try {
    val logging = Class.forName("org.apache.spark.internal.Logging$")
    val setter = logging.getMethods.find(_.getName.endsWith("defaultSparkLog4jConfig_$eq"))
    setter.foreach(_.invoke(logging.getField("MODULE$").get(null), java.lang.Boolean.FALSE))
  }: Unit

  private def isDefault(context: LoggerContext): Boolean = {
    val current = context.getConfiguration
    current.isInstanceOf[DefaultConfiguration] ||
    String.valueOf(current.getConfigurationSource.getLocation).contains("org/apache/spark/log4j2")
  }
}
