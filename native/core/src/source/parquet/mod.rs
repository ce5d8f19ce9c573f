//! Parquet files: only the needed columns, a row group at a time.

mod calendar;
mod chunks;
mod decoder;
mod file;
mod lists;
mod meaning;
mod outline;
mod pages;
mod runs;
mod split;
#[cfg(test)]
mod tests;
mod types;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use self::chunks::Chunks;
use self::file::{Footer, tail_of};
use self::split::{Run, SplitReader, Step};
use self::types::{column_type, holds, position};
use super::layout::{Layout, Log};
use super::{Reading, Source, SourceSpec, spread};
use crate::base::batch::{Batch, RECORD_COLUMN};
use crate::base::names::unknown;
use crate::base::schema::check_supported;
use crate::base::settings::Limits;
use crate::base::storage::{Entry, Storage};
use crate::{Error, Result, usage};

const FOOTERS_SAMPLED: usize = 16;
/// How many small files are announced ahead of the one being read.
const FILES_AHEAD: usize = 32;

/// The `given` columns once checked, or else those of several footers, merged by name.
pub fn fields(
    storage: &dyn Storage,
    files: &[Entry],
    spec: &SourceSpec,
    given: Option<Fields>,
    limits: &Limits,
) -> Result<Fields> {
    let sampled = spread(files, FOOTERS_SAMPLED);
    for file in &sampled {
        storage.will_read(&file.path, tail_of(file.length)).map_err(Error::io(&file.path))?;
    }
    let wanted = given.as_ref().map(|given| Layout::stored_among(given, spec)).unwrap_or_default();
    wanted.iter().try_for_each(|field| check_supported(field))?;
    let (mut merged, mut damage, mut read) = (Fields::empty(), None, 0);
    let mut of_empty_files = Fields::empty();
    for file in &sampled {
        match Footer::read(storage, &file.path, file.length, limits) {
            Err(found @ Error::Damaged { .. }) => damage = damage.or(Some(found)),
            footer => {
                let footer = footer?;
                footer.locate(&file.path, &wanted)?;
                let into = if footer.has_rows() { &mut merged } else { &mut of_empty_files };
                *into = merge(into, footer.fields());
                read += 1;
            }
        }
    }
    if let (0, Some(damage)) = (read, damage) {
        return Err(damage);
    }
    // A writer that has no values guesses their types.
    let is_new = |field: &&FieldRef| position(&merged, field.name()).is_none();
    let merged: Fields =
        merged.iter().chain(of_empty_files.iter().filter(is_new)).cloned().collect();
    let has_seen_all = read > 0 && read == files.iter().filter(|file| file.length > 0).count();
    match wanted.iter().find(|field| position(&merged, field.name()).is_none()) {
        Some(field) if has_seen_all => {
            Err(unknown("Parquet column", field.name(), merged.iter().map(|field| field.name())))
        }
        _ => Ok(given.unwrap_or(merged)),
    }
}

/// Adds the columns of one more file. A column whose types clash, or that Spark has no type for,
/// is refused only if it is read.
fn merge(merged: &Fields, stored: &Fields) -> Fields {
    let mut all: Vec<FieldRef> = merged.to_vec();
    for field in stored {
        let found = column_type(field.data_type()).unwrap_or(DataType::Null);
        match position(merged, field.name()) {
            None => all.push(Arc::new(Field::new(field.name(), found, true))),
            Some(at) => {
                let wider = widened(all[at].data_type(), found);
                all[at] = Arc::new(Field::new(all[at].name(), wider, true));
            }
        }
    }
    all.into()
}

/// A type that holds both, or else the first.
fn widened(first: &DataType, second: DataType) -> DataType {
    let is_number = |of| holds(&DataType::Float64, of);
    match (first, &second) {
        (DataType::Struct(first), DataType::Struct(second)) => {
            DataType::Struct(merge(first, second))
        }
        (DataType::List(first), DataType::List(second)) => {
            crate::base::schema::list_of(widened(first.data_type(), second.data_type().clone()))
        }
        _ if holds(&second, first) => second,
        _ if !holds(first, &second) && is_number(first) && is_number(&second) => DataType::Float64,
        _ => first.clone(),
    }
}

