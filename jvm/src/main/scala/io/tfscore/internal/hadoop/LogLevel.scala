package io.tfscore
package internal
package hadoop

import org.apache.logging.log4j.{Level, LogManager}
import org.apache.logging.log4j.core.Logger
import org.apache.logging.log4j.core.filter.Filterable
import org.apache.logging.log4j.core.impl.Log4jLogEvent
import org.apache.logging.log4j.message.SimpleMessage

/** Makes the native library, which writes its own log, as quiet as the JVM's. */
private[hadoop] object LogLevel {
  private val Setting = "spark.tfscore.logLevel"
  private val Name = "io.tfscore"

  def addTo(settings: Map[String, String]): Map[String, String] =
    if (settings.contains(Setting)) settings else settings ++ ofLog4j.map(Setting -> _)

  private def ofLog4j: Option[String] =
    try LogManager.getLogger(Name) match {
        case logger: Logger =>
          val levels = Seq(Level.DEBUG, Level.INFO, Level.WARN, Level.ERROR)
          Some(levels.find(shows(logger, _)).fold("off")(_.name))
        case _ => None
      }
    catch { case _: LinkageError => None } // Spark may run on another logging library.

  /** PySpark and Spark's shells leave the level at info, and put a filter on the console. */
  private def shows(logger: Logger, level: Level): Boolean = logger.isEnabled(level) && {
    val event = Log4jLogEvent.newBuilder().setLoggerName(Name).setLevel(level)
      .setMessage(new SimpleMessage("")).build()
    val appenders = logger.getContext.getRootLogger.getAppenders.values.toArray
    appenders.isEmpty || appenders.exists {
      case filterable: Filterable => !filterable.isFiltered(event)
      case _ => true
    }
  }
}
