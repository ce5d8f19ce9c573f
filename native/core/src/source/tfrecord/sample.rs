//! The schema of TFRecord files, from the first records of several of them.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, Fields};

use super::Records;
use crate::base::schema::{describe, list_of};
use crate::base::settings::Limits;
use crate::base::storage::{Entry, Storage};
use crate::source::layout::PROVIDED;
use crate::source::rows::{Framing, Item};
use crate::source::spec::{RecordType, SourceSpec};
use crate::source::window::{Window, announce_heads};
use crate::source::{Split, example, serving, spread};
use crate::{Error, Result};

/// What each record asked for adds to the bytes that a sample may read.
const BYTES_PER_RECORD: usize = 2 << 10;
/// How many records a file gives however large they are.
const FEWEST_RECORDS: usize = 4;
/// How many files are tried when those first chosen hold no record.
const MOST_FILES_TRIED: usize = 1024;

/// What some records hold under one name.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// `None` until a kind is seen.
    pub value_type: Option<DataType>,
    /// How many levels of arrays the values need.
    pub depth: usize,
    /// The fewest and the most values, or steps, in a row.
    pub lengths: Option<(usize, usize)>,
    /// How many records have it.
    pub records: usize,
}

impl Observation {
    pub fn new(value_type: DataType, depth: usize, length: usize) -> Self {
        Self { value_type: Some(value_type), depth, lengths: Some((length, length)), records: 1 }
    }

    /// Widens to hold `other` too. Between numbers and bytes the first seen stands, and rows of
    /// the other kind fail when they are read.
    pub fn merge(&mut self, other: Self) {
        let is_empty = |seen: &Self| seen.lengths.is_none_or(|(_, most)| most == 0);
        let is_wider = match (&self.value_type, &other.value_type) {
            (None, _) => true,
            (_, None) => false,
            // Writers pick any kind for an empty list.
            _ if is_empty(self) || is_empty(&other) => !is_empty(&other),
            (Some(ours), Some(theirs)) => {
                ours.is_numeric() == theirs.is_numeric() && width(theirs) > width(ours)
            }
        };
        if is_wider {
            self.value_type = other.value_type;
        }
        self.depth = self.depth.max(other.depth);
        self.lengths = match (self.lengths, other.lengths) {
            (Some(ours), Some(theirs)) => Some((ours.0.min(theirs.0), ours.1.max(theirs.1))),
            (ours, theirs) => ours.or(theirs),
        };
        self.records += other.records;
    }

    /// A feature that never had a kind is void, which feeds an input of any type.
    pub fn data_type(&self) -> DataType {
        let value_type = self.value_type.clone().unwrap_or(DataType::Null);
        (0..self.depth).fold(value_type, |inner, _| list_of(inner))
    }
}

/// Describes the first of a record's `observed` values that would be lost, since it has no column.
pub fn first_missing(
    noun: &str,
    observed: Vec<(String, Observation)>,
    has_column: impl Fn(&str) -> bool,
) -> Option<String> {
    observed.into_iter().find_map(|(name, seen)| {
        // A feature with no list set reads as null, like an absent one.
        let is_lost = seen.records > 0 && !has_column(&name) && !PROVIDED.contains(&&*name);
        is_lost.then(|| format!("the {noun} '{name}' ({})", describe(&seen.data_type())))
    })
}

/// Orders number types, and types of bytes, by what they hold.
fn width(data_type: &DataType) -> (bool, usize) {
    let is_general = data_type.is_floating() || *data_type == DataType::Binary;
    (is_general, data_type.primitive_width().unwrap_or_default())
}

#[derive(Default)]
pub struct Sample {
    /// By name, so that the order of columns depends on no file.
    pub features: BTreeMap<String, Observation>,
    pub records: usize,
    /// How many of the records are of the type expected.
    pub decoded: usize,
    /// How many files were read to their ends.
    pub whole_files: usize,
    /// The first damage met.
    pub damage: Option<Error>,
}

impl Sample {
    /// Fails on damage only if no record at all could be read.
    pub fn take(
        storage: &dyn Storage,
        files: &[Entry],
        spec: &SourceSpec,
        limits: &Limits,
    ) -> Result<Self> {
        let chosen = spread(files, spec.sample_files);
        let records = spec.sample_records.div_ceil(chosen.len().max(1));
        let bytes = records.saturating_mul(BYTES_PER_RECORD);
        announce_heads(storage, &chosen, bytes.min(1 << 20))?;
        let mut sample = Self::default();
        for file in &chosen {
            sample.add_file(storage, file, spec, (records, bytes), limits)?;
        }
        for file in spread(files, MOST_FILES_TRIED).into_iter().filter(|f| !chosen.contains(f)) {
            if sample.records > 0 {
                break;
            }
            sample.add_file(storage, file, spec, (records, bytes), limits)?;
        }
        if sample.records == 0
            && let Some(damage) = sample.damage
        {
            return Err(damage);
        }
        Ok(sample)
    }

    fn add_file(
        &mut self,
        storage: &dyn Storage,
        file: &Entry,
        spec: &SourceSpec,
        (most_records, most_bytes): (usize, usize),
        limits: &Limits,
    ) -> Result<()> {
        let window = Window::at_start(storage, file, most_bytes, limits)?;
        // Passing damage can take reading the whole file, so it is done only in small ones.
        let tolerant = file.length <= most_bytes as u64;
        let mut records = Records::new(window, &Split::whole(file), tolerant, limits);
        for count in 1..=most_records {
            match records.next(storage) {
                Ok(Some(Item::Record { offset })) => {
                    self.add_record(records.record(), spec, limits);
                    if count >= FEWEST_RECORDS && offset >= most_bytes as u64 {
                        break;
                    }
                }
                Ok(Some(Item::Lost { offset, cause, .. })) => {
                    let file = file.path.clone();
                    self.damage.get_or_insert(Error::Damaged { file, offset, cause });
                }
                Ok(None) => {
                    self.whole_files += 1;
                    break;
                }
                Err(damage @ Error::Damaged { .. }) => {
                    self.damage.get_or_insert(damage);
                    break;
                }
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    fn add_record(&mut self, record: &[u8], spec: &SourceSpec, limits: &Limits) {
        let observed = match spec.record_type {
            Some(RecordType::PredictRequest | RecordType::PredictionLog) => {
                serving::observe(record, spec, limits)
            }
            record_type => example::observe(record, record_type),
        };
        self.records += 1;
        self.decoded += usize::from(observed.is_some());
        for (name, seen) in observed.into_iter().flatten() {
            self.features.entry(name).or_default().merge(seen);
        }
    }

    pub fn fields(&self) -> Fields {
        self.features.iter().map(|(name, seen)| Field::new(name, seen.data_type(), true)).collect()
    }
}
