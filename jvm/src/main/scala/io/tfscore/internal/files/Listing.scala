package io.tfscore
package internal
package files

import java.io.{FileNotFoundException, IOException}

import scala.collection.mutable
import scala.util.Try

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, GlobExpander, GlobPattern, Path}

import bridge.{FileEntry, Usage, Words}
import hadoop.Locations

/**
 * The files of a job, sorted, each once.
 *
 * @param roots the folders that its inputs name or match
 */
private[tfscore] final case class Listing(files: Seq[FileStatus], roots: Set[Path] = Set.empty) {
  lazy val entries: Seq[FileEntry] = files.map(f => FileEntry(f.getPath.toString, f.getLen))

  /** Those whose names match `glob`, of which there must be one. */
  def named(glob: String): Listing = {
    val pattern = Try(new GlobPattern(glob)).getOrElse {
      throw Usage(s"pathGlobFilter is '$glob', which is not a valid glob.")
    }
    val found = files.filter(file => pattern.matches(file.getPath.getName))
    if (found.nonEmpty) copy(files = found)
    else {
      val names = Words.some(files.map(_.getPath.getName))
      throw Usage(s"No file matches pathGlobFilter '$glob'. The input holds: $names.")
    }
  }

  /** Fails if a file is not as it was listed, since its rows may be a mix of old and new. */
  def checkUnchanged(conf: Configuration): Unit =
    for ((folder, listed) <- files.groupBy(_.getPath.getParent)) {
      val fs = folder.getFileSystem(conf)
      // One listing stands for many requests. A file that is gone was read whole, or failed a task.
      val now =
        if (listed.size <= Listing.MostAskedSingly)
          listed.flatMap(f => Locations.status(fs, f.getPath))
        else
          try fs.listStatus(folder).toSeq
          catch { case _: FileNotFoundException => Nil }
      val byName = now.map(file => file.getPath.getName -> file).toMap
      for (before <- listed; after <- byName.get(before.getPath.getName)) {
        Locations.refuseChanged(after, before.getLen, before.getModificationTime)
      }
    }
}

