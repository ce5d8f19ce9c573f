//! One Parquet file: its footer, and which of its row groups and columns a split needs.

use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;

use super::chunks::{Chunks, coalesce};
use super::types::{alike, column_type, holds, position, with_int96_as_micros};
use crate::names::redact;
use crate::runtime::Limits;
use crate::schema::describe;
use crate::source::Split;
use crate::storage::Storage;
use crate::{Error, Result, usage};

/// The footer's length and the magic number.
const TRAILER_BYTES: u64 = 8;
/// One read from the end holds most footers, and all of a small file.
const TAIL_BYTES: u64 = 512 << 10;
/// Rows are decoded about this many bytes at a time, which stay in the cache.
const STEP_BYTES: u64 = 2 << 20;
const MOST_STEP_ROWS: u64 = 8192;
/// For dictionaries of strings whose decoded size the writer did not record.
const MOST_UNSIZED_STEP_ROWS: u64 = 1024;

/// Runs the Parquet library on bytes that may be corrupt, on which it sometimes panics.
pub fn guarded<T, E: Display>(
    path: &str,
    offset: u64,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(done) => done.map_err(|cause| damaged(path, offset, &cause.to_string())),
        Err(_) => Err(damaged(path, offset, "its Parquet data is inconsistent")),
    }
}

pub fn damaged(path: &str, offset: u64, cause: &str) -> Error {
    Error::Damaged { file: path.to_owned(), offset, cause: cause.to_owned() }
}

/// What is read first of a file.
pub fn tail_of(length: u64) -> Range<u64> {
    length.saturating_sub(TAIL_BYTES)..length
}

pub struct Footer {
    pub metadata: ArrowReaderMetadata,
    /// The end of the file, which may hold rows too.
    pub tail: Chunks,
}

impl Footer {
    pub fn read(storage: &dyn Storage, path: &str, length: u64, limits: &Limits) -> Result<Self> {
        let mut tail = Chunks::default().reload(storage, path, &[tail_of(length)])?;
        let end = length.saturating_sub(TRAILER_BYTES);
        let size = match tail.get_bytes(end, TRAILER_BYTES as usize).as_deref() {
            Ok(&[a, b, c, d, b'P', b'A', b'R', b'1']) => {
                u64::from(u32::from_le_bytes([a, b, c, d]))
            }
            Ok([.., b'P', b'A', b'R', b'E']) => {
                let path = redact(path);
                return Err(usage!("{path} is encrypted; read it with Spark, then use write."));
            }
            _ => return Err(damaged(path, 0, "it has no Parquet footer; is it cut short?")),
        };
        let start = end.checked_sub(size);
        let start = start.ok_or_else(|| damaged(path, 0, "its footer is longer than the file"))?;
        limits
            .record_bytes
            .check(size, || format!("The size of the footer of {}", redact(path)))?;
        let whole = start..length;
        if !tail.covers(&whole) {
            tail = tail.reload(storage, path, &[whole])?;
        }
        let metadata = guarded(path, 0, || {
            let metadata =
                ParquetMetaDataReader::decode_metadata(&tail.get_bytes(start, size as usize)?)?;
            // A writer's Arrow schema only asks for dictionaries, views and large or fixed lists.
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain = ArrowReaderMetadata::try_new(Arc::new(metadata), options.clone())?;
            let leaves = plain.parquet_schema().columns().iter();
            let mut is_int96 = leaves.map(|leaf| leaf.physical_type() == Physical::INT96);
            if !is_int96.clone().any(|found| found) {
                return Ok(plain);
            }
            let fields = plain.schema().fields().iter();
            let fields: Fields = fields.map(|f| with_int96_as_micros(f, &mut is_int96)).collect();
            let options = options.with_schema(Arc::new(Schema::new(fields)));
            ArrowReaderMetadata::try_new(plain.metadata().clone(), options)
        })?;
        Ok(Self { metadata, tail })
    }

