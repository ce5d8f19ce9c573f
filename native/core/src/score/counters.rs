//! What a task did, and how long each step took.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::compile::Precision;
use crate::engine::onnx::nanos_on_this_thread;
use crate::engine::{Callable, Engine};

const NULL_IN: &str = "nullIn:";

/// The counts of a task, or their sums for a job. The JVM sums and stores whichever there are.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    /// Rows written or returned.
    pub rows: u64,
    /// Rows that were not scored because an input was null.
    pub null_rows: u64,
    /// Bad rows that were kept or skipped.
    pub failed_rows: u64,
    /// Rows whose text was cut at the longest length.
    pub truncated_rows: u64,
    /// Rows that came in.
    pub input_rows: u64,
    /// Bytes of damaged files that were passed over.
    pub lost_bytes: u64,
    /// Rows that ran alone, after a check had found that rows affect each other.
    pub apart_rows: u64,
    /// Rows that TensorFlow alone scored.
    pub tensorflow_rows: u64,
    /// Rows that ONNX Runtime scored, or helped to.
    pub onnxruntime_rows: u64,
    /// For each row in a lower precision, the measured distance from the float results, in millionths.
    pub distance_sum: u64,
    /// Rows that a server scored.
    pub served_rows: u64,
    /// Rows that were scored on a GPU.
    pub gpu_rows: u64,
    /// Rows that were scored in float16.
    pub float16_rows: u64,
    /// Rows that were scored in bfloat16.
    pub bfloat16_rows: u64,
    /// Rows that were scored in int8.
    pub int8_rows: u64,
    /// Calls of the model.
    pub batches: u64,
    /// Waiting for storage to give bytes.
    pub read_nanos: u64,
    /// From bytes to tensors.
    pub decode_nanos: u64,
    /// Inside the model.
    pub model_nanos: u64,
    /// The part of that inside ONNX Runtime.
    pub onnxruntime_nanos: u64,
    /// From tensors to bytes.
    pub encode_nanos: u64,
    /// Waiting for storage to take bytes.
    pub write_nanos: u64,
    /// Of the null rows, how many are null in each column.
    #[serde(flatten)]
    pub null_columns: BTreeMap<NullColumn, u64>,
}

/// A column, whose counter is named `nullIn:` and then its name.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct NullColumn(pub String);

impl From<NullColumn> for String {
    fn from(column: NullColumn) -> Self {
        format!("{NULL_IN}{}", column.0)
    }
}

impl TryFrom<String> for NullColumn {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let column = name.strip_prefix(NULL_IN).map(|column| Self(column.to_owned()));
        column.ok_or_else(|| format!("unknown field `{name}`"))
    }
}

impl Counters {
    /// Runs a call of the model, and counts its time.
    pub(crate) fn time_model<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let before = nanos_on_this_thread();
        let result = timed(&mut self.model_nanos, call);
        self.onnxruntime_nanos += nanos_on_this_thread() - before;
        result
    }

    /// Counts rows that `callable` has scored.
    pub(crate) fn add_scored(&mut self, rows: usize, callable: &dyn Callable) {
        let (status, lowered) =
            (callable.status(), rows.saturating_sub(callable.take_rows_in_floats()));
        let (rows, lowered) = (rows as u64, lowered as u64);
        match status.engine {
            Engine::TensorFlow => self.tensorflow_rows += rows,
            Engine::OnnxRuntime => self.onnxruntime_rows += rows,
            Engine::Serving => self.served_rows += rows,
        }
        match status.precision {
            Precision::Float32 => {}
            Precision::Float16 => self.float16_rows += lowered,
            Precision::Bfloat16 => self.bfloat16_rows += lowered,
            Precision::Int8 => self.int8_rows += lowered,
        }
        self.gpu_rows += if status.is_on_gpu { rows } else { 0 };
        self.distance_sum += lowered * (status.distance.unwrap_or(0.0) * 1e6) as u64;
    }
}

/// Runs `work`, and adds its time to `nanos`.
pub fn timed<T>(nanos: &mut u64, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *nanos += start.elapsed().as_nanos() as u64;
    result
}
