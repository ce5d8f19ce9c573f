//! Decodes the row groups of one split, a step of rows at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{FieldRef, Fields};
use parquet::arrow::ProjectionMask;

use super::calendar::Calendar;
use super::chunks::Chunks;
use super::decoder::Decoder;
use super::file::{Footer, Group, damaged, guarded, unsupported};
use super::types::{conform, first_lacking};
use crate::base::batch::bytes_of;
use crate::base::names::redact;
use crate::source::layout::PROVIDED;
use crate::source::{Reading, Split};
use crate::{Error, Result, usage};

pub enum Step {
    Rows(Run),
    /// The rest of a damaged row group, or a file whose footer is damaged.
    Lost {
        path: Arc<str>,
        row: u64,
        bytes: u64,
        cause: String,
    },
}

/// Consecutive rows of a file, in the columns asked for.
pub struct Run {
    pub path: Arc<str>,
    /// The numbers in the file of the rows that have not been taken.
    pub rows: Range<u64>,
    pub bytes_per_row: usize,
    first_row: u64,
    arrays: Vec<ArrayRef>,
}

impl Run {
    /// Takes at most `count` rows from the front.
    pub fn take(&mut self, count: usize) -> (Range<u64>, Vec<ArrayRef>) {
        let start = self.rows.start;
        let count = count.min((self.rows.end - start) as usize);
        self.rows.start += count as u64;
        let slice = |array: &ArrayRef| array.slice((start - self.first_row) as usize, count);
        (start..self.rows.start, self.arrays.iter().map(slice).collect())
    }
}

pub struct SplitReader {
    path: Arc<str>,
    footer: Footer,
    /// The top-level columns that are decoded, sorted.
    roots: Vec<usize>,
    /// Each field asked for, and its index among the decoded columns if this file has it.
    columns: Vec<(FieldRef, Option<(usize, Calendar)>)>,
    groups: VecDeque<Group>,
    /// The decoder of the first of `groups`, and how many rows that group has in all.
    decoder: Option<(Decoder, u64)>,
}

impl SplitReader {
    pub fn open(
        reading: &Reading,
        split: &Split,
        fields: &Fields,
        needs_all: bool,
    ) -> Result<Self> {
        let path = &split.path;
        let footer = Footer::read(&*reading.storage, path, split.length, &reading.limits)?;
        let places = footer.locate(path, fields)?;
        let mut roots: Vec<usize> = places.iter().flatten().copied().collect();
        roots.sort_unstable();
        roots.dedup();
        let mut own = footer.fields().iter().filter(|field| !PROVIDED.contains(&&**field.name()));
        if needs_all
            && footer.has_rows()
            && let Some(lost) = own.find_map(|field| first_lacking(fields, field))
        {
            return Err(usage!(
                "{} has a column '{lost}' that the sampled files lack, so keep=* or example(*) would \
                 lose it. Give a schema with every column, or name the columns in place of *.",
                redact(path)
            ));
        }
        let column = |(field, place): (&FieldRef, Option<usize>)| {
            if place.is_none() && split.start == 0 && footer.has_rows() {
                log::warn!("{} has no column '{}'; it is read as null", redact(path), field.name());
            }
            let found = |root| Some((roots.binary_search(&root).ok()?, footer.calendar(root)));
            (field.clone(), place.and_then(found))
        };
        let columns = fields.iter().zip(places).map(column).collect();
        let mask = ProjectionMask::roots(footer.metadata.parquet_schema(), roots.clone());
        let groups = footer.groups(split, &mask)?;
        for range in groups.iter().flat_map(|group| &group.ranges) {
            if !footer.tail.covers(range) {
                reading.storage.will_read(path, range.clone()).map_err(Error::io(path))?;
            }
        }
        let groups = groups.into();
        Ok(Self { path: path.as_str().into(), footer, roots, columns, groups, decoder: None })
    }

    /// The next rows, or `None` after the last. `chunks` is memory to reuse.
    pub fn step(&mut self, reading: &Reading, chunks: &mut Chunks) -> Result<Option<Step>> {
        let Some(mut group) = self.groups.pop_front() else { return Ok(None) };
        match self.decode(&mut group, reading, chunks) {
            Ok(run) => {
                if group.rows.is_empty() {
                    self.decoder = None;
                } else {
                    self.groups.push_front(group);
                }
                Ok(Some(Step::Rows(run)))
            }
            Err(Error::Damaged { offset: row, cause, .. }) if reading.tolerant => {
                let left = group.rows.end - group.rows.start;
                let all = self.decoder.take().map_or(left, |(_, all)| all);
                let bytes = (u128::from(group.bytes) * u128::from(left) / u128::from(all)) as u64;
                let cause = format!("{cause}, in a row group with {left} rows to go");
                Ok(Some(Step::Lost { path: self.path.clone(), row, bytes, cause }))
            }
            Err(other) => Err(other),
        }
    }

    fn start(&self, group: &Group, reading: &Reading, spare: &mut Chunks) -> Result<Decoder> {
        let mut chunks = &self.footer.tail;
        if !group.ranges.iter().all(|range| chunks.covers(range)) {
            let bytes = group.ranges.iter().map(|range| range.end - range.start).sum();
            let what =
                || format!("The size of row group {} of {}", group.index, redact(&self.path));
            reading.limits.row_group_bytes.check(bytes, what)?;
            *spare = std::mem::take(spare).reload(&*reading.storage, &self.path, &group.ranges)?;
            chunks = spare;
        }
        guarded(&self.path, group.rows.start, || {
            Decoder::new(chunks, &self.footer.metadata, &self.roots, group)
        })
    }

    fn decode(&mut self, group: &mut Group, reading: &Reading, spare: &mut Chunks) -> Result<Run> {
        let (first_row, left) = (group.rows.start, group.rows.end - group.rows.start);
        let decoder = match self.decoder.take() {
            None => (self.start(group, reading, spare)?, left),
            Some(started) => started,
        };
        let (decoder, _) = self.decoder.insert(decoder);
        let decoded = guarded(&self.path, first_row, || decoder.step())?;
        let decoded = decoded.filter(|(count, _)| (1..=left).contains(&(*count as u64)));
        let (count, decoded) = decoded.ok_or_else(|| {
            damaged(&self.path, first_row, "a row group does not hold the rows that it declares")
        })?;
        let array = |(field, place): &(FieldRef, Option<(usize, Calendar)>)| match place {
            Some((index, calendar)) => conform(&decoded[*index], field.data_type())
                .and_then(|array| calendar.rebase(array))
                .map_err(|cause| format!("column '{}': {cause}", field.name())),
            None => Ok(new_null_array(field.data_type(), count)),
        };
        let arrays = self.columns.iter().map(array).collect::<Result<Vec<_>, _>>();
        let arrays = arrays.map_err(|cause| unsupported(&self.path, cause))?;
        let bytes_per_row = arrays.iter().map(bytes_of).sum::<Result<usize>>()?.div_ceil(count);
        group.rows.start += count as u64;
        let (path, rows) = (self.path.clone(), first_row..group.rows.start);
        Ok(Run { path, rows, bytes_per_row, first_row, arrays })
    }
}
