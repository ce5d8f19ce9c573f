//! What the fuzz targets share: small limits, and a file in memory read through the real source.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde_json::Value;
use tfscore_core::Result;
use tfscore_core::base::batch::Batch;
use tfscore_core::base::settings::Limits;
use tfscore_core::base::storage::{Entry, Storage};
use tfscore_core::source::{self, Split};

/// Limits low enough that any large allocation is a finding.
pub fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.record_bytes.value = 1 << 20;
    limits.decompressed_bytes.value = 1 << 20;
    limits.tensor_bytes.value = 1 << 16;
    limits
}

struct OneFile(Vec<u8>);

impl OneFile {
    fn entry(&self) -> Entry {
        Entry { path: "fuzzed".to_owned(), length: self.0.len() as u64, is_directory: false }
    }
}

impl Storage for OneFile {
    fn status(&self, _: &str) -> io::Result<Option<Entry>> {
        Ok(Some(self.entry()))
    }

    fn list(&self, _: &str) -> io::Result<Vec<Entry>> {
        Ok(vec![self.entry()])
    }

    fn read_at(&self, _: &str, position: u64, into: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut self.0.get(position as usize..).unwrap_or_default(), into)
    }
}

/// Reads a TFRecord file as `shards` tasks would, passing over damage.
pub fn read(
    content: &[u8],
    record_type: Option<&str>,
    schema: Option<&Value>,
    shards: usize,
) -> Result<Vec<Batch>> {
    let storage = Arc::new(OneFile(content.to_vec()));
    let files = [storage.entry()];
    let options: BTreeMap<_, _> =
        record_type.map(|name| ("recordType".to_owned(), name.to_owned())).into_iter().collect();
    let found = source::describe(&*storage, &files, "tfrecord", &options, schema, &limits())?;
    let tasks = source::plan_tasks(&*storage, &found.spec, &files, Some(shards), 1, u64::MAX)?;
    let splits: Vec<Split> = tasks.concat();
    let mut rows = source::open(storage, &found.spec, splits, found.schema, true, limits())?;
    std::iter::from_fn(|| rows.next_batch(256, 1 << 20).transpose()).collect()
}
