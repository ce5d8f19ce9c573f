//! What the tests of the sinks share.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use arrow::array::{
    Array, ArrayRef, Float64Array, Int8Array, Int32Array, ListArray, RecordBatch, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{Fields, Schema};

use crate::Result;
use crate::base::schema::{element, vector_fields};
use crate::sink::{self, Columns, Sink, SinkOptions, SinkSpec};

pub fn array(values: impl Array + 'static) -> ArrayRef {
    Arc::new(values)
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

/// Cuts `items` into lists of the given lengths; `None` is a null list.
pub fn lists(items: impl Array + 'static, lengths: &[Option<usize>]) -> ListArray {
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = NullBuffer::from_iter(lengths.iter().map(Option::is_some));
    ListArray::new(element(items.data_type().clone()), offsets, array(items), Some(nulls))
}

/// The dense vector [1, 2], and a sparse one of size 3 with a 5 at `index`.
pub fn vectors(index: i32) -> ArrayRef {
    let parts = vec![
        array(Int8Array::from(vec![1, 0])),
        array(Int32Array::from(vec![None, Some(3)])),
        array(lists(Int32Array::from(vec![index]), &[None, Some(1)])),
        array(lists(Float64Array::from(vec![1.0, 2.0, 5.0]), &[Some(2), Some(1)])),
    ];
    array(StructArray::new(vector_fields(), parts, None))
}

pub fn pairs(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn format(name: &str, options: &[(&str, &str)]) -> SinkOptions {
    let (output_format, output_options) = (Some(name.to_owned()), pairs(options));
    SinkOptions { output_format, output_options, ..SinkOptions::default() }
}

/// Plans a job that fetches every column of `rows`.
pub fn plan(options: &SinkOptions, rows: &RecordBatch) -> Result<SinkSpec> {
    let fetched: &Fields = rows.schema_ref().fields();
    sink::plan(
        options,
        &Columns { source: &Schema::empty(), keep: &[], fetched, has_reasons: false, inputs: &[] },
    )
}

pub fn refusal(options: &SinkOptions, rows: &RecordBatch) -> String {
    plan(options, rows).unwrap_err().to_string()
}

/// Opens a sink as a task does: from a spec that has been through JSON.
pub fn open(
    spec: &SinkSpec,
    rows: &RecordBatch,
    out: impl Write + Send + 'static,
) -> Box<dyn Sink> {
    let spec = serde_json::from_str(&serde_json::to_string(spec).unwrap()).unwrap();
    sink::open(&spec, rows.schema(), Box::new(out)).unwrap()
}

/// The file of `rows`, written in two slices.
pub fn file_of(spec: &SinkSpec, rows: &RecordBatch) -> Vec<u8> {
    let memory = Memory::default();
    let mut sink = open(spec, rows, memory.clone());
    let half = rows.num_rows() / 2;
    for slice in [rows.slice(0, half), rows.slice(half, rows.num_rows() - half)] {
        assert_eq!(sink.check(&slice), []);
        sink.write(&slice).unwrap();
    }
    sink.finish().unwrap();
    memory.0.lock().unwrap().clone()
}

pub fn written(options: &SinkOptions, rows: &RecordBatch) -> Vec<u8> {
    file_of(&plan(options, rows).unwrap(), rows)
}

pub fn written_text(options: &SinkOptions, rows: &RecordBatch) -> String {
    String::from_utf8(written(options, rows)).unwrap()
}

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
