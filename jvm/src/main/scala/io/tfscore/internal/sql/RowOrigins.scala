package io.tfscore
package internal
package sql

import scala.collection.mutable

import hadoop.InputBlock

/** Keeps `input_file_name()` true for rows that are handed on after the scan has moved past them. */
private final class RowOrigins {
  // Each block of the batch, after the index of its first row.
  private[this] val blocks = mutable.Queue.empty[(Int, InputBlock)]
  private[this] var latest: InputBlock = _
  private[this] var nextChange = -1

  /** Notes the origin of the row that was just read. */
  def add(row: Int): Unit = if (row == 0 || !latest.isCurrent) {
    latest = new InputBlock
    blocks.enqueue(row -> latest)
  }

  /** Notes where the scan is once the batch is full. */
  def pauseScan(): Unit = {
    latest = new InputBlock
    nextChange = 0
  }

  def show(row: Int): Unit = if (row == nextChange) {
    blocks.dequeue()._2.restore()
    nextChange = blocks.headOption.fold(-1)(_._1)
  }

  def resumeScan(): Unit = if (latest != null) latest.restore()
}
