package io.tfscore
package internal
package hadoop

import java.io.{BufferedInputStream, BufferedOutputStream, File}
import java.nio.charset.StandardCharsets.UTF_8
import java.nio.file.Files
import java.util.{UUID, WeakHashMap}
import java.util.concurrent.ConcurrentHashMap
import java.util.zip.{Deflater, ZipEntry, ZipOutputStream}

import scala.collection.mutable

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileUtil, Path}
import org.apache.hadoop.io.IOUtils
import org.apache.spark.{SparkEnv, SparkFiles}
import org.apache.spark.sql.SparkSession
import org.apache.spark.tfscoreinternal.DriverFiles

import bridge.{ModelRef, Scratch, Usage}

/**
 * A file or folder at `original` on the driver, and at `inArchives` wherever Spark unpacked it.
 *
 * @param url where the driver serves the archive
 */
private[tfscore] final case class Shipped(
    original: String,
    inArchives: Option[String],
    url: Option[String]) {

  def locate(): File = inArchives match {
    case Some(name) if !Shipped.onDriver || !new File(original).exists =>
      // Each session gets a copy, but a process must not load two copies of an op library.
      Shipped.found.compute(name, (_, old) => if (old != null && old.exists) old else search(name))
    case _ => new File(original)
  }

  private def search(name: String): File = {
    val places = Shipped.archiveDirs.map(new File(_, name))
    places.find(_.exists).orElse(url.map(fetch(_, name))).getOrElse {
      throw new TfScoreException(
        "model",
        s"Spark did not deliver $original to this executor (it is not at " +
          s"${places.mkString(" or ")}). Put it on a file system that executors can read."
      )
    }
  }

  /** Spark 4 gives the queries of a Scala session only the archives that were added inside one. */
  private def fetch(from: String, name: String): File = {
    val folder = Files.createTempDirectory(Scratch.localDir, "shipped-")
    val in = new BufferedInputStream(DriverFiles.open(from), 1 << 20)
    try FileUtil.unZip(in, folder.resolve(name.takeWhile(_ != '/')).toFile)
    finally in.close()
    folder.resolve(name).toFile
  }
}

private[tfscore] object Shipped {
  private val found = new ConcurrentHashMap[String, File]()

  /** Where Spark and YARN unpack archives: for this task's session, and for the application. */
  def archiveDirs: Seq[File] = {
    val ofSpark = Option(SparkEnv.get).toSeq.flatMap { _ =>
      Seq(SparkFiles.get(""), SparkFiles.getRootDirectory())
    }
    (ofSpark :+ ".").map(new File(_).toPath.toAbsolutePath.normalize.toFile).distinct
  }

  private def onDriver: Boolean = Option(SparkEnv.get).forall(_.executorId == "driver")
}

