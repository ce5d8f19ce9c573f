//! TensorFlow Serving's `PredictionLog`: each row as a request and its response, in a batch of one.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};

use super::{SinkSpec, cannot_hold};
use crate::base::schema::is_vector;
use crate::base::tensor::DType;
use crate::codec::cells::{Cells, Values};
use crate::codec::wire::{self, Encoder, NULL_IN_ARRAY, Problem, nested};
use crate::{Result, usage};

// The field numbers of Serving's prediction_log.proto, predict.proto and model.proto.
const PREDICT_LOG: u8 = 6;
const REQUEST: Message = Message { number: 1, model_spec: 1, tensors: 2 };
const RESPONSE: Message = Message { number: 2, model_spec: 2, tensors: 1 };
const MODEL_NAME: u8 = 1;
const SIGNATURE_NAME: u8 = 3;
const MAP_KEY: u8 = 1;
const MAP_VALUE: u8 = 2;
// Those of TensorFlow's tensor.proto and tensor_shape.proto.
const DTYPE: u8 = 1;
const SHAPE: u8 = 2;
const DIM: u8 = 2;
const DIM_SIZE: u8 = 1;
const FLOAT_VAL: u8 = 5;
const DOUBLE_VAL: u8 = 6;
const INT_VAL: u8 = 7;
const STRING_VAL: u8 = 8;
const INT64_VAL: u8 = 10;
const BOOL_VAL: u8 = 11;

const RAGGED: Problem = "holds arrays of unequal lengths, which a tensor cannot";

struct Message {
    number: u8,
    model_spec: u8,
    tensors: u8,
}

/// When the user keeps nothing, keeps the columns that are fed, so that the log has a request.
pub fn keep_request(spec: &mut SinkSpec) {
    if spec.keep.is_empty() {
        for (_, column) in &spec.inputs {
            if !spec.keep.contains(column) {
                spec.keep.push(column.clone());
            }
        }
    }
}

/// Which column goes under which key.
pub struct LogLayout {
    request: Vec<Entry>,
    response: Vec<Entry>,
    /// A serialized `ModelSpec`; empty for none.
    model_spec: Vec<u8>,
}

struct Entry {
    key: String,
    column: usize,
    dtype: DType,
}

impl LogLayout {
    pub fn new(spec: &SinkSpec, schema: &Schema) -> Result<Self> {
        let (mut request, mut response) = (Vec::<Entry>::new(), Vec::new());
        for (column, field) in schema.fields().iter().enumerate() {
            let dtype = tensor_type(field, field.data_type())?;
            let entry = |key: &String| Entry { key: key.clone(), column, dtype };
            let mut fed = spec.inputs.iter().filter(|(_, fed)| fed == field.name()).peekable();
            if column >= spec.keep.len() {
                response.push(entry(field.name()));
            } else if fed.peek().is_some() {
                request.extend(fed.map(|(key, _)| entry(key)));
            } else {
                request.push(entry(field.name()));
            }
        }
        request.sort_by(|a, b| a.key.cmp(&b.key));
        if let Some(pair) = request.windows(2).find(|pair| pair[0].key == pair[1].key) {
            let [first, second] = [0, 1].map(|index| schema.field(pair[index].column).name());
            return Err(usage!(
                "Columns '{first}' and '{second}' would both be the request's '{}'; keep only one.",
                pair[0].key
            ));
        }
        let mut model_spec = Vec::new();
        for (number, option) in [(MODEL_NAME, "modelName"), (SIGNATURE_NAME, "signatureName")] {
            if let Some(name) = spec.options.get(option) {
                wire::bytes(&mut model_spec, number, name.as_bytes());
            }
        }
        Ok(Self { request, response, model_spec })
    }

    pub fn encoder<'a>(&'a self, rows: &'a RecordBatch) -> Result<impl Encoder + 'a> {
        Ok(LogEncoder { layout: self, schema: rows.schema_ref(), columns: Cells::of_batch(rows)? })
    }
}

fn tensor_type(column: &Field, data_type: &DataType) -> Result<DType> {
    Ok(match data_type {
        DataType::Boolean => DType::Bool,
        DataType::Int8 => DType::Int8,
        DataType::Int16 => DType::Int16,
        DataType::Int32 => DType::Int32,
        DataType::Int64 => DType::Int64,
        DataType::Float32 => DType::Float32,
        DataType::Float64 => DType::Float64,
        DataType::Utf8 | DataType::Binary => DType::String,
        DataType::List(item) => tensor_type(column, item.data_type())?,
        _ if is_vector(column.data_type()) => DType::Float64,
        _ => {
            let cure = "make it an integer, a float, a string, binary, or arrays of those";
            return Err(cannot_hold("a PredictionLog", column, cure));
        }
    })
}

