//! Columns to serialized `tf.Example` and `tf.SequenceExample` messages.

mod numbers;
mod short;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};

pub use self::numbers::Numbers;
use self::short::ShortEntry;
use crate::base::batch::RowError;
use crate::base::schema::{cannot_hold, check_supported, is_vector};
use crate::codec::cells::{Cells, Values};
use crate::codec::wire::{self, Encoder, NULL_IN_ARRAY, Problem, nested};
use crate::{Error, Result};

// The field numbers of TensorFlow's example.proto and feature.proto.
const FEATURES: u8 = 1;
const FEATURE_LISTS: u8 = 2;
const MAP_ENTRY: u8 = 1;
const MAP_KEY: u8 = 1;
const MAP_VALUE: u8 = 2;
const STEP: u8 = 1;
const BYTES_LIST: u8 = 1;
const FLOAT_LIST: u8 = 2;
const INT64_LIST: u8 = 3;
const LIST_VALUE: u8 = 1;

/// Refuses a column that cannot be a feature of a `tf.Example`.
pub fn check(column: &Field) -> Result<()> {
    check_supported(column)?;
    let cure = match column.data_type() {
        data_type if is_feature(data_type) => return Ok(()),
        data_type if is_feature_list(data_type) => {
            "flatten it, or write it with recordType=SequenceExample"
        }
        _ => "make it a number, a string, binary, or an array of those",
    };
    Err(cannot_hold("a tf.Example", column, cure))
}

/// Refuses a column that can be neither in the context of a `tf.SequenceExample` nor a sequence.
pub(crate) fn check_sequence(column: &Field) -> Result<()> {
    if is_feature(column.data_type()) || is_feature_list(column.data_type()) {
        return Ok(());
    }
    let cure = "make it a number, a string or binary, inside two arrays at most";
    Err(cannot_hold("a tf.SequenceExample", column, cure))
}

fn is_element(data_type: &DataType) -> bool {
    data_type.is_numeric()
        || matches!(
            data_type,
            DataType::Null | DataType::Boolean | DataType::Utf8 | DataType::Binary
        )
}

fn is_feature(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => is_element(item.data_type()),
        other => is_element(other) || is_vector(other),
    }
}

fn is_feature_list(data_type: &DataType) -> bool {
    let DataType::List(step) = data_type else { return false };
    step.data_type().is_nested() && is_feature(step.data_type())
}

/// One `tf.Example` a row, with nulls left out. A row that has an error is an empty Example.
pub fn encode(columns: &RecordBatch) -> Result<(BinaryArray, Vec<RowError>)> {
    columns.schema_ref().fields().iter().try_for_each(|field| check(field))?;
    let encoder = ExampleEncoder::new(columns, |_| Numbers::Floats)?;
    let (mut bytes, mut errors) = (Vec::new(), Vec::new());
    let mut offsets = Vec::with_capacity(columns.num_rows() + 1);
    offsets.push(0);
    for row in 0..columns.num_rows() {
        let start = bytes.len();
        if let Err(reason) = encoder.write(&mut bytes, row) {
            bytes.truncate(start);
            errors.push(RowError { row, reason });
        }
        offsets.push(i32::try_from(bytes.len()).map_err(|_| {
            Error::Failed("The tf.Examples of one batch pass 2 GiB; lower batch_size.".to_owned())
        })?);
    }
    Ok((BinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?, errors))
}

/// Encodes checked columns. With no sequence among them, the two messages are the same bytes.
pub(crate) struct ExampleEncoder<'a> {
    features: Vec<Entry<'a>>,
    sequences: Vec<Entry<'a>>,
}

/// A column, as an entry of each row's map.
struct Entry<'a> {
    name: &'a str,
    cells: Cells<'a>,
    numbers: Numbers,
    short: Option<ShortEntry>,
}

impl<'a> ExampleEncoder<'a> {
    /// `numbers` is given the index of each column.
    pub(crate) fn new(rows: &'a RecordBatch, numbers: impl Fn(usize) -> Numbers) -> Result<Self> {
        let (mut features, mut sequences) = (Vec::new(), Vec::new());
        let columns = rows.schema_ref().fields().iter().zip(Cells::of_batch(rows)?);
        for (index, (field, cells)) in columns.enumerate() {
            let group = if is_feature(field.data_type()) { &mut features } else { &mut sequences };
            let (name, numbers) = (field.name().as_str(), numbers(index));
            group.push(Entry { name, numbers, short: ShortEntry::new(name, &cells), cells });
        }
        Ok(Self { features, sequences })
    }
}