/** Sends executors the files that only the driver may be able to see, as Spark archives. */
private[tfscore] object Shipping {
  private val sent = new WeakHashMap[SparkSession, mutable.Set[String]]()

  /** Pins the model for jobs on `spark`. On a cluster, it is compiled first if it can be. */
  def pin(spark: SparkSession, ref: ModelRef): PinnedModel = {
    val env = Environment(spark)
    val (root, conf) = (ref.root, env.hadoopConf)
    def mustShip(path: String) = !spark.sparkContext.isLocal && isLocal(path, conf)
    val model = Option(root).filterNot(_ => ref.isServed).filter(mustShip).map { _ =>
      val entries = ref.files.map { file =>
        file.stripPrefix(root).stripPrefix("/") -> new Path(file)
      }
      val name = send(spark, conf, s"model ${ref.fingerprint}", entries)
      shipped(spark, new Path(root).toUri.getPath, name)
    }
    val tokenizer = ref.tokenizer.filter(file => mustShip(file.path)).map { file =>
      val (path, entry) = (new Path(file.path), "tokenizer.json")
      val name = send(spark, conf, s"tokenizer ${file.fingerprint}", Seq(entry -> path))
      shipped(spark, path.toUri.getPath, s"$name/$entry")
    }
    val context = spark.sparkContext
    val folder =
      if (context.isLocal) None
      else Compiling.forExecutors(env, context.getConf, pinHere(spark, conf, ref))
    val compiled = folder.map { folder =>
      val name = send(spark, conf, s"compiled ${folder.getFileName}", ModelFiles.inFolder(folder))
      shipped(spark, s"$folder", name)
    }
    if (!ref.isServed)
      MemoryAdvice.warn(context.getConf, ref.bytes, ref.isSelfContained || folder.nonEmpty)
    PinnedModel(ref, model, tokenizer, opLibraries(ref).map(opLibrary(spark, conf, _)), compiled)
  }

  /** Pins the model for this process, and sends nothing that it can read in place. */
  def pinHere(spark: SparkSession, conf: => Configuration, ref: ModelRef): PinnedModel = {
    val libraries = opLibraries(ref).map { path =>
      if (isLocal(path, conf)) inPlace(path) else opLibrary(spark, conf, path)
    }
    PinnedModel(ref, None, None, libraries)
  }

  /** A path with no scheme is the driver's own file, as it is for `tf.load_op_library`. */
  def opLibraries(ref: ModelRef): Seq[String] =
    ref.opLibraries.map { path =>
      if (new Path(path).toUri.getScheme == null) s"file:${new File(path).getAbsolutePath}"
      else path
    }

  private def opLibrary(spark: SparkSession, conf: Configuration, library: String): Shipped = {
    val path = new Path(library)
    val files = path.getFileSystem(conf)
    if (!files.exists(path)) {
      throw Usage(s"There is no op library at ${path.toUri.getPath}; check op_libraries.")
    }
    val local = isLocal(library, conf)
    if (local && spark.sparkContext.isLocal) inPlace(library)
    else {
      val status = files.getFileStatus(path)
      val identity = s"ops $library ${status.getLen} ${status.getModificationTime}"
      val name = s"${send(spark, conf, identity, Seq(path.getName -> path))}/${path.getName}"
      shipped(spark, if (local) path.toUri.getPath else s"the op library ${path.getName}", name)
    }
  }

  private def inPlace(path: String) = Shipped(new Path(path).toUri.getPath, None, None)

  private def shipped(spark: SparkSession, original: String, name: String): Shipped = {
    val archive = s"/${name.takeWhile(_ != '/')}.zip"
    val urls = spark.sparkContext.listArchives().map(_.takeWhile(_ != '#'))
    Shipped(
      original,
      Some(name),
      urls.find(url => url.startsWith("spark:") && url.endsWith(archive)))
  }

  private def isLocal(path: String, conf: Configuration): Boolean =
    new Path(path).getFileSystem(conf).getUri.getScheme == "file"

  /**
   * Returns the name of the folder that Spark unpacks the entries into.
   *
   * Spark serves one file for each name, so every class loader uses the same one, under one lock.
   */
  private def send(
      spark: SparkSession,
      conf: Configuration,
      identity: String,
      entries: Seq[(String, Path)]): String = Scratch.localDir.synchronized {
    val contents = (identity +: entries.map(_._1)).mkString("\n")
    val name = s"tfscore-${UUID.nameUUIDFromBytes(contents.getBytes(UTF_8))}"
    val names = sent.computeIfAbsent(spark, _ => mutable.Set.empty)
    if (!names(name)) {
      val archive = Scratch.localDir.resolve(s"$name.zip")
      if (!Files.exists(archive)) {
        val partial = Scratch.localDir.resolve(s"$name.partial")
        zip(entries, conf, partial)
        Files.move(partial, archive)
      }
      spark.sparkContext.addArchive(s"${archive.toUri}#$name")
      names += name
    }
    name
  }

  private def zip(
      entries: Seq[(String, Path)],
      conf: Configuration,
      to: java.nio.file.Path): Unit = {
    val out = new ZipOutputStream(new BufferedOutputStream(Files.newOutputStream(to), 1 << 20))
    try {
      out.setLevel(Deflater.NO_COMPRESSION) // Weights barely compress.
      for ((name, path) <- entries) {
        out.putNextEntry(new ZipEntry(name))
        val in = Locations.open(path, conf)
        try IOUtils.copyBytes(in, out, 1 << 20, false)
        finally in.close()
      }
    } finally out.close()
  }
}
