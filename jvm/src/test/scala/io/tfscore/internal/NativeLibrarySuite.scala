package io.tfscore
package internal

import java.io.IOException
import java.net.URLClassLoader
import java.nio.ByteBuffer
import java.nio.file.{Files, Paths}

import org.apache.spark.sql.SparkSession
import org.scalatest.funsuite.AnyFunSuite

class NativeLibrarySuite extends AnyFunSuite with LocalSpark {
  private val folder = Scratch.createIn(Scratch.temporaryDir)

  override protected def settings: Map[String, String] = Map("spark.local.dir" -> s"$folder/local")

  /** Loads our classes anew, as a second application in this JVM would. */
  private class SecondLoader
      extends URLClassLoader(
        Array(classOf[Model], classOf[Host]).map(_.getProtectionDomain.getCodeSource.getLocation),
        classOf[Model].getClassLoader) {

    override def loadClass(name: String, resolve: Boolean): Class[_] =
      if (!name.startsWith("io.tfscore.")) super.loadClass(name, resolve)
      else if (findLoadedClass(name) != null) findLoadedClass(name)
      else findClass(name)
  }

  private def checkScoresIn(session: SparkSession, loader: ClassLoader): Unit = {
    val methods = loader.loadClass("io.tfscore.internal.PythonBridge").getMethods
    def call(name: String, arguments: AnyRef*) =
      methods.find(_.getName == name).get.invoke(null, arguments: _*)
    val model = call("load", session, Mlp.path, "{}")
    assert(model.getClass.getClassLoader eq loader)
    val reply = call("predictInstances", model, Instances.toJson(Seq(Mlp.x(7))).toString, "{}")
    Mlp.check(7, Instances.toScala(Json.parse(reply.toString)).head("y"))
  }

  private def checkScoresWithTemporaryDir(dir: String): Unit = {
    val (session, before) = (spark, System.getProperty("java.io.tmpdir"))
    assert(Mlp.x.nonEmpty) // Exported now, while the real folder is in force.
    System.setProperty("java.io.tmpdir", dir)
    try checkScoresIn(session, new SecondLoader)
    finally System.setProperty("java.io.tmpdir", before): Unit
  }

  test("two class loaders score in one JVM") {
    val (first, second) = (classOf[Model].getClassLoader, new SecondLoader)
    Seq(first, second, first).foreach(checkScoresIn(spark, _))
  }

  test("a temporary folder that cannot be written falls back to Spark's local one") {
    checkScoresWithTemporaryDir(s"${Files.createFile(folder.resolve("a-file"))}/tmp")
  }

  test("a noexec temporary folder falls back to Spark's local one") {
    val mounts = new String(Files.readAllBytes(Paths.get("/proc/self/mounts"))).split("\n")
    assume(mounts.filter(_.contains(" /dev/shm ")).lastOption.exists(_.contains("noexec")))
    checkScoresWithTemporaryDir(Scratch.createIn(Paths.get("/dev/shm")).toString)
  }

  test("a Java exception crosses the library and comes back as the same object") {
    val thrown = new IOException("the disk is on fire")
    val host = new Host {
      override def status(path: String): String = throw thrown
      override def list(path: String): String = throw thrown
      override def read(path: String, position: Long, direct: ByteBuffer): Int = throw thrown
      override def willRead(path: String, start: Long, end: Long): Unit = throw thrown
      override def write(channel: Int, direct: ByteBuffer): Unit = throw thrown
      override def cancelled(): Boolean = false
      override def progress(rows: Long, bytesRead: Long): Unit = ()
    }
    val caught = intercept[IOException] {
      Engine.call("load", Json.obj(), host, "path" -> "/model", "options" -> Json.obj())
    }
    assert(caught eq thrown)
  }
}
