package io.tfscore
package internal
package files

import org.apache.spark.sql.catalyst.InternalRow

/** CSV and JSON Lines: bytes to lines, and lines to rows. */
package object text {

  /** A row, or why it is bad. */
  private[files] type ParsedRow = Either[String, InternalRow]
}
