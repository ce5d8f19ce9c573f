//! TFRecord files: one record a row, framed by its length and two checksums.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::codec::Codec;
use super::prediction_log::{self, LogLayout};
use super::stream::Stream;
use super::{Columns, Format, Output, Sink, SinkSpec, unchecked};
use crate::base::batch::RowError;
use crate::base::names::unknown;
use crate::base::schema::describe;
use crate::codec::cells::{Cells, Values};
use crate::codec::example::{self, ExampleEncoder, Numbers};
use crate::codec::tfrecord;
use crate::codec::wire::Encoder;
use crate::{Result, usage};

pub(super) const FORMAT: Format = Format {
    name: "tfrecord",
    options: &["recordType", "modelName", "signatureName"],
    codecs: &[Codec::Gzip, Codec::Deflate],
    extension: |codec| format!(".tfrecord{}", Codec::suffix(codec)),
    prepare,
    open,
};

const RECORD_TYPES: [&str; 4] = ["Example", "SequenceExample", "ByteArray", "PredictionLog"];

fn record_type(spec: &SinkSpec) -> Result<&'static str> {
    let name = spec.options.get("recordType").unwrap_or("Example");
    let found = RECORD_TYPES.into_iter().find(|known| known.eq_ignore_ascii_case(name));
    found.ok_or_else(|| unknown("recordType", name, RECORD_TYPES))
}

fn prepare(spec: &mut SinkSpec, _: &Columns) -> Result<()> {
    let is_given = |key: &&str| spec.options.get(key).is_some();
    match (record_type(spec)?, ["modelName", "signatureName"].into_iter().find(is_given)) {
        ("PredictionLog", _) => prediction_log::keep_request(spec),
        (_, Some(key)) => {
            return Err(usage!("The output option {key} needs recordType=PredictionLog."));
        }
        _ => {}
    }
    Ok(())
}

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    let mut fields = schema.fields().iter().map(AsRef::as_ref);
    let kept = spec.keep.len();
    let payload = match record_type(spec)? {
        "Example" => fields.try_for_each(example::check).map(|()| Payload::Example { kept }),
        "SequenceExample" => {
            fields.try_for_each(example::check_sequence).map(|()| Payload::Example { kept })
        }
        "ByteArray" => check_lone_bytes(&schema).map(|()| Payload::Bytes),
        _ => LogLayout::new(spec, &schema).map(Payload::Log),
    }?;
    Ok(Box::new(TfRecordSink { payload, stream: Stream::new(out, spec.codec)? }))
}

fn check_lone_bytes(schema: &Schema) -> Result<()> {
    match &schema.fields()[..] {
        [lone] if matches!(lone.data_type(), DataType::Binary | DataType::Utf8) => Ok(()),
        _ => Err(usage!(
            "recordType=ByteArray writes exactly one binary or string column, but the rows are {}.",
            describe(&DataType::Struct(schema.fields().clone()))
        )),
    }
}

enum Payload {
    /// Its first `kept` columns come from the input.
    Example {
        kept: usize,
    },
    Bytes,
    Log(LogLayout),
}

impl Payload {
    fn encoder<'a>(&'a self, rows: &'a RecordBatch) -> Result<Box<dyn Encoder + 'a>> {
        Ok(match self {
            Self::Example { kept } => {
                let numbers = |column| if column < *kept { Numbers::Ids } else { Numbers::Scores };
                Box::new(ExampleEncoder::new(rows, numbers)?)
            }
            Self::Bytes => {
                let name = rows.schema_ref().field(0).name();
                Box::new(BytesEncoder { name, cells: Cells::new(rows.column(0))? })
            }
            Self::Log(layout) => Box::new(layout.encoder(rows)?),
        })
    }
}

struct BytesEncoder<'a> {
    name: &'a str,
    cells: Cells<'a>,
}

impl Encoder for BytesEncoder<'_> {
    fn write(&self, out: &mut Vec<u8>, row: usize) -> Result<(), String> {
        out.extend_from_slice(match &self.cells.values {
            Values::Binary(v) if !self.cells.is_null(row) => v.value(row),
            Values::String(v) if !self.cells.is_null(row) => v.value(row).as_bytes(),
            _ => return Err(format!("column '{}' is null, and a raw record cannot be", self.name)),
        });
        Ok(())
    }

    fn may_fail(&self) -> bool {
        self.cells.has_nulls()
    }
}

struct TfRecordSink {
    payload: Payload,
    stream: Stream,
}

impl Sink for TfRecordSink {
    fn check(&self, rows: &RecordBatch) -> Vec<RowError> {
        // A fault of the whole batch is left for `write` to report.
        let encoder = self.payload.encoder(rows);
        encoder.map(|encoder| encoder.problems(rows.num_rows())).unwrap_or_default()
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let encoder = self.payload.encoder(rows)?;
        for row in 0..rows.num_rows() {
            let out = self.stream.next_row()?;
            tfrecord::append(out, |out| encoder.write(out, row)).map_err(unchecked)?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.stream.finish()
    }
}