struct LogEncoder<'a> {
    layout: &'a LogLayout,
    schema: &'a Schema,
    columns: Vec<Cells<'a>>,
}

impl Encoder for LogEncoder<'_> {
    fn write(&self, out: &mut Vec<u8>, row: usize) -> Result<(), String> {
        nested(out, PREDICT_LOG, |out| {
            self.write_message(out, &REQUEST, &self.layout.request, row)?;
            self.write_message(out, &RESPONSE, &self.layout.response, row)
        })
    }

    fn may_fail(&self) -> bool {
        self.columns.iter().any(|cells| match &cells.values {
            Values::List(_, items) => items.has_nulls() || matches!(items.values, Values::List(..)),
            other => matches!(other, Values::Struct(..)),
        })
    }
}

impl LogEncoder<'_> {
    fn write_message(
        &self,
        out: &mut Vec<u8>,
        message: &Message,
        entries: &[Entry],
        row: usize,
    ) -> Result<(), String> {
        nested(out, message.number, |out| {
            if !self.layout.model_spec.is_empty() {
                wire::bytes(out, message.model_spec, &self.layout.model_spec);
            }
            for entry in entries.iter().filter(|entry| !self.columns[entry.column].is_null(row)) {
                let cells = &self.columns[entry.column];
                let written = nested(out, message.tensors, |out| {
                    wire::bytes(out, MAP_KEY, entry.key.as_bytes());
                    nested(out, MAP_VALUE, |out| write_tensor(out, entry.dtype, cells, row))
                });
                let name = self.schema.field(entry.column).name();
                written.map_err(|problem| format!("column '{name}' {problem}"))?;
            }
            Ok(())
        })
    }
}

/// Writes typed lists, as Serving answers.
fn write_tensor(out: &mut Vec<u8>, dtype: DType, cells: &Cells, row: usize) -> Result<(), Problem> {
    wire::integer(out, DTYPE, dtype as u64);
    if let Values::Struct(_, parts) = &cells.values {
        let size = nested(out, DOUBLE_VAL, |out| wire::vector(out, parts, row, f64::to_le_bytes))?;
        nested(out, SHAPE, |out| [1, size].into_iter().for_each(|size| write_dim(out, size)));
        return Ok(());
    }
    let (values, range) = nested(out, SHAPE, |out| write_shape(out, cells, row))?;
    match values {
        Values::Float32(v) => {
            nested(out, FLOAT_VAL, |out| wire::fixed(out, &v[range], f32::to_le_bytes));
        }
        Values::Float64(v) => {
            nested(out, DOUBLE_VAL, |out| wire::fixed(out, &v[range], f64::to_le_bytes));
        }
        Values::String(_) | Values::Binary(_) => wire::strings(out, STRING_VAL, values, range),
        Values::Bool(_) => nested(out, BOOL_VAL, |out| wire::integers(out, values, range)),
        Values::Int64(_) => nested(out, INT64_VAL, |out| wire::integers(out, values, range)),
        _ => nested(out, INT_VAL, |out| wire::integers(out, values, range)),
    }
    Ok(())
}

/// Writes the size of each axis, and gives the elements under them.
fn write_shape<'a>(
    out: &mut Vec<u8>,
    mut cells: &'a Cells<'a>,
    row: usize,
) -> Result<(&'a Values<'a>, Range<usize>), Problem> {
    let mut range = row..row + 1;
    write_dim(out, 1);
    while let Values::List(offsets, items) = &cells.values {
        let first = if range.is_empty() { 0..0 } else { offsets.of(range.start) };
        if range.clone().any(|list| offsets.of(list).len() != first.len()) {
            return Err(RAGGED);
        }
        write_dim(out, first.len());
        (cells, range) = (items, first.start..first.start + first.len() * range.len());
        if cells.has_null_in(range.clone()) {
            return Err(NULL_IN_ARRAY);
        }
    }
    Ok((&cells.values, range))
}

fn write_dim(out: &mut Vec<u8>, size: usize) {
    nested(out, DIM, |out| wire::integer(out, DIM_SIZE, size as u64));
}
