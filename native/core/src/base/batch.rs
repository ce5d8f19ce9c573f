//! Rows on their way from a source, with where they came from and what is wrong with them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};

use crate::base::names::redact;

/// The column that holds a row's file.
pub const FILE_COLUMN: &str = "_file";
/// The column that holds where a row starts in its file.
pub const OFFSET_COLUMN: &str = "_offset";
/// The column that holds a row's raw bytes.
pub const RECORD_COLUMN: &str = "_record";
/// The column that holds why a row was not scored.
pub const ERROR_COLUMN: &str = "_error";

/// The memory of an array's own rows. Arrow counts all the elements behind a slice of lists.
pub fn bytes_of(array: &ArrayRef) -> crate::Result<usize> {
    if let Some(fields) = array.as_struct_opt() {
        return fields.columns().iter().map(bytes_of).sum();
    }
    let Some(lists) = array.as_list_opt::<i32>() else {
        return Ok(array.to_data().get_slice_memory_size()?);
    };
    let offsets = lists.value_offsets();
    let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
    Ok(size_of_val(offsets) + bytes_of(&lists.values().slice(first, last - first))?)
}

/// Some rows of a source.
#[derive(Debug)]
pub struct Batch {
    /// The columns that were asked for; there may be none, and still some rows.
    pub columns: RecordBatch,
    /// Where each row came from.
    pub origins: Origins,
    /// Rows that could not be decoded, in order. Each still has its place in `columns`.
    pub errors: Vec<RowError>,
    /// Bytes of damaged files that were passed over; each stretch is one of `errors`.
    pub lost_bytes: u64,
}

/// Why one row of a batch is bad.
#[derive(Clone, Debug, PartialEq)]
pub struct RowError {
    /// The row's index in its batch.
    pub row: usize,
    /// The column, the cause and the cure; the place is added by whoever reports it.
    pub reason: String,
}

/// Where the rows of a batch came from.
#[derive(Debug)]
pub enum Origins {
    /// Consecutive rows of a DataFrame's partition.
    Partition {
        /// The partition's index.
        partition: usize,
        /// The number of the batch's first row in it, from 0.
        first_row: u64,
    },
    /// Consecutive instances of `predict_instances`.
    Instances {
        /// The number of the batch's first, from 0.
        first_row: u64,
    },
    /// Records of one or more files.
    Files {
        /// Each file, after the index of its first row in the batch; in order.
        files: Vec<(usize, Arc<str>)>,
        /// Where each row starts, in decompressed bytes; for Parquet, its row number.
        offsets: Vec<u64>,
    },
    /// Rows that Spark parsed from files, which tells no offsets; in order.
    Parsed(Vec<ParsedRun>),
}

/// Consecutive rows of a batch that Spark parsed from one split.
#[derive(Debug)]
pub struct ParsedRun {
    /// The index of the first in the batch.
    pub first: usize,
    /// The split's file.
    pub file: String,
    /// Where the split starts.
    pub start: u64,
    /// The split's rows in earlier batches.
    pub rows_before: u64,
}

impl ParsedRun {
    fn of(runs: &[Self], row: usize) -> &Self {
        &runs[runs.partition_point(|run| run.first <= row) - 1]
    }

    fn describe(&self, row: usize) -> String {
        let (file, number) = (redact(&self.file), self.rows_before + (row - self.first) as u64 + 1);
        match self.start {
            0 => format!("{file}, data row {number}"),
            start => format!("{file}, data row {number} after offset {start}"),
        }
    }
}

impl Origins {
    /// A row's file, if it has one, and its offset or row number.
    pub fn of(&self, row: usize) -> (Option<&str>, u64) {
        match self {
            Self::Partition { first_row, .. } | Self::Instances { first_row } => {
                (None, first_row + row as u64)
            }
            Self::Files { files, offsets } => {
                let started = files.partition_point(|(first, _)| *first <= row);
                (files[..started].last().map(|(_, file)| &**file), offsets[row])
            }
            Self::Parsed(runs) => {
                let run = ParsedRun::of(runs, row);
                (Some(&run.file), run.start)
            }
        }
    }

    /// A row's place, for a message.
    pub fn describe(&self, row: usize) -> String {
        let (file, position) = self.of(row);
        match self {
            Self::Partition { partition, .. } => format!("Row {position} of partition {partition}"),
            Self::Instances { .. } => format!("Instance {position}"),
            Self::Files { .. } => format!("{} at offset {position}", redact(file.unwrap_or("?"))),
            Self::Parsed(runs) => ParsedRun::of(runs, row).describe(row),
        }
    }
}
