//! The bytes of a row group's columns, fetched in few reads before the decoder asks for them.

use std::ops::Range;

use bytes::buf::Reader;
use bytes::{Buf, Bytes, BytesMut};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::Result;
use crate::base::storage::Storage;
use crate::source::window::read_exact;

/// A gap this small is cheaper to read than to skip.
const LARGEST_GAP: u64 = 256 << 10;

/// Sorts ranges, and joins those that are near.
pub fn coalesce(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, joined| {
        let is_near = next.start <= joined.end + LARGEST_GAP;
        if is_near {
            joined.end = joined.end.max(next.end);
        }
        is_near
    });
    ranges
}

/// Some ranges of a file, end to end in one buffer.
#[derive(Clone, Default)]
pub struct Chunks {
    ranges: Vec<Range<u64>>,
    bytes: Bytes,
}

impl Chunks {
    /// Reads sorted `ranges` that lie inside the file, into the memory of `self` if that is free.
    pub fn reload(self, storage: &dyn Storage, path: &str, ranges: &[Range<u64>]) -> Result<Self> {
        let size = |range: &Range<u64>| (range.end - range.start) as usize;
        let total = ranges.iter().map(size).sum();
        let reused = self.bytes.try_into_mut().ok().filter(|buffer| buffer.capacity() >= total);
        let mut buffer = reused.unwrap_or_else(|| BytesMut::zeroed(total));
        buffer.resize(total, 0);
        let mut filled = 0;
        for range in ranges {
            read_exact(storage, path, range.start, &mut buffer[filled..][..size(range)])?;
            filled += size(range);
        }
        Ok(Self { ranges: ranges.to_vec(), bytes: buffer.freeze() })
    }

    pub fn covers(&self, wanted: &Range<u64>) -> bool {
        self.ranges.iter().any(|range| range.start <= wanted.start && wanted.end <= range.end)
    }

    /// The bytes from `start` to the end of the range that holds it.
    fn from(&self, start: u64) -> Result<Bytes, ParquetError> {
        let mut base = 0;
        for range in &self.ranges {
            let end = base + (range.end - range.start) as usize;
            if (range.start..=range.end).contains(&start) {
                return Ok(self.bytes.slice(base + (start - range.start) as usize..end));
            }
            base = end;
        }
        Err(ParquetError::EOF("a page starts outside its column".to_owned()))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.ranges.last().map_or(0, |range| range.end)
    }
}

impl ChunkReader for Chunks {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self.from(start)? {
            rest if rest.len() >= length => Ok(rest.slice(..length)),
            _ => Err(ParquetError::EOF("a page ends outside its column".to_owned())),
        }
    }
}