private[tfscore] object Listing {
  private val MostAskedSingly = 4
  private val Image =
    """(?i)[^.].*\.(jpe?g|png|gif|bmp|webp|tiff?|hei[cf]|avif|jxl|jp2)""".r.pattern

  /** Expands files, globs and folders of any depth. Each input must hold a file. */
  def apply(inputs: Seq[String], conf: Configuration): Listing = {
    if (inputs.isEmpty) throw Usage("No input was given; name a file, a folder or a glob.")
    val listers = mutable.Map.empty[java.net.URI, Lister]
    val found = inputs.flatMap { input =>
      if (input.isEmpty) throw Usage("An input path is empty; name a file, a folder or a glob.")
      val path = Locations.qualify(input, conf)
      val system = path.toUri.resolve("/")
      listers.getOrElseUpdate(system, new Lister(path.getFileSystem(conf), conf))
        .expand(path, isAlone = inputs.lengthCompare(1) == 0)
    }
    val files = found.map(file => file.getPath.toString -> file).toMap.toVector.sortBy(_._1)
    Listing(files.map(_._2), listers.values.flatMap(_.roots).toSet)
  }

  /** Spark's rule for markers, and the folder markers of Amazon EMR. */
  def isHidden(name: String): Boolean =
    name.startsWith(".") || (name.startsWith("_") && !name.contains("=")) ||
      name.endsWith("._COPYING_") || name.endsWith("_$folder$")

  private def isImage(name: String): Boolean = Image.matcher(name).matches()

  private def areMostlyImages(files: Seq[FileStatus]): Boolean = {
    val names = files.map(_.getPath.getName).filterNot(Strays.isStray)
    2 * names.count(isImage) > names.size
  }

  /** Cameras give names such as _DSC0001.JPG, which are markers only where no other is an image. */
  private def withoutMarkers(files: Seq[FileStatus]): Seq[FileStatus] = {
    val others = files.filterNot(f => isHidden(f.getPath.getName) && isImage(f.getPath.getName))
    val names = others.map(_.getPath.getName).filterNot(Strays.isStray)
    if (names.isEmpty || names.exists(isImage)) files else others
  }

  /** Whether an input is `folder`, or a glob that would match it once it exists. */
  def covers(input: String, folder: Path, conf: Configuration): Boolean = {
    val pattern = Locations.qualify(input, conf)
    val (asked, names) = (steps(pattern.toUri.getPath), steps(folder.toUri.getPath))
    def fits(glob: String, name: String) = Try(new GlobPattern(glob).matches(name)).getOrElse(false)
    pattern.toUri.resolve("/") == folder.toUri.resolve("/") && asked.size == names.size &&
    asked.zip(names).forall { case (glob, name) => glob == name || fits(glob, name) }
  }

  private def steps(path: String): Seq[String] = path.split('/').toSeq.filter(_.nonEmpty)

  private final class Lister(fs: FileSystem, conf: Configuration) {
    private val tables = new Tables(fs)
    val roots = mutable.Set.empty[Path]

    def expand(path: Path, isAlone: Boolean): Seq[FileStatus] = {
      // A name that exists is taken as it is, even if it looks like a marker or a glob.
      val named = Locations.status(fs, path)
      val (folders, files) = named.fold(matches(path))(Seq(_)).partition(_.isDirectory)
      if (folders.isEmpty && files.isEmpty) {
        throw Usage(s"No file matches the input '$path'.${nearby(path)}")
      }
      folders.foreach(folder => checkAbove(folder.getPath))
      roots ++= folders.map(_.getPath)
      val matched =
        if (named.nonEmpty) files
        else
          files.groupBy(_.getPath.getParent).toSeq.flatMap { case (parent, inside) =>
            checkAbove(parent)
            val isData = check(parent, fs.listStatus(parent).toSeq)
            inside.filter(file => isData(file.getPath.getName))
          }
      if (named.nonEmpty && !isAlone) files.foreach(file => checkNamed(file.getPath))
      val hidden = mutable.Buffer.empty[FileStatus]
      val found = withoutMarkers(matched ++ folders.flatMap(f => descend(f.getPath, hidden)))
      if (areMostlyImages(found)) found ++ hidden.flatMap(photosIn)
      else if (found.nonEmpty) found
      else {
        throw Usage(
          s"No file matches the input '$path': it holds none, apart from names that start with _ " +
            "or a dot and files that are not committed, which are skipped.")
      }
    }

    private val parents = mutable.Map.empty[Path, String => Boolean]

    /** A list of files is mostly a glob that the shell or the program has expanded. */
    private def checkNamed(file: Path): Unit = {
      val parent = file.getParent
      val isData = parents.getOrElseUpdate(
        parent, {
          checkAbove(parent)
          // The right to read a file does not imply that to list its folder.
          check(parent, Try(fs.listStatus(parent).toSeq).getOrElse(Nil))
        }
      )
      if (!isData(file.getName)) {
        throw Usage(
          s"The input '$file' is not committed, was replaced, or is no shard of its dataset. Name " +
            s"the folder '$parent' in place of its files.")
      }
    }

    /** People give albums names such as _edited, but Hadoop's _temporary is not committed. */
    private def photosIn(entry: FileStatus): Seq[FileStatus] = entry.getPath.getName match {
      case name if entry.isFile => Seq(entry).filter(_ => isImage(name))
      case name if name.startsWith(".") || name == "_temporary" => Nil
      case _ => fs.listStatus(entry.getPath).toSeq.flatMap(photosIn)
    }

    /** Adds the folders that it passes over to `hidden`. */
    private def descend(folder: Path, hidden: mutable.Buffer[FileStatus]): Seq[FileStatus] = {
      val children = fs.listStatus(folder).toSeq
      Unlisted.refuse(fs, folder, children)(name => !isHidden(name) || isImage(name))
      val isData = check(folder, children)
      def isSeen(child: FileStatus) =
        !isHidden(child.getPath.getName) || child.isFile && isImage(child.getPath.getName)
      hidden ++= children.filter(child => child.isDirectory && !isSeen(child))
      children.filter(isSeen).flatMap { child =>
        if (child.isDirectory) descend(child.getPath, hidden)
        else Seq(child).filter(_ => isData(child.getPath.getName))
      }
    }

    /** Refuses a folder whose rows its files do not show; otherwise tells which files hold them. */
    private def check(folder: Path, children: Seq[FileStatus]): String => Boolean = {
      tables.at(folder, children).foreach(refuse)
      if (OutputFolder.isUnfinished(children.map(_.getPath.getName))) {
        throw Usage(s"The input '$folder' is the output of a job that has not finished; finish it.")
      }
      DataFiles.among(children, conf)
    }

    /** What lies in a hidden folder of a table is no part of it. */
    private def checkAbove(folder: Path): Unit = for (name <- Locations.names(fs, folder)) {
      val (visible, rest) = Tables.upwards(name).span(above => !isHidden(above.getName))
      tables.among((visible ++ rest.take(1)).drop(1)).foreach(refuse)
    }

    private def refuse(table: Table): Unit = throw Usage(
      s"The input reaches into '${table.root}', which is ${table.kind}: not all of its files are " +
        s"part of it. Read it with ${table.reader}, and score it with the model's write; on the " +
        "command line, name it with --input-table.")

    /** Hadoop's own search fails at a name with a colon, and takes `run[1]/` for a pattern. */
    private def matches(pattern: Path): Seq[FileStatus] = {
      val text = pattern.toUri.getPath
      def valid[T](read: => T): T =
        try read
        catch {
          case e @ (_: IOException | _: RuntimeException) =>
            throw Usage(s"The input '$pattern' is not a valid glob. ${e.getMessage}")
        }
      // A hidden name is skipped unless the pattern spells it out, or starts as it does.
      val words = text.split("[/{},]").toSet
      def isSkipped(name: String, asked: String) =
        isHidden(name) && !isImage(name) && !words(name) && name.take(1) != asked.take(1).filter(
          "._".contains(_))
      def step(folder: Path, asked: String): Seq[Either[Path, FileStatus]] = {
        val literal = OutputFolder.within(folder, asked)
        if (!asked.exists("*?[{\\".contains(_)) || fs.exists(literal)) Seq(Left(literal))
        else {
          val glob = valid(new GlobPattern(asked))
          val fits = (name: String) => glob.matches(name) && !isSkipped(name, asked)
          val all = children(folder)
          Unlisted.refuse(fs, folder, all)(fits)
          all.filter(child => fits(child.getPath.getName)).map(Right(_))
        }
      }
      val root: Either[Path, FileStatus] = Left(Tables.upwards(pattern).last)
      valid(GlobExpander.expand(text)).toArray(Array.empty[String]).toSeq.flatMap { one =>
        val found = steps(one).foldLeft(Seq(root)) { (places, asked) =>
          places.filter(_.forall(_.isDirectory)).flatMap(p =>
            step(p.fold(identity, _.getPath), asked))
        }
        found.flatMap(_.fold(Locations.status(fs, _), Some(_)))
      }
    }

    private def children(folder: Path): Seq[FileStatus] =
      if (Locations.status(fs, folder).exists(_.isDirectory)) fs.listStatus(folder).toSeq else Nil

    private def nearby(path: Path): String = {
      val siblings = Option(path.getParent).toSeq.flatMap(children)
      val names = siblings.map(_.getPath.getName).filterNot(isHidden).sorted
      if (names.isEmpty) "" else s" Its folder holds: ${Words.some(names)}."
    }
  }
}
