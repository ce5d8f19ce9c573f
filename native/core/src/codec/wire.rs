//! Protocol Buffers written straight from columns, with no message objects in between.

use std::ops::Range;

use super::cells::{Cells, Values};
use crate::base::batch::RowError;

/// Why a value has no encoding, worded to follow a column's name.
pub type Problem = &'static str;

pub const NULL_IN_ARRAY: Problem = "holds a null inside an array; fill or remove it first";
const BAD_VECTOR: Problem = "holds a vector whose size, indices and values do not agree";
const HUGE_VECTOR: Problem = "holds a sparse vector too large to write densely; write its parts";

/// A message holds 2 GiB at most, and a double takes 8 bytes.
const LARGEST_VECTOR: usize = 1 << 27;

/// Encodes rows as messages.
pub trait Encoder {
    /// Appends one row, or gives the reason why it cannot; `out` then ends in garbage.
    fn write(&self, out: &mut Vec<u8>, row: usize) -> Result<(), String>;

    /// False if the columns show at a glance that every row can be written.
    fn may_fail(&self) -> bool;

    /// The rows among the first `count` that cannot be written.
    fn problems(&self, count: usize) -> Vec<RowError> {
        let mut scratch = Vec::new();
        let problem = |row| {
            scratch.clear();
            self.write(&mut scratch, row).err().map(|reason| RowError { row, reason })
        };
        if self.may_fail() { (0..count).filter_map(problem).collect() } else { Vec::new() }
    }
}

#[inline]
pub fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends the integer field `number`, which is below 16 as in all of this module.
#[inline]
pub fn integer(out: &mut Vec<u8>, number: u8, value: u64) {
    out.push(number << 3);
    varint(out, value);
}

#[inline]
pub fn bytes(out: &mut Vec<u8>, number: u8, value: &[u8]) {
    out.push(number << 3 | 2);
    varint(out, value.len() as u64);
    out.extend_from_slice(value);
}

/// Appends the field `number` with whatever `body` writes.
///
/// One byte is set aside for the length. Moving the rare longer body is cheaper than measuring all.
#[inline]
pub fn nested<T>(out: &mut Vec<u8>, number: u8, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.extend_from_slice(&[number << 3 | 2, 0]);
    let start = out.len();
    let result = body(out);
    match out.len() - start {
        length @ ..0x80 => out[start - 1] = length as u8,
        _ => widen_length(out, start),
    }
    result
}

fn widen_length(out: &mut Vec<u8>, start: usize) {
    let end = out.len();
    let mut length = [0; 10];
    let width = put_varint(&mut length, (end - start) as u64);
    out.resize(end + width - 1, 0);
    out.copy_within(start..end, start + width - 1);
    out[start - 1..][..width].copy_from_slice(&length[..width]);
}

#[inline]
fn put_varint(buffer: &mut [u8], mut value: u64) -> usize {
    // Without a branch between one byte and two, which pixels and token ids would mispredict.
    if value < 1 << 14 {
        let is_wide = u8::from(value >= 0x80);
        buffer[..2].copy_from_slice(&[value as u8 | is_wide << 7, (value >> 7) as u8]);
        return 1 + usize::from(is_wide);
    }
    let mut last = 0;
    while value >= 0x80 {
        buffer[last] = value as u8 | 0x80;
        value >>= 7;
        last += 1;
    }
    buffer[last] = value as u8;
    last + 1
}

/// Appends a range of integers or booleans as the body of a packed field.
#[inline]
pub fn integers(out: &mut Vec<u8>, values: &Values, range: Range<usize>) {
    match values {
        Values::Bool(v) => out.extend(range.map(|index| u8::from(v.value(index)))),
        Values::Int8(v) => varints(out, &v[range]),
        Values::Int16(v) => varints(out, &v[range]),
        Values::Int32(v) => varints(out, &v[range]),
        Values::Int64(v) => varints(out, &v[range]),
        _ => {}
    }
}

#[inline]
fn varints<T: Copy + Into<i64>>(out: &mut Vec<u8>, values: &[T]) {
    const CHUNK: usize = 32;
    if values.len() < 8 {
        return values.iter().for_each(|&value| varint(out, value.into() as u64));
    }
    let mut buffer = [0; CHUNK * 10];
    for chunk in values.chunks(CHUNK) {
        let put = |used, &value: &T| used + put_varint(&mut buffer[used..], value.into() as u64);
        let used = chunk.iter().fold(0, put);
        out.extend_from_slice(&buffer[..used]);
    }
}

/// Appends numbers as the body of a packed field of fixed width.
#[inline]
pub fn fixed<T: Copy, const N: usize>(
    out: &mut Vec<u8>,
    values: &[T],
    bytes: impl Fn(T) -> [u8; N],
) {
    out.extend(values.iter().flat_map(|&value| bytes(value)));
}

/// Appends a range of strings or binary values as the repeated field `number`.
#[inline]
pub fn strings(out: &mut Vec<u8>, number: u8, values: &Values, range: Range<usize>) {
    match values {
        Values::String(v) => range.for_each(|index| bytes(out, number, v.value(index).as_bytes())),
        Values::Binary(v) => range.for_each(|index| bytes(out, number, v.value(index))),
        _ => {}
    }
}

/// Appends a Spark vector, zeros included, as [`fixed`] does, and gives its size.
pub fn vector<const N: usize>(
    out: &mut Vec<u8>,
    parts: &[Cells],
    row: usize,
    bytes: impl Fn(f64) -> [u8; N],
) -> Result<usize, Problem> {
    let [kind, size, indices, values] = parts else { return Err(BAD_VECTOR) };
    let (Values::Int8(kind), Values::Int32(size)) = (&kind.values, &size.values) else {
        return Err(BAD_VECTOR);
    };
    let (Values::Float64(values), range) = items(values, row)? else { return Err(BAD_VECTOR) };
    let values = &values[range];
    if kind[row] != 0 {
        fixed(out, values, bytes);
        return Ok(values.len());
    }
    let (Values::Int32(indices), range) = items(indices, row)? else { return Err(BAD_VECTOR) };
    let size = match usize::try_from(size[row]) {
        Ok(size) if size > LARGEST_VECTOR => return Err(HUGE_VECTOR),
        Ok(size) if range.len() == values.len() => size,
        _ => return Err(BAD_VECTOR),
    };
    let start = out.len();
    out.resize(start + size * N, 0);
    let (dense, _) = out[start..].as_chunks_mut::<N>();
    for (&index, &value) in indices[range].iter().zip(values) {
        *dense.get_mut(index as usize).ok_or(BAD_VECTOR)? = bytes(value);
    }
    Ok(size)
}

fn items<'a>(list: &'a Cells, row: usize) -> Result<(&'a Values<'a>, Range<usize>), Problem> {
    match &list.values {
        Values::List(offsets, items)
            if !list.is_null(row) && !items.has_null_in(offsets.of(row)) =>
        {
            Ok((&items.values, offsets.of(row)))
        }
        _ => Err(BAD_VECTOR),
    }
}