    pub fn fields(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    /// The index here of each of `wanted`. Refuses a column whose values it could not hold.
    pub fn locate(&self, path: &str, wanted: &Fields) -> Result<Vec<Option<usize>>> {
        let locate = |field: &FieldRef| {
            let name = field.name();
            let Some(index) = position(self.fields(), name) else {
                return alike(self.fields(), name).next().map_or(Ok(None), |_| {
                    Err(usage!(
                        "Several columns of {} are '{name}' in another case; spell it as one is.",
                        redact(path)
                    ))
                });
            };
            let stored = self.fields()[index].data_type();
            match column_type(stored) {
                Some(found) if holds(field.data_type(), &found) => Ok(Some(index)),
                Some(found) => Err(usage!(
                    "Column '{name}' is {} in {}, but is read as {}. Give a schema whose type \
                     holds it in every file, or read the files apart.",
                    describe(&found),
                    redact(path),
                    describe(field.data_type())
                )),
                None => Err(usage!(
                    "Column '{name}' of {} is {stored}, which tfscore cannot read; leave it out.",
                    redact(path)
                )),
            }
        };
        wanted.iter().map(locate).collect()
    }

    /// The row groups whose middles lie in `split`. They are found as Spark finds them, since its
    /// reader may take over one split of a file.
    pub fn groups(&self, split: &Split, mask: &ProjectionMask) -> Result<Vec<Group>> {
        let inconsistent = || damaged(&split.path, 0, "its footer describes rows outside the file");
        let (mut groups, mut first_row) = (Vec::new(), 0u64);
        for (index, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            let rows = u64::try_from(group.num_rows()).map_err(|_| inconsistent())?;
            let rows = first_row..first_row.checked_add(rows).ok_or_else(inconsistent)?;
            first_row = rows.end;
            if rows.is_empty() {
                continue;
            }
            let ranges = group.columns().iter().map(|chunk| range_of(chunk, split.length));
            let ranges: Vec<_> = ranges.collect::<Option<_>>().ok_or_else(inconsistent)?;
            let start = group.columns().iter().zip(&ranges).next();
            let start =
                start.map_or(0, |(first, range)| range.start.min(first.data_page_offset() as u64));
            let bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
            if !(split.start..split.end).contains(&(start + bytes / 2).min(split.length - 1)) {
                continue;
            }
            let needed = || (0..ranges.len()).filter(|leaf| mask.leaf_included(*leaf));
            let step_rows =
                step_rows(needed().map(|leaf| group.column(leaf)), rows.end - rows.start);
            let ranges = coalesce(needed().map(|leaf| ranges[leaf].clone()).collect());
            groups.push(Group { index, rows, bytes, ranges, step_rows });
        }
        if i64::try_from(first_row) != Ok(self.metadata.metadata().file_metadata().num_rows()) {
            return Err(damaged(&split.path, 0, "its footer disagrees on the number of rows"));
        }
        Ok(groups)
    }
}

/// A row group to read.
pub struct Group {
    pub index: usize,
    /// The numbers in the file of the rows that are left.
    pub rows: Range<u64>,
    /// Its stored size, all columns included.
    pub bytes: u64,
    /// Where the needed columns lie.
    pub ranges: Vec<Range<u64>>,
    /// How many rows to decode at a time.
    pub step_rows: usize,
}

fn range_of(chunk: &ColumnChunkMetaData, length: u64) -> Option<Range<u64>> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let start = u64::try_from(start).ok()?;
    let end = start + u64::try_from(chunk.compressed_size()).ok()?;
    (end <= length).then_some(start..end)
}

fn step_rows<'a>(chunks: impl Iterator<Item = &'a ColumnChunkMetaData>, rows: u64) -> usize {
    let (mut bytes, mut most) = (0u64, MOST_STEP_ROWS);
    for chunk in chunks {
        let strings = chunk.unencoded_byte_array_data_bytes();
        let has_dictionary = chunk.dictionary_page_offset().is_some();
        if chunk.column_type() == Physical::BYTE_ARRAY && has_dictionary && strings.is_none() {
            most = MOST_UNSIZED_STEP_ROWS;
        }
        let decoded = chunk.num_values().saturating_mul(8).saturating_add(strings.unwrap_or(0));
        bytes = bytes.saturating_add(decoded.max(chunk.uncompressed_size()).unsigned_abs());
    }
    // A power of two, so that batches, which mostly are too, are slices of a step.
    1 << (STEP_BYTES / (bytes / rows).max(1)).clamp(1, most).ilog2()
}
