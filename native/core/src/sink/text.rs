//! Text: one line a row, with a space between values.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::codec::Codec;
use super::stream::Stream;
use super::{Format, Output, Sink, SinkSpec, json, needs_nothing, scalars};
use crate::Result;
use crate::codec::cells::{Cells, Values};

pub(super) const FORMAT: Format = Format {
    name: "text",
    options: &[],
    codecs: Codec::STREAMS,
    extension: |codec| Codec::suffix(codec).to_owned(),
    prepare: needs_nothing,
    open,
};

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    json::check(&schema)?;
    Ok(Box::new(TextSink(Stream::new(out, spec.codec)?)))
}

struct TextSink(Stream);

impl Sink for TextSink {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let columns = Cells::of_batch(rows)?;
        for row in 0..rows.num_rows() {
            let out = self.0.next_row()?;
            for (index, column) in columns.iter().enumerate() {
                if index > 0 {
                    out.push(b' ');
                }
                if needs_json(column, row) {
                    json::write_value(out, column, row);
                } else {
                    scalars::write(out, &column.values, row);
                }
            }
            out.push(b'\n');
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.0.finish()
    }
}

/// Whether a bare value could be taken for another value, or for more or fewer than one.
fn needs_json(column: &Cells, row: usize) -> bool {
    let is_special = |c: char| c.is_whitespace() || c.is_control() || "\"'\u{feff}".contains(c);
    column.is_null(row)
        || match &column.values {
            Values::String(strings) => {
                let text = strings.value(row);
                text.is_empty() || text == "null" || text.contains(is_special)
            }
            Values::Binary(_) | Values::List(..) | Values::Struct(..) | Values::Map(..) => true,
            _ => false,
        }
}
