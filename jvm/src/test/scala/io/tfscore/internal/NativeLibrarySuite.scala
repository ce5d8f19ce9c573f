package io.tfscore
package internal

import java.io.{ByteArrayInputStream, InputStream, IOException, SequenceInputStream}
import java.net.URLClassLoader
import java.nio.ByteBuffer
import java.nio.file.{Files, Paths}
import java.util.UUID

import ai.onnxruntime.OrtEnvironment
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.types.{StringType, StructType}
import org.scalatest.funsuite.AnyFunSuite

import arrow.BatchReader
import bridge.{
  End,
  CacheStats,
  Host,
  Instances,
  Json,
  NativeTask,
  OptionValues,
  Predictions,
  Reply,
  Request,
  Scratch,
  Split
}
import hadoop.{Environment, HadoopHost}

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

  /** The same, with a libtfscore.so that no other loader has. */
  private class OtherBuild extends SecondLoader {
    private val mark = UUID.randomUUID.toString.getBytes

    override def getResourceAsStream(name: String): InputStream =
      if (!name.endsWith("libtfscore.so")) super.getResourceAsStream(name)
      else new SequenceInputStream(super.getResourceAsStream(name), new ByteArrayInputStream(mark))
  }

  private def checkScoresIn(session: SparkSession, loader: ClassLoader): Unit = {
    val methods = loader.loadClass("io.tfscore.internal.PythonBridge").getMethods
    def call(name: String, arguments: AnyRef*) =
      methods.find(_.getName == name).get.invoke(null, arguments: _*)
    val model = call("load", session, Mlp.path, """{"engine": "onnxruntime"}""")
    assert(model.getClass.getClassLoader eq loader)
    val reply = call("predictInstances", model, Instances.toJson(Seq(Mlp.x(7))).toString, "{}")
    Mlp.check(7, Instances.toScala(Predictions.read(Reply.parse(s"$reply", "it"))).head("y"))
  }

  private def checkScoresWithTemporaryDir(dir: String): Unit = {
    val (session, before) = (spark, System.getProperty("java.io.tmpdir"))
    assert(Mlp.x.nonEmpty) // Exported now, while the real folder is in force.
    System.setProperty("java.io.tmpdir", dir)
    try checkScoresIn(session, new OtherBuild)
    finally System.setProperty("java.io.tmpdir", before): Unit
  }

  test("class loaders with the same build share a loaded model, and another build works too") {
    def loads = Request.cacheStats.send(Environment(spark).process()).loads
    val first = classOf[Model].getClassLoader
    Request.releaseModels.send(Environment(spark).process())
    val before = loads
    checkScoresIn(spark, new SecondLoader)
    assert(loads == before + 1)
    Seq(first, new OtherBuild, new SecondLoader).foreach(checkScoresIn(spark, _))
    assert(loads == before + 1)
  }

  test("a second class loader reaches every entry point, and gets its own exceptions") {
    val loader = new SecondLoader
    Seq(classOf[Model].getClassLoader, loader).foreach(checkScoresIn(spark, _))
    val methods = loader.loadClass("io.tfscore.internal.bridge.Native").getDeclaredMethods
    for (method <- methods if method.getName != "shareWith") {
      val arguments = method.getParameterTypes.map(_.getSimpleName).map {
        case "long" => Long.box(-1L)
        case "int" => Int.box(0)
        case "boolean" => Boolean.box(false)
        case "String" => "not JSON"
        case "ByteBuffer" => ByteBuffer.allocateDirect(1)
        case _ => null
      }
      method.setAccessible(true)
      val thrown = scala.util.Try(method.invoke(null, arguments.toSeq: _*)).failed.toOption
      val expected = loader.loadClass("io.tfscore.TfScoreException")
      assert(method.getName == "close" || thrown.nonEmpty)
      assert(thrown.forall(_.getCause.getClass == expected), method)
    }
  }

  test("another ONNX Runtime may load after ours, and before it") {
    def ourVersion = Request.loadOnnxRuntime.send(Environment(spark).process())
    val before = ourVersion
    assert(OrtEnvironment.getEnvironment.getVersion == "1.23.2")
    assert(before != "1.23.2" && ourVersion == before)
    Seq(classOf[Model].getClassLoader, new OtherBuild).foreach(checkScoresIn(spark, _))
  }

  test("a temporary folder that cannot be written falls back to Spark's local one") {
    checkScoresWithTemporaryDir(s"${Files.createFile(folder.resolve("a-file"))}/tmp")
  }

  test("a noexec temporary folder falls back to Spark's local one") {
    val mounts = new String(Files.readAllBytes(Paths.get("/proc/self/mounts"))).split("\n")
    assume(mounts.filter(_.contains(" /dev/shm ")).lastOption.exists(_.contains("noexec")))
    checkScoresWithTemporaryDir(Scratch.createIn(Paths.get("/dev/shm")).toString)
  }

  test("a batch stays readable after its task is closed") {
    val (env, words) = (Environment(spark), new StructType().add("value", StringType))
    val lines = (0 until 2).map { file =>
      val text = (1 to 200).map(line => s"$file $line " + "x" * 5000)
      Files.write(folder.resolve(s"lines-$file"), text.mkString("\n").getBytes) -> text
    }
    val source = env.ask(Request.describeFiles(Nil, "text", Map.empty, Some(Json.of(words)))).source
    val plan = env.plan(None, words, Some(source), End.Beside, OptionValues.empty)
    val batches = for ((file, _) <- lines) yield {
      val whole = Split(s"file:$file", 0, Files.size(file), Files.size(file))
      val host = new HadoopHost(env.hadoopConf)
      val task = NativeTask.owning(host)(plan, env.process(), Some(Seq(whole)))
      try task.next()
      finally task.close()
    }
    for ((batch, (_, text)) <- batches.zip(lines)) {
      val reader = new BatchReader(words)
      val read = (0 until reader.load(batch)).map(reader.row(_).getString(0))
      assert(read.nonEmpty && read == text.take(read.size))
    }
  }

  test("a reply with a field missing, or of another type, is an error") {
    def failure(reply: String) =
      intercept[TfScoreException](CacheStats.read(Reply.parse(reply, "it"))).getMessage
    assert(failure("""{"loads": 1}""").endsWith("it has no field 'cached'"))
    assert(failure("""{"loads": "1", "cached": 1}""").contains("it.loads is of type STRING"))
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
      Request.load("/model", OptionValues.empty).send(Environment(spark).process(), host)
    }
    assert(caught eq thrown)
  }
}
