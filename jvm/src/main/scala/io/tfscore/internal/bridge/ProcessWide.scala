package io.tfscore
package internal
package bridge

import java.lang.management.ManagementFactory
import java.util.concurrent.Callable
import javax.management.{ObjectName, StandardMBean}

/**
 * Values that every copy of our classes in a JVM shares.
 *
 * Spark Connect loads an uploaded jar anew for each session, and so gives each its own statics.
 * They all see the JVM's MBean server.
 */
private[tfscore] object ProcessWide {

  /** The value of this name, made by the first caller. Its type must be one of the JDK's. */
  def once[T <: AnyRef](name: String)(make: => T): T = {
    val server = ManagementFactory.getPlatformMBeanServer
    val key = new ObjectName("io.tfscore", "shared", name)
    // An interned string is the same object under every class loader.
    key.getCanonicalName.intern.synchronized {
      if (!server.isRegistered(key)) {
        val value = make
        val holder: Callable[T] = () => value
        server.registerMBean(new StandardMBean(holder, classOf[Callable[T]]), key)
      }
      server.invoke(key, "call", Array.empty[AnyRef], Array.empty[String]).asInstanceOf[T]
    }
  }
}
