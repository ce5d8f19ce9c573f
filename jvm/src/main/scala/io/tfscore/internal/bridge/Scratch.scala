package io.tfscore
package internal
package bridge

import java.io.{File, IOException}
import java.nio.file.{Files, Path, Paths}

import org.apache.hadoop.fs.FileUtil
import org.apache.spark.SparkEnv

/** Folders that only this user can read, and that go when the process ends. */
private[tfscore] object Scratch {

  /** This process's folder for staged models, on one of Spark's local disks. */
  lazy val localDir: Path = ProcessWide.once("localDir") {
    val parents = sparkLocalDirs :+ temporaryDir
    val made = parents.iterator.flatMap { parent =>
      try Iterator(createIn(parent))
      catch { case _: IOException => Iterator.empty }
    }
    if (made.hasNext) made.next()
    else {
      throw new TfScoreException(
        "io",
        s"tfscore cannot write to ${parents.mkString(" or ")}; set spark.local.dir to a folder " +
          "that it can write to.")
    }
  }

  def temporaryDir: Path = Paths.get(System.getProperty("java.io.tmpdir"))

  /** Spark's local folders: the cluster manager's choice first, as in Spark. */
  def sparkLocalDirs: Seq[Path] = {
    val choices = Seq(
      sys.env.get("CONTAINER_ID").flatMap(_ => sys.env.get("LOCAL_DIRS")).map(_.split(",")),
      sys.env.get("SPARK_EXECUTOR_DIRS").map(_.split(File.pathSeparator)),
      sys.env.get("SPARK_LOCAL_DIRS").map(_.split(",")),
      Option(SparkEnv.get).flatMap(_.conf.getOption("spark.local.dir")).map(_.split(","))
    )
    choices.flatten.take(1).flatMap(_.toSeq).map(dir => Paths.get(dir.trim))
  }

  def createIn(parent: Path): Path = {
    val dir = Files.createTempDirectory(Files.createDirectories(parent), "tfscore-").toAbsolutePath
    Runtime.getRuntime.addShutdownHook(new Thread(() => delete(dir), "tfscore-cleanup"))
    dir
  }

  /** Removes a folder, without following the links in it. */
  def delete(dir: Path): Unit = FileUtil.fullyDelete(dir.toFile): Unit
}
