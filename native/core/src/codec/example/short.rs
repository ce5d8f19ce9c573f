//! Map entries of under 128 bytes, as most features of a table are.
//!
//! Each of their four lengths is one byte, so all that comes before the values is made once.

use super::{BYTES_LIST, FLOAT_LIST, INT64_LIST, LIST_VALUE, MAP_ENTRY, MAP_KEY, MAP_VALUE};
use crate::codec::cells::{Cells, Values};
use crate::codec::wire::{self, nested};

/// A copy of a fixed size needs no call.
const HEAD_BYTES: usize = 64;
/// A tag, a length of one byte, and all that it can count.
const LONGEST_ENTRY: usize = 2 + 127;
const LONGEST_VARINT: usize = 10;

pub struct ShortEntry {
    /// The entry with an empty run of values, then zeros.
    head: [u8; HEAD_BYTES],
    length: usize,
}

impl ShortEntry {
    /// `None` if no row of the column can be written this way.
    pub fn new(name: &str, cells: &Cells) -> Option<Self> {
        let values = match &cells.values {
            Values::List(_, items) if !items.has_nulls() => &items.values,
            values => values,
        };
        let kind = match values {
            Values::String(_) | Values::Binary(_) => BYTES_LIST,
            Values::Float32(_) => FLOAT_LIST,
            Values::Int32(_) | Values::Int64(_) => INT64_LIST,
            _ => return None,
        };
        let mut empty = Vec::new();
        nested(&mut empty, MAP_ENTRY, |out| {
            wire::bytes(out, MAP_KEY, name.as_bytes());
            nested(out, MAP_VALUE, |out| {
                nested(out, kind, |out| wire::bytes(out, LIST_VALUE, &[]))
            });
        });
        let mut head = [0; HEAD_BYTES];
        head.get_mut(..empty.len())?.copy_from_slice(&empty);
        Some(Self { head, length: empty.len() })
    }

    /// Appends a row of the column that it was made for, or nothing if that may be too long.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, cells: &Cells, row: usize) -> Option<()> {
        let (values, range) = match &cells.values {
            Values::Float32(v) => {
                return self.around(out, 4, |out| out.extend_from_slice(&v[row].to_le_bytes()));
            }
            Values::Int64(v) => {
                return self.around(out, LONGEST_VARINT, |out| wire::varint(out, v[row] as u64));
            }
            Values::List(offsets, items) => (&items.values, offsets.of(row)),
            values => (values, row..row + 1),
        };
        let bytes = match (values, range.len()) {
            (_, 0) => return None,
            (Values::Float32(v), count) => {
                let floats = |out: &mut _| wire::fixed(out, &v[range], f32::to_le_bytes);
                return self.around(out, count * 4, floats);
            }
            (Values::Int32(_) | Values::Int64(_), count) => {
                let integers = |out: &mut _| wire::integers(out, values, range);
                return self.around(out, count * LONGEST_VARINT, integers);
            }
            (Values::String(v), 1) => v.value(range.start).as_bytes(),
            (Values::Binary(v), 1) => v.value(range.start),
            _ => return None,
        };
        self.around(out, bytes.len(), |out| out.extend_from_slice(bytes))
    }

    /// Appends the entry around `values`, which take `most` bytes at most.
    #[inline(always)]
    fn around(
        &self,
        out: &mut Vec<u8>,
        most: usize,
        values: impl FnOnce(&mut Vec<u8>),
    ) -> Option<()> {
        if self.length + most > LONGEST_ENTRY {
            return None;
        }
        let (start, end) = (out.len(), out.len() + self.length);
        out.extend_from_slice(&self.head);
        out.truncate(end);
        values(out);
        let size = (out.len() - end) as u8;
        if let [_, entry, .., feature, _, list, _, run] = &mut out[start..end] {
            (*entry, *feature, *list, *run) =
                (self.length as u8 - 2 + size, size + 4, size + 2, size);
        }
        Some(())
    }
}
