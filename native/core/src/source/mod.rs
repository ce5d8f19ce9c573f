//! Files to Arrow batches: what the files hold, how they divide into tasks, and their rows.

mod binary;
mod column;
mod compression;
mod detect;
mod example;
mod gdmix;
mod inspect;
mod layout;
mod parquet;
mod rows;
mod serving;
mod spec;
mod tasks;
#[cfg(test)]
mod testing;
mod text;
mod tfrecord;
mod whole;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::detect::detect_format;
pub use self::inspect::inspect;
use self::spec::Format;
pub use self::spec::SourceSpec;
pub use self::tasks::plan_tasks;
use crate::Result;
use crate::base::batch::Batch;
use crate::base::schema;
use crate::base::settings::Limits;
use crate::base::storage::{Entry, Storage};

/// A byte range of a file. It owns the records that start in it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Split {
    /// The file.
    pub path: String,
    /// The first byte of the range.
    pub start: u64,
    /// The byte after its last.
    pub end: u64,
    /// The size of the whole file.
    pub length: u64,
}

impl Split {
    /// All of a file.
    pub fn whole(file: &Entry) -> Self {
        Self { path: file.path.clone(), start: 0, end: file.length, length: file.length }
    }
}

/// How to read some files, and what they hold.
#[derive(Debug)]
pub struct Described {
    /// What [`open`] needs.
    pub spec: SourceSpec,
    /// The stored columns. `_file`, `_offset` and `_record` are here only if the files store them.
    pub schema: SchemaRef,
    /// Whether the schema was guessed from a sample of records.
    pub inferred: bool,
}

/// The rows of a task's splits, in order.
pub trait Source: Send {
    /// The next rows, never none, from one file or several; `None` after the last.
    ///
    /// A batch passes `max_bytes` by one row at most. The rows before a failure come before it.
    fn next_batch(&mut self, max_rows: usize, max_bytes: usize) -> Result<Option<Batch>>;
}

/// Checks the options, and finds the schema unless one is given: Spark's JSON, or GDMix metadata.
pub fn describe(
    storage: &dyn Storage,
    files: &[Entry],
    format: &str,
    options: &BTreeMap<String, String>,
    schema: Option<&Value>,
    limits: &Limits,
) -> Result<Described> {
    let mut spec = SourceSpec::parse(format, options)?;
    let given = match schema {
        None => None,
        Some(metadata) if gdmix::is_metadata(metadata) => {
            Some(gdmix::fields(storage, files, &spec, metadata, limits)?)
        }
        Some(struct_type) => Some(schema::from_spark(struct_type)?.fields().clone()),
    };
    let is_given = given.is_some();
    let fields: Fields = match spec.format {
        Format::TfRecord => tfrecord::fields(storage, files, &spec, given, limits)?,
        Format::Text => text::fields(storage, files, &spec, given)?,
        Format::Parquet => parquet::fields(storage, files, &spec, given, limits)?,
        Format::Binary => binary::fields(&spec, given)?,
    };
    spec.has_schema = is_given;
    if !is_given {
        spec.prefer_stored(&fields);
    }
    let inferred = !is_given && spec.is_sampled();
    Ok(Described { spec, schema: Arc::new(Schema::new(fields)), inferred })
}

/// Reads exactly `columns` from `splits`.
///
/// A row that cannot be decoded is a row error. So is a damaged stretch of a file if `tolerant`;
/// otherwise it fails the read.
pub fn open(
    storage: Arc<dyn Storage>,
    spec: &SourceSpec,
    splits: Vec<Split>,
    columns: SchemaRef,
    tolerant: bool,
    limits: Limits,
) -> Result<Box<dyn Source>> {
    let splits = splits.into_iter().filter_map(|split| spec.range_to_read(split)).collect();
    let reading = Reading { storage, splits, tolerant, limits };
    let layout = layout::Layout::new(columns, spec);
    let stored = layout.stored_fields();
    Ok(match spec.format {
        Format::TfRecord => {
            let decoder = tfrecord::decoder(spec, &stored, &limits)?;
            Box::new(rows::Rows::<tfrecord::Records>::new(reading, layout, decoder)?)
        }
        Format::Text => {
            Box::new(rows::Rows::<text::Lines>::new(reading, layout, text::decoder(&stored)?)?)
        }
        Format::Parquet => Box::new(parquet::ParquetSource::new(reading, layout, spec.needs_all)?),
        Format::Binary => Box::new(binary::WholeFiles::new(reading, layout)?),
    })
}

/// What a source has yet to read, and on what terms.
struct Reading {
    storage: Arc<dyn Storage>,
    splits: std::collections::VecDeque<Split>,
    tolerant: bool,
    limits: Limits,
}

/// At most `count` of the files that are not empty, evenly spread over their sorted paths.
fn spread(files: &[Entry], count: usize) -> Vec<&Entry> {
    let mut files: Vec<&Entry> = files.iter().filter(|file| file.length > 0).collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    if files.len() <= count {
        return files;
    }
    (0..count).map(|index| files[index * (files.len() - 1) / (count - 1).max(1)]).collect()
}
