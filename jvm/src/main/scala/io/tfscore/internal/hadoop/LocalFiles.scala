package io.tfscore
package internal
package hadoop

import java.io.FileOutputStream
import java.nio.file.{FileAlreadyExistsException, Files, FileSystemException, Path}

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.permission.FsPermission

/** Makes local files and folders under Hadoop's umask. Hadoop would start a `chmod` for each. */
private[tfscore] object LocalFiles {
  private val Mode = "unix:mode"
  private val PermissionBits = 0x1ff

  /** Creates or empties a file, and creates the folders above it. */
  def create(file: Path, conf: Configuration): FileOutputStream = {
    createFolders(file.getParent, conf)
    val out = new FileOutputStream(file.toFile)
    permit(file, FsPermission.getFileDefault, conf)
    out
  }

  /** The folders that exist keep their permissions. */
  def createFolders(folder: Path, conf: Configuration): Unit = if (!Files.isDirectory(folder)) {
    createFolders(folder.getParent, conf)
    try permit(Files.createDirectory(folder), FsPermission.getDirDefault, conf)
    catch { case _: FileAlreadyExistsException if Files.isDirectory(folder) => () }
  }

  private def permit(path: Path, most: FsPermission, conf: Configuration): Unit = {
    val wanted = most.applyUMask(FsPermission.getUMask(conf)).toShort.toInt
    try {
      val mode = Files.getAttribute(path, Mode).asInstanceOf[Int]
      // A folder keeps the setgid bit that it inherited, which gives its files their group.
      if ((mode & PermissionBits) != wanted) {
        Files.setAttribute(path, Mode, Int.box(mode & ~PermissionBits | wanted)): Unit
      }
    } catch {
      // Some mounts, such as those of object stores, have no permissions to set.
      case _: FileSystemException | _: UnsupportedOperationException => ()
    }
  }
}
