//! JSON Lines: one object a row.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::codec::Codec;
use super::stream::Stream;
use super::{Format, Output, Sink, SinkSpec, cannot_hold, contains_type, needs_nothing, scalars};
use crate::Result;
use crate::codec::cells::{Cells, Values};

pub(super) const FORMAT: Format = Format {
    name: "json",
    options: &[],
    codecs: Codec::STREAMS,
    extension: |codec| format!(".json{}", Codec::suffix(codec)),
    prepare: needs_nothing,
    open,
};

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    Ok(Box::new(JsonSink { keys: Keys::new(&schema)?, stream: Stream::new(out, spec.codec)? }))
}

struct JsonSink {
    keys: Keys,
    stream: Stream,
}

impl Sink for JsonSink {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let columns = Cells::of_batch(rows)?;
        for row in 0..rows.num_rows() {
            self.keys.write_line(self.stream.next_row()?, &columns, row);
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.stream.finish()
    }
}

/// The JSON Lines of a batch, as the JSON sink writes them.
pub fn json_rows(rows: &RecordBatch) -> Result<Vec<u8>> {
    let (keys, columns) = (Keys::new(rows.schema_ref())?, Cells::of_batch(rows)?);
    let mut out = Vec::new();
    (0..rows.num_rows()).for_each(|row| keys.write_line(&mut out, &columns, row));
    Ok(out)
}

/// What comes before each column's value, escaped once.
struct Keys(Vec<Vec<u8>>);

impl Keys {
    fn new(schema: &Schema) -> Result<Self> {
        check(schema)?;
        let keys = schema.fields().iter().enumerate().map(|(index, field)| {
            let mut key = if index == 0 { Vec::new() } else { vec![b','] };
            write_string(&mut key, field.name());
            key.push(b':');
            key
        });
        Ok(Self(keys.collect()))
    }

    fn write_line(&self, out: &mut Vec<u8>, columns: &[Cells], row: usize) {
        out.push(b'{');
        for (key, column) in self.0.iter().zip(columns) {
            out.extend_from_slice(key);
            write_value(out, column, row);
        }
        out.extend_from_slice(b"}\n");
    }
}

/// Refuses maps whose keys have no form as a JSON string.
pub(super) fn check(schema: &Schema) -> Result<()> {
    let has_nested_keys = |data_type: &DataType| {
        let DataType::Map(entries, _) = data_type else { return false };
        matches!(entries.data_type(), DataType::Struct(pair) if pair[0].data_type().is_nested())
    };
    match schema.fields().iter().find(|field| contains_type(field.data_type(), has_nested_keys)) {
        Some(field) => Err(cannot_hold("JSON", field, "apply map_entries, or write Parquet")),
        None => Ok(()),
    }
}

pub(super) fn write_value(out: &mut Vec<u8>, cells: &Cells, index: usize) {
    if cells.is_null(index) {
        return out.extend_from_slice(b"null");
    }
    match &cells.values {
        Values::Float32(v) if !v[index].is_finite() => write_quoted(out, &cells.values, index),
        Values::Float64(v) if !v[index].is_finite() => write_quoted(out, &cells.values, index),
        Values::String(_) | Values::Date(_) | Values::Timestamp { .. } => {
            write_quoted(out, &cells.values, index);
        }
        Values::Binary(_) => {
            out.extend_from_slice(b"{\"b64\":");
            write_quoted(out, &cells.values, index);
            out.push(b'}');
        }
        Values::List(offsets, items) => {
            write_each(out, *b"[]", offsets.of(index), |out, item| write_value(out, items, item));
        }
        Values::Struct(fields, columns) => {
            write_each(out, *b"{}", 0..fields.len(), |out, field| {
                write_string(out, fields[field].name());
                out.push(b':');
                write_value(out, &columns[field], index);
            })
        }
        Values::Map(offsets, entries) => {
            write_each(out, *b"{}", offsets.of(index), |out, entry| {
                write_quoted(out, &entries[0].values, entry);
                out.push(b':');
                write_value(out, &entries[1], entry);
            })
        }
        values => scalars::write(out, values, index),
    }
}

fn write_each(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    range: Range<usize>,
    write: impl Fn(&mut Vec<u8>, usize),
) {
    out.push(open);
    for index in range.clone() {
        if index > range.start {
            out.push(b',');
        }
        write(out, index);
    }
    out.push(close);
}

fn write_quoted(out: &mut Vec<u8>, values: &Values, index: usize) {
    if let Values::String(strings) = values {
        return write_string(out, strings.value(index));
    }
    out.push(b'"');
    scalars::write(out, values, index);
    out.push(b'"');
}

/// Escapes Unicode's line ends too, because some readers split lines at them.
pub(super) fn write_string(out: &mut Vec<u8>, text: &str) {
    let may_need_escape = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'\\' | 0xC2 | 0xE2);
    let mut rest = text.as_bytes();
    out.push(b'"');
    while let Some(plain) = rest.iter().position(may_need_escape) {
        out.extend_from_slice(&rest[..plain]);
        rest = &rest[plain..];
        let (written, length): (&[u8], usize) = match *rest {
            [b'"', ..] => (b"\\\"", 1),
            [b'\\', ..] => (b"\\\\", 1),
            [b'\n', ..] => (b"\\n", 1),
            [b'\r', ..] => (b"\\r", 1),
            [b'\t', ..] => (b"\\t", 1),
            [control @ ..0x20, ..] => {
                let low = b"0123456789abcdef"[usize::from(control & 15)];
                (&[b'\\', b'u', b'0', b'0', b'0' + (control >> 4), low], 1)
            }
            [0xC2, 0x85, ..] => (b"\\u0085", 2),
            [0xE2, 0x80, 0xA8, ..] => (b"\\u2028", 3),
            [0xE2, 0x80, 0xA9, ..] => (b"\\u2029", 3),
            _ => (&rest[..1], 1),
        };
        out.extend_from_slice(written);
        rest = &rest[length..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}
