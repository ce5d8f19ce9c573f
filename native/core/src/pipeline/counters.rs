//! What a task did, and how long each step took.

use std::time::Instant;

use serde::{Deserialize, Serialize};

/// The counts of a task, or their sums for a job.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counters {
    /// Rows written or returned.
    pub rows: u64,
    /// Rows that were not scored because an input was null.
    pub null_rows: u64,
    /// Bad rows that were kept or skipped.
    pub failed_rows: u64,
    /// Rows that came in.
    pub input_rows: u64,
    /// Bytes of damaged files that were passed over.
    pub lost_bytes: u64,
    /// Calls of the model.
    pub batches: u64,
    /// Waiting for storage to give bytes.
    pub read_nanos: u64,
    /// From bytes to tensors.
    pub decode_nanos: u64,
    /// Inside TensorFlow.
    pub model_nanos: u64,
    /// From tensors to bytes.
    pub encode_nanos: u64,
    /// Waiting for storage to take bytes.
    pub write_nanos: u64,
}

/// Runs `work`, and adds its time to `nanos`.
pub fn timed<T>(nanos: &mut u64, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *nanos += start.elapsed().as_nanos() as u64;
    result
}
