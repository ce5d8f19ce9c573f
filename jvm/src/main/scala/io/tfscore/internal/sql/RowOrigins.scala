package io.tfscore
package internal
package sql

import scala.collection.mutable

import hadoop.InputBlock

/** Keeps `input_file_name()` true for rows that are handed on after the scan has moved past them. */
private final class RowOrigins {
  // Each block of the waiting batches, after its first row's index in the partition.
  private[this] val blocks = mutable.Queue.empty[(Long, InputBlock)]
  private[this] var latest: InputBlock = _
  private[this] var batchStart = 0L
  private[this] var shown = 0L
  private[this] var nextChange = -1L

  /** Notes the origin of the row that was just read, by its index in the batch. */
  def add(row: Int): Unit = if (row == 0 || !latest.isCurrent) {
    latest = new InputBlock
    blocks.enqueue((batchStart + row) -> latest)
  }

  /** Notes where the scan is once the batch is full, with so many rows. */
  def pauseScan(rows: Int): Unit = {
    latest = new InputBlock
    batchStart += rows
    nextChange = blocks.head._1
  }

  /** Shows the origin of the next row. */
  def show(): Unit = {
    if (shown == nextChange) {
      blocks.dequeue()._2.restore()
      nextChange = blocks.headOption.fold(-1L)(_._1)
    }
    shown += 1
  }

  def resumeScan(): Unit = if (latest != null) latest.restore()
}
