//! The process around a task.

use std::io;

use crate::base::storage::Storage;

/// One of the files that a task writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    /// The part file.
    Part = 0,
    /// The list of skipped rows.
    Errors = 1,
}

/// What a task needs from Spark.
pub trait Host: Storage {
    /// Appends to a file of the task.
    fn write(&self, channel: Channel, bytes: &[u8]) -> io::Result<()>;

    /// Whether Spark killed the task.
    fn is_cancelled(&self) -> io::Result<bool>;

    /// Reports the totals so far.
    fn progress(&self, rows: u64, bytes_read: u64) -> io::Result<()>;
}