impl Encoder for ExampleEncoder<'_> {
    fn write(&self, out: &mut Vec<u8>, row: usize) -> Result<(), String> {
        nested(out, FEATURES, |out| write_map(out, &self.features, row, write_feature))?;
        if self.sequences.is_empty() {
            return Ok(());
        }
        nested(out, FEATURE_LISTS, |out| write_map(out, &self.sequences, row, write_sequence))
    }

    fn may_fail(&self) -> bool {
        self.features
            .iter()
            .chain(&self.sequences)
            .any(|entry| may_fail(&entry.cells, entry.numbers))
    }
}

fn may_fail(cells: &Cells, numbers: Numbers) -> bool {
    match &cells.values {
        Values::List(_, items) => items.has_nulls() || may_fail(items, numbers),
        Values::Struct(..) => true,
        Values::Float64(doubles) => numbers.check_doubles(doubles).is_err(),
        Values::Decimal { unscaled, scale } => numbers.check_decimals(unscaled, *scale).is_err(),
        _ => false,
    }
}

#[inline]
fn write_map(
    out: &mut Vec<u8>,
    entries: &[Entry],
    row: usize,
    write_value: impl Fn(&mut Vec<u8>, &Cells, usize, Numbers) -> Result<(), Problem>,
) -> Result<(), String> {
    let present = entries.iter().filter(|entry| !entry.cells.is_null(row));
    for Entry { name, cells, numbers, short } in present {
        if short.as_ref().and_then(|short| short.write(out, cells, row)).is_some() {
            continue;
        }
        let entry = nested(out, MAP_ENTRY, |out| {
            wire::bytes(out, MAP_KEY, name.as_bytes());
            nested(out, MAP_VALUE, |out| write_value(out, cells, row, *numbers))
        });
        entry.map_err(|problem| format!("column '{name}' {problem}"))?;
    }
    Ok(())
}

/// A null step keeps its place, as a feature of no kind.
fn write_sequence(
    out: &mut Vec<u8>,
    cells: &Cells,
    row: usize,
    numbers: Numbers,
) -> Result<(), Problem> {
    let Values::List(offsets, steps) = &cells.values else { return Ok(()) };
    offsets.of(row).try_for_each(|step| {
        nested(out, STEP, |out| match steps.is_null(step) {
            true => Ok(()),
            false => write_feature(out, steps, step, numbers),
        })
    })
}

#[inline]
fn write_feature(
    out: &mut Vec<u8>,
    cells: &Cells,
    row: usize,
    numbers: Numbers,
) -> Result<(), Problem> {
    let rounded = |value: f64| (value as f32).to_le_bytes();
    let (values, range) = match &cells.values {
        Values::List(offsets, items) if items.has_null_in(offsets.of(row)) => {
            return Err(NULL_IN_ARRAY);
        }
        Values::List(offsets, items) => (&items.values, offsets.of(row)),
        values => (values, row..row + 1),
    };
    match values {
        Values::Void => {}
        Values::String(_) | Values::Binary(_) => {
            nested(out, BYTES_LIST, |out| wire::strings(out, LIST_VALUE, values, range));
        }
        Values::Float32(v) => {
            packed(out, FLOAT_LIST, |out| wire::fixed(out, &v[range], f32::to_le_bytes));
        }
        Values::Float64(v) => {
            numbers.check_doubles(&v[range.clone()])?;
            packed(out, FLOAT_LIST, |out| wire::fixed(out, &v[range], rounded));
        }
        Values::Decimal { unscaled, scale } => {
            let unscaled = &unscaled[range];
            numbers.check_decimals(unscaled, *scale)?;
            if numbers.are_integers(*scale) {
                let integers =
                    |out: &mut _| unscaled.iter().for_each(|int| wire::varint(out, *int as u64));
                packed(out, INT64_LIST, integers);
            } else {
                let unit = 10_f64.powi((*scale).into());
                let rounded = |unscaled: i128| rounded(unscaled as f64 / unit);
                packed(out, FLOAT_LIST, |out| wire::fixed(out, unscaled, rounded));
            }
        }
        Values::Struct(_, parts) => {
            packed(out, FLOAT_LIST, |out| wire::vector(out, parts, row, rounded))?;
        }
        _ => packed(out, INT64_LIST, |out| wire::integers(out, values, range)),
    }
    Ok(())
}

/// An empty list gets no packed field, as when protobuf writes it.
#[inline]
fn packed<T>(out: &mut Vec<u8>, kind: u8, values: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    nested(out, kind, |out| {
        let start = out.len();
        let result = nested(out, LIST_VALUE, values);
        if out.len() == start + 2 {
            out.truncate(start);
        }
        result
    })
}
