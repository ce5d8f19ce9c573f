//! One Parquet file: its footer, and which of its row groups and columns a split needs.

use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::SchemaDescriptor;

use super::calendar::Calendar;
use super::chunks::{Chunks, coalesce};
use super::meaning::misread_types;
use super::outline::Outline;
use super::pages::dictionary_offset;
use super::types::{alike, column_type, holds, position, with_int96_as_micros};
use crate::base::names::redact;
use crate::base::schema::describe;
use crate::base::settings::Limits;
use crate::base::storage::Storage;
use crate::source::Split;
use crate::source::detect::refuse_unless_parquet;
use crate::source::window::read_head;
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

/// What the crate says of sound data that it cannot decode. Its reader of rows keeps only the text
/// of an error.
const NOT_DAMAGE: [&str; 6] =
    ["NYI:", "not supported", "unsupported", "non UTF-8", "Unexpected Encoding", "index overflow"];

/// Runs the Parquet library on bytes that may be corrupt, on which it sometimes panics.
pub fn guarded<T, E: Display>(
    path: &str,
    offset: u64,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)).map(|done| done.map_err(|e| e.to_string())) {
        Ok(Ok(done)) => Ok(done),
        Ok(Err(cause)) if NOT_DAMAGE.iter().any(|words| cause.contains(words)) => {
            Err(unsupported(path, cause))
        }
        Ok(Err(cause)) => Err(damaged(path, offset, &cause)),
        Err(_) => Err(damaged(path, offset, "its Parquet data is inconsistent")),
    }
}

/// For a file that may well be sound, and so is never skipped.
pub fn unsupported(path: &str, cause: impl Display) -> Error {
    usage!("tfscore cannot decode {}: {cause}. Read it with Spark, then use write.", redact(path))
}

pub fn has_int96(schema: &SchemaDescriptor) -> bool {
    schema.columns().iter().any(|leaf| leaf.physical_type() == Physical::INT96)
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
            Ok([.., b'P', b'A', b'R', b'E']) => return Err(unsupported(path, "it is encrypted")),
            _ => {
                refuse_unless_parquet(path, &read_head(storage, path, length)?)?;
                return Err(damaged(path, 0, "it has no Parquet footer; is it cut short?"));
            }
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
        let bytes = guarded(path, 0, || tail.get_bytes(start, size as usize))?;
        let outline = Outline::of(&bytes);
        let outline = outline.ok_or_else(|| damaged(path, 0, "its footer is malformed"))?;
        limits.nesting.check(outline.depth, || format!("The nesting of {}", redact(path)))?;
        if outline.is_encrypted {
            return Err(unsupported(path, "it is encrypted"));
        }
        // A footer that is whole as Thrift may be sound, whatever the crate makes of it.
        let decode =
            || Ok::<_, Error>(ParquetMetaDataReader::decode_metadata(&outline.standard(&bytes)));
        let stored = guarded(path, 0, decode)?.map_err(|cause| unsupported(path, cause))?;
        let mut columns = stored.row_groups().iter().flat_map(|group| group.columns());
        if columns.any(|column| column.file_path().is_some_and(|other| !other.is_empty())) {
            return Err(unsupported(path, "its rows lie in other files"));
        }
        let metadata = guarded(path, 0, || Ok::<_, Error>(with_types(stored)))?;
        Ok(Self { metadata: metadata.map_err(|cause| unsupported(path, cause))?, tail })
    }

    /// The calendar of a top-level column.
    pub fn calendar(&self, root: usize) -> Calendar {
        let schema = self.metadata.parquet_schema();
        let is_int96 = |leaf| {
            schema.get_column_root_idx(leaf) == root
                && schema.column(leaf).physical_type() == Physical::INT96
        };
        Calendar::of(
            self.metadata.metadata().file_metadata(),
            (0..schema.num_columns()).any(is_int96),
        )
    }

    pub fn has_rows(&self) -> bool {
        self.metadata.metadata().row_groups().iter().any(|group| group.num_rows() != 0)
    }

    pub fn fields(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    /// The index here of each of `wanted`. Refuses a column whose values it could not hold.
    pub fn locate(&self, path: &str, wanted: &Fields) -> Result<Vec<Option<usize>>> {
        if wanted.is_empty() || !self.has_rows() {
            return Ok(vec![None; wanted.len()]);
        }
        let misread = misread_types(self.metadata.metadata().file_metadata());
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
            let refusal = |kind: &dyn Display| {
                usage!(
                    "Column '{name}' of {} is {kind}, which tfscore cannot read. Leave it out, or \
                     store it as a plain type.",
                    redact(path)
                )
            };
            if let Some(Some(kind)) = misread.get(index) {
                return Err(refusal(kind));
            }
            match column_type(stored) {
                Some(found) if holds(field.data_type(), &found) => Ok(Some(index)),
                Some(found) => Err(usage!(
                    "Column '{name}' is {} in {}, but is read as {}. Give a schema whose type \
                     holds it in every file, or read the files apart.",
                    describe(&found),
                    redact(path),
                    describe(field.data_type())
                )),
                None => Err(refusal(stored)),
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
        // Some writers leave the total at 0.
        let total = self.metadata.metadata().file_metadata().num_rows();
        if total != 0 && i64::try_from(first_row) != Ok(total) {
            return Err(damaged(&split.path, 0, "its footer disagrees on the number of rows"));
        }
        Ok(groups)
    }
}

fn with_types(stored: ParquetMetaData) -> Result<ArrowReaderMetadata, ParquetError> {
    // Of a writer's Arrow schema, only what `misread_types` finds changes a value.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::new(stored), options.clone())?;
    if !has_int96(plain.parquet_schema()) {
        return Ok(plain);
    }
    let leaves = plain.parquet_schema().columns().iter();
    let mut is_int96 = leaves.map(|leaf| leaf.physical_type() == Physical::INT96);
    let fields = plain.schema().fields().iter();
    let fields: Fields = fields.map(|f| with_int96_as_micros(f, &mut is_int96)).collect();
    let options = options.with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options)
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
    let start = dictionary_offset(chunk).unwrap_or(chunk.data_page_offset());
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
