//! What the JVM tells us about the process that we run in, and the settings read from it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::{Error, Result, usage};

/// The driver or executor that this code runs in.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Runtime {
    /// Every `spark.tfscore.*` setting, by its full name.
    pub settings: BTreeMap<String, String>,
    /// The executor's cores, which may be fewer than the host's.
    pub executor_cores: usize,
    /// `spark.task.cpus`.
    pub task_cpus: usize,
    /// The memory outside the heap, where a container bounds it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub overhead_bytes: Option<u64>,
    /// Whether Spark's Parquet reader takes over what ours refuses.
    pub has_fallback: bool,
    /// A private folder that Spark removes when the process ends.
    pub local_dir: PathBuf,
    /// Folders into which Spark unpacks `--archives`.
    pub archive_dirs: Vec<PathBuf>,
    /// Python programs whose TensorFlow wheel may be used, best first.
    pub pythons: Vec<String>,
    /// The addresses of the GPUs that Spark gave this task.
    pub gpus: Vec<String>,
    /// This process's copy of a model that Spark shipped from the driver.
    #[serde(deserialize_with = "Option::deserialize")]
    pub shipped_model: Option<PathBuf>,
    /// The same for what the driver has compiled of it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub compiled_model: Option<PathBuf>,
    /// The same for its `tokenizer.json`.
    #[serde(deserialize_with = "Option::deserialize")]
    pub shipped_tokenizer: Option<PathBuf>,
    /// This process's copies of the model's op libraries.
    pub op_libraries: Vec<PathBuf>,
    /// Gives the path of ONNX Runtime's library, which the JVM unpacks only when this is called.
    #[serde(skip, default = "default_onnx_runtime")]
    pub onnx_runtime: fn() -> Result<PathBuf, String>,
}

impl Default for Runtime {
    fn default() -> Self {
        Self {
            settings: BTreeMap::new(),
            executor_cores: 1,
            task_cpus: 1,
            overhead_bytes: None,
            has_fallback: false,
            local_dir: std::env::temp_dir(),
            archive_dirs: Vec::new(),
            pythons: Vec::new(),
            gpus: Vec::new(),
            shipped_model: None,
            compiled_model: None,
            shipped_tokenizer: None,
            op_libraries: Vec::new(),
            onnx_runtime: onnx_runtime_of_checkout,
        }
    }
}

fn default_onnx_runtime() -> fn() -> Result<PathBuf, String> {
    onnx_runtime_of_checkout
}

/// Where `make build` leaves the library for the programs under `target`, which have no jar.
fn onnx_runtime_of_checkout() -> Result<PathBuf, String> {
    let file = format!("build/onnxruntime/linux-{}/libtfscore_ort.so", std::env::consts::ARCH);
    let program = std::env::current_exe().map_err(|e| e.to_string())?;
    let found = program.ancestors().map(|folder| folder.join(&file)).find(|path| path.exists());
    found.ok_or_else(|| format!("there is no {file}; run `make build`"))
}

impl Runtime {
    /// A setting that is a count or a size such as `64m`.
    pub fn size(&self, setting: &str, default: u64) -> Result<u64> {
        let Some(text) = self.settings.get(setting) else { return Ok(default) };
        parse_size(text).ok_or_else(|| {
            usage!("{setting} is '{text}'; expected a positive number or a size such as 64m or 2g")
        })
    }

    /// How many threads may work on one op.
    pub fn intra_op_threads(&self) -> usize {
        // All tasks share one pool, so sized for one task it would idle the other cores.
        if self.task_cpus > 1 {
            self.executor_cores.clamp(self.task_cpus.min(4096), 4096)
        } else {
            1
        }
    }

    /// The limits in force.
    pub fn limits(&self) -> Result<Limits> {
        let read = |limit: Limit| -> Result<Limit> {
            Ok(Limit { value: self.size(limit.setting, limit.value)?, ..limit })
        };
        let mut defaults = Limits::default();
        // Spark's reader holds a row group on the heap, so ours leaves it any that could get the
        // container killed.
        if let Some(overhead) = self.overhead_bytes.filter(|_| self.has_fallback) {
            let share = overhead / 2 / self.executor_cores.max(1) as u64;
            defaults.row_group_bytes.value = defaults.row_group_bytes.value.min(share);
        }
        Ok(Limits {
            record_bytes: read(defaults.record_bytes)?,
            decompressed_bytes: read(defaults.decompressed_bytes)?,
            row_group_bytes: read(defaults.row_group_bytes)?,
            nesting: read(defaults.nesting)?,
            tensor_bytes: read(defaults.tensor_bytes)?,
            batch_bytes: read(defaults.batch_bytes)?,
        })
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match text[digits.len()..].trim_end_matches('b') {
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|size| *size > 0)
}

/// A bound, and the setting that changes it.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The Spark setting.
    pub setting: &'static str,
    /// The largest size allowed.
    pub value: u64,
}

impl Limit {
    /// Refuses a size past the limit; `what` says what was measured, and where.
    #[inline]
    pub fn check(&self, found: u64, what: impl FnOnce() -> String) -> Result<()> {
        if found <= self.value {
            return Ok(());
        }
        Err(Error::Limit { what: what(), found, limit: self.value, setting: self.setting })
    }
}

/// The bounds that keep bad input from exhausting an executor.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// One record or line.
    pub record_bytes: Limit,
    /// One compressed file, once decompressed.
    pub decompressed_bytes: Limit,
    /// The used columns of one Parquet row group, as stored.
    pub row_group_bytes: Limit,
    /// The depth of a spec, a value or a tensor.
    pub nesting: Limit,
    /// One tensor that is built from a declared size.
    pub tensor_bytes: Limit,
    /// The rows held at once by a task; a single larger row goes alone.
    pub batch_bytes: Limit,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |setting, value| Limit { setting, value };
        Self {
            record_bytes: limit("spark.tfscore.limit.recordBytes", 512 << 20),
            decompressed_bytes: limit("spark.tfscore.limit.decompressedBytes", 1 << 40),
            row_group_bytes: limit("spark.tfscore.limit.rowGroupBytes", 2 << 30),
            nesting: limit("spark.tfscore.limit.nesting", 64),
            tensor_bytes: limit("spark.tfscore.limit.tensorBytes", 1 << 30),
            batch_bytes: limit("spark.tfscore.limit.batchBytes", 32 << 20),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_spark_can_relieve_keeps_within_a_containers_overhead() {
        let most = |overhead_bytes, has_fallback| {
            let runtime =
                Runtime { overhead_bytes, has_fallback, executor_cores: 8, ..Runtime::default() };
            runtime.limits().unwrap().row_group_bytes.value
        };
        assert_eq!(most(Some(800 << 20), true), 50 << 20);
        assert_eq!([most(Some(800 << 20), false), most(None, true)], [2 << 30; 2]);
    }

    #[test]
    fn sizes_are_read_as_spark_writes_them() {
        let sizes =
            ["12", "2k", "3MB", "1g", "0", "-1", "1.5g", "g", "99999999999t"].map(parse_size);
        assert_eq!(sizes[..4], [Some(12), Some(2048), Some(3 << 20), Some(1 << 30)]);
        assert_eq!(sizes[4..], [None; 5]);
    }
}