pub struct ParquetSource {
    reading: Reading,
    /// How many of the splits that are left have been announced.
    announced: usize,
    layout: Layout,
    fields: Fields,
    /// Whether a file may have no column but those.
    needs_all: bool,
    split: Option<SplitReader>,
    /// The memory of the last row group, for the next.
    chunks: Chunks,
    /// Rows that are decoded and not yet in a batch.
    run: Option<Run>,
    /// A failure that waits for the rows before it to be taken.
    failure: Option<Error>,
}

impl ParquetSource {
    pub fn new(reading: Reading, layout: Layout, needs_all: bool) -> Result<Self> {
        if !layout.record_fields().is_empty() {
            return Err(usage!("Parquet files have no {RECORD_COLUMN}; name the columns instead."));
        }
        let (fields, chunks) = (layout.stored_fields(), Chunks::default());
        let (split, run, failure) = (None, None, None);
        Ok(Self { reading, announced: 0, layout, fields, needs_all, split, chunks, run, failure })
    }

    /// Announces footers as far as the order of reads is known: up to the first file that its
    /// tail does not hold whole.
    fn announce(&mut self) -> Result<()> {
        let Reading { storage, splits, .. } = &self.reading;
        for (index, split) in splits.iter().take(FILES_AHEAD).enumerate() {
            let tail = tail_of(split.length);
            if index == self.announced {
                storage.will_read(&split.path, tail.clone()).map_err(Error::io(&split.path))?;
                self.announced += 1;
            }
            if tail.start > 0 {
                break;
            }
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Option<Step>> {
        loop {
            if let Some(split) = &mut self.split
                && let Some(step) = split.step(&self.reading, &mut self.chunks)?
            {
                return Ok(Some(step));
            }
            self.split = None;
            self.announce()?;
            let Some(split) = self.reading.splits.pop_front() else { return Ok(None) };
            self.announced -= 1;
            match SplitReader::open(&self.reading, &split, &self.fields, self.needs_all) {
                // Every split of the file finds this, and the first reports it.
                Err(Error::Damaged { file, cause, .. }) if self.reading.tolerant => {
                    if split.start == 0 {
                        let (path, bytes) = (file.into(), split.length);
                        return Ok(Some(Step::Lost { path, row: 0, bytes, cause }));
                    }
                }
                opened => self.split = Some(opened?),
            }
        }
    }

    fn gather(
        &mut self,
        log: &mut Log,
        pieces: &mut Vec<Vec<ArrayRef>>,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<()> {
        let mut bytes = 0;
        while log.rows() < max_rows {
            let step = match self.run.take() {
                Some(run) => Some(Step::Rows(run)),
                None => self.step()?,
            };
            match step {
                None => break,
                Some(Step::Lost { path, row, bytes, cause }) => {
                    pieces.push(
                        self.fields.iter().map(|f| new_null_array(f.data_type(), 1)).collect(),
                    );
                    log.add_lost(&path, row, bytes, &cause);
                }
                Some(Step::Rows(mut run)) => {
                    let row_bytes = run.bytes_per_row + self.layout.bytes_per_row(&run.path);
                    let room = max_bytes.saturating_sub(bytes) / row_bytes;
                    let room = room.max(usize::from(log.rows() == 0)).min(max_rows - log.rows());
                    if room > 0 {
                        let (rows, arrays) = run.take(room);
                        bytes += (rows.end - rows.start) as usize * row_bytes;
                        log.add(&run.path, rows);
                        pieces.push(arrays);
                    }
                    if !run.rows.is_empty() {
                        self.run = Some(run);
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Source for ParquetSource {
    fn next_batch(&mut self, max_rows: usize, max_bytes: usize) -> Result<Option<Batch>> {
        let (mut log, mut pieces) = (Log::default(), Vec::new());
        if self.failure.is_none() {
            self.failure = self.gather(&mut log, &mut pieces, max_rows.max(1), max_bytes).err();
        }
        if log.rows() == 0 {
            return self.failure.take().map_or(Ok(None), Err);
        }
        let column = |index: usize| match &pieces[..] {
            [only] => Ok(only[index].clone()),
            many => concat(&many.iter().map(|piece| &*piece[index]).collect::<Vec<&dyn Array>>()),
        };
        let stored = (0..self.fields.len()).map(column).collect::<Result<_, _>>()?;
        self.layout.batch(log, stored, Vec::new()).map(Some)
    }
}
