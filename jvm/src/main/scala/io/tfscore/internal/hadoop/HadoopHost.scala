package io.tfscore
package internal
package hadoop

import java.io.IOException
import java.nio.{Buffer, ByteBuffer}

import scala.collection.mutable
import scala.util.Try

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, Path}
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.{SparkEnv, TaskContext}

import bridge.{FileEntry, Host, Json, Usage}

/**
 * Gives the native library Hadoop's file systems.
 *
 * @param outputs
 *   the path of each channel, asked for at its first write; without it the host only reads
 */
private[tfscore] class HadoopHost(conf: => Configuration, outputs: Int => Path)
    extends Host
    with AutoCloseable {
  import HadoopHost._

  def this(conf: => Configuration) = this(conf, HadoopHost.NoOutputs)

  private val task = Option(TaskContext.get())
  private val readAheadBytes = readAheadSetting(task)
  private val fileSystems = mutable.Map.empty[(String, String), FileSystem]
  private val inputs = mutable.LinkedHashMap.empty[String, InputFile]
  private val written = mutable.Map.empty[Int, OutputFile]
  private var ahead: Option[ReadAhead] = None
  private var writtenBytes = 0L

  /** The bytes written to the part file so far. */
  def partBytes: Long = writtenBytes

  override def status(path: String): String = {
    val location = Locations.parse(path)
    Locations.status(fileSystem(location), location).map(entry(_).toString).orNull
  }

  override def list(path: String): String = {
    val location = Locations.parse(path)
    Json.array(fileSystem(location).listStatus(location).toSeq.map(entry)).toString
  }

  override def read(path: String, position: Long, direct: ByteBuffer): Int = {
    (direct: Buffer).clear()
    ahead.flatMap(_.read(path, position, direct)).getOrElse(input(path).read(position, direct))
  }

  override def willRead(path: String, start: Long, end: Long): Unit = if (readAheadBytes > 0) {
    val location = Locations.parse(path)
    // The kernel already reads local files ahead.
    if (Locations.local(fileSystem(location), location).isEmpty) {
      if (ahead.isEmpty) ahead = Some(new ReadAhead(readAheadBytes, sharedStreams(conf), streamed))
      ahead.foreach(_.announce(path, start, end))
    }
  }

  override def write(channel: Int, direct: ByteBuffer): Unit = {
    if (channel == PartChannel) writtenBytes += direct.remaining
    output(channel).write(direct)
  }

  override def cancelled(): Boolean = task.exists(_.isInterrupted())

  override def progress(rows: Long, bytesRead: Long): Unit = ()

  /** Completes the outputs, creating the part file if nothing was written to it. */
  def finishOutputs(): Unit = {
    output(PartChannel)
    written.values.foreach(_.close())
  }

  /** Frees everything, and never throws; outputs that were not finished are left partial. */
  override def close(): Unit = {
    ahead.foreach(_.close())
    inputs.values.foreach(file => Try(file.close()))
    inputs.clear()
    written.values.foreach(_.abandon())
  }

  private def output(channel: Int): OutputFile =
    written.getOrElseUpdate(channel, OutputFile.create(outputs(channel), conf))

  private def input(path: String): InputFile = {
    val file = inputs.remove(path).getOrElse {
      if (inputs.size >= MostOpenInputs) inputs.remove(inputs.head._1).foreach(f => Try(f.close()))
      val location = Locations.parse(path)
      InputFile.open(fileSystem(location), location)
    }
    inputs(path) = file
    file
  }

  private def streamed(path: String): StreamedFile = {
    val location = Locations.parse(path)
    new StreamedFile(fileSystem(location), location)
  }

  // Kept here too, because Hadoop's own cache is often turned off, and a client is costly to make.
  private def fileSystem(path: Path): FileSystem = fileSystems.synchronized {
    val uri = path.toUri
    fileSystems.getOrElseUpdate((uri.getScheme, uri.getAuthority), path.getFileSystem(conf))
  }
}

private[tfscore] object HadoopHost {

  /** The part file. */
  val PartChannel = 0

  /** The list of a task's skipped rows. */
  val ErrorsChannel = 1

  val ReadAheadSetting = "spark.tfscore.readAhead"

  private val MostOpenInputs = 2
  private val NoOutputs: Int => Path = _ => throw new IOException("This task has no output file.")

  /** The bytes that a task may hold ahead of its reader; refuses a value that is no size. */
  def readAheadBytes(setting: String => Option[String]): Long = {
    val text = setting(ReadAheadSetting).getOrElse("16m")
    Try(JavaUtils.byteStringAsBytes(text)).getOrElse {
      val message = s"$ReadAheadSetting is '$text'; expected a size such as 16m, or 0 for none."
      throw Usage(message)
    }
  }

  /** An open stream holds a connection of S3A's pool, which writes and Spark's reads need too. */
  private def sharedStreams(conf: Configuration): Int =
    conf.getInt("fs.s3a.connection.maximum", 96) / 3

  // Spark hands a query's session settings to its tasks as local properties.
  private def readAheadSetting(task: Option[TaskContext]): Long = readAheadBytes { name =>
    task
      .flatMap(context => Option(context.getLocalProperty(name)))
      .orElse(Option(SparkEnv.get).flatMap(_.conf.getOption(name)))
  }

  private def entry(status: FileStatus) =
    FileEntry(status.getPath.toString, status.getLen, status.isDirectory).json
}
