//! TensorFlow Serving's requests as rows: a column for each input, and a row for each instance.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BinaryArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, DataType, Fields};
use half::{bf16, f16};
use prost::Message;

use super::column::{Column, Columns, Misfit, Values};
use super::rows::{Decoder, Yield};
use super::spec::{RecordType, SourceSpec};
use super::tfrecord::{Observation, first_missing};
use crate::Result;
use crate::base::schema::column_type;
use crate::base::settings::Limits;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::prediction_log::LogType;
use crate::codec::proto::{self, PredictRequest, PredictionLog};

/// The key under which classify and regress signatures take their Examples.
const EXAMPLES_INPUT: &str = "inputs";

/// One record's inputs. Tensors of rank 0 belong to every row.
struct Request {
    inputs: Vec<(String, Tensor)>,
    rows: usize,
    batched: bool,
}

impl Request {
    fn decode(record: &[u8], spec: &SourceSpec, limits: &Limits) -> Result<Self, String> {
        let inputs = match spec.record_type {
            Some(RecordType::PredictionLog) => logged_inputs(record, limits),
            _ => match PredictRequest::decode(record) {
                Ok(request) => inputs_of(&request, limits),
                Err(_) => Err("The record is not a PredictRequest; check recordType".to_owned()),
            },
        }?;
        let mut sizes = inputs.iter().filter_map(|(key, t)| Some((key, *t.shape.first()?)));
        let first = sizes.next().filter(|_| spec.batched);
        if let Some((key, rows)) = first
            && let Some((other, size)) = sizes.find(|(_, size)| *size != rows)
        {
            return Err(format!(
                "The request's inputs '{key}' and '{other}' have {rows} and {size} rows; set the \
                 option batched=false to read each request as one row"
            ));
        }
        Ok(Self { rows: first.map_or(1, |(_, rows)| rows), batched: spec.batched, inputs })
    }

    /// The shape that `row` has in `tensor`, and the index of its first element.
    fn row_of<'a>(&self, tensor: &'a Tensor, row: usize) -> (&'a [usize], usize) {
        match &tensor.shape[..] {
            [_, shape @ ..] if self.batched => (shape, row * shape.iter().product::<usize>()),
            whole => (whole, 0),
        }
    }
}

fn logged_inputs(record: &[u8], limits: &Limits) -> Result<Vec<(String, Tensor)>, String> {
    let log = PredictionLog::decode(record).ok().and_then(|log| log.log_type);
    let examples = match log.ok_or("The record is not a PredictionLog; check recordType")? {
        LogType::PredictLog(log) => return inputs_of(&log.request.unwrap_or_default(), limits),
        LogType::ClassifyLog(log) | LogType::RegressLog(log) => {
            log.request.and_then(|request| request.input?.example_list)
        }
        _ => None,
    };
    let examples = examples.ok_or(
        "The log holds neither a predict request nor a plain list of Examples to classify or \
         regress",
    )?;
    let strings = BinaryArray::from_iter_values(&examples.examples);
    let shape = vec![strings.len()];
    let tensor = Tensor { dtype: DType::String, shape, elements: Elements::Strings(strings) };
    Ok(vec![(EXAMPLES_INPUT.to_owned(), tensor)])
}

fn inputs_of(request: &PredictRequest, limits: &Limits) -> Result<Vec<(String, Tensor)>, String> {
    if request.inputs.is_empty() {
        return Err("The request has no inputs; check recordType".to_owned());
    }
    let mut bytes = 0;
    let decode = |(key, proto): (&String, _)| {
        let decoded = proto::tensor::decode(proto, limits).and_then(|tensor| {
            bytes += tensor.bytes() as u64;
            limits.tensor_bytes.check(bytes, || "The size of the request's inputs".to_owned())?;
            Ok((key.clone(), tensor))
        });
        decoded.map_err(|cause| format!("Input '{key}' cannot be read: {cause}"))
    };
    request.inputs.iter().map(decode).collect()
}

/// The inputs of a record, or `None` if it is no request.
pub fn observe(
    record: &[u8],
    spec: &SourceSpec,
    limits: &Limits,
) -> Option<Vec<(String, Observation)>> {
    // Read whole, a request with unequal first axes still tells its columns.
    let whole = SourceSpec { batched: false, ..spec.clone() };
    let request =
        Request { batched: spec.batched, ..Request::decode(record, &whole, limits).ok()? };
    let observe = |(key, tensor): &(String, Tensor)| {
        let is_binary = |bytes: &[u8]| str::from_utf8(bytes).is_err();
        let value_type = match &tensor.elements {
            Elements::Strings(strings) if strings.iter().flatten().any(is_binary) => {
                DataType::Binary
            }
            _ => column_type(tensor.dtype),
        };
        let (shape, _) = request.row_of(tensor, 0);
        (key.clone(), Observation::new(value_type, shape.len(), shape.iter().product()))
    };
    Some(request.inputs.iter().map(observe).collect())
}

pub struct RequestDecoder {
    names: Vec<String>,
    columns: Columns,
    spec: SourceSpec,
    limits: Limits,
    /// A request that has rows left, and the next of them.
    unfinished: Option<(Request, usize)>,
}

impl RequestDecoder {
    pub fn new(fields: &Fields, spec: &SourceSpec, limits: &Limits) -> Result<Self> {
        let names = fields.iter().map(|field| field.name().clone()).collect();
        let columns = Columns::new(fields)?;
        Ok(Self { names, columns, spec: spec.clone(), limits: *limits, unfinished: None })
    }

    /// An input of the request in `record` that the job wants, and that has no column.
    fn missing_input(&self, request: &Request, record: &[u8]) -> Option<String> {
        let has_column = |key: &str| self.names.iter().any(|name| name == key);
        if !self.spec.needs_all || request.inputs.iter().all(|(key, _)| has_column(key)) {
            return None;
        }
        first_missing("input", observe(record, &self.spec, &self.limits)?, has_column)
    }
}

impl Decoder for RequestDecoder {
    fn append(&mut self, record: &[u8]) -> (Yield, Result<(), String>) {
        let fresh =
            || Request::decode(record, &self.spec, &self.limits).map(|request| (request, 0));
        let (request, row) = match self.unfinished.take().map_or_else(fresh, Ok) {
            Ok((request, _)) if request.rows == 0 => return (Yield::NoRow, Ok(())),
            Ok(next) => next,
            Err(reason) => {
                self.columns.append_nulls();
                return (Yield::LastRow, Err(reason));
            }
        };
        if row == 0
            && let Some(input) = self.missing_input(&request, record)
        {
            return (Yield::MissingColumn, Err(input));
        }
        let added = self.columns.append("Input", |index, column| {
            let Some((_, tensor)) =
                request.inputs.iter().find(|(key, _)| *key == self.names[index])
            else {
                column.push_null();
                return Ok(());
            };
            let (shape, first) = request.row_of(tensor, row);
            append_row(column, tensor, shape, first)
        });
        if row + 1 == request.rows {
            return (Yield::LastRow, added);
        }
        self.unfinished = Some((request, row + 1));
        (Yield::RowAndMore, added)
    }

    fn append_nulls(&mut self) {
        self.columns.append_nulls();
    }

    fn bytes(&self) -> usize {
        self.columns.bytes()
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.columns.finish()
    }
}

/// A flat array takes a row of any shape, and a scalar any row of one element.
fn append_row(
    column: &mut Column,
    tensor: &Tensor,
    shape: &[usize],
    first: usize,
) -> Result<(), Misfit> {
    match (column.depth(), shape.iter().product()) {
        (0, 1) => append_nested(column, tensor, &[], first),
        (1, count) => append_nested(column, tensor, &[count], first),
        (depth, _) if depth == shape.len() => append_nested(column, tensor, shape, first),
        _ => Err(Misfit::Depth { found: format!("a row of shape {shape:?}"), depth: shape.len() }),
    }
}

fn append_nested(
    column: &mut Column,
    tensor: &Tensor,
    shape: &[usize],
    first: usize,
) -> Result<(), Misfit> {
    match shape {
        [] => return append_elements(&mut column.values, tensor, first..first + 1),
        [count] => append_elements(&mut column.values, tensor, first..first + count)?,
        [count, inner @ ..] => {
            let stride: usize = inner.iter().product();
            (0..*count)
                .try_for_each(|at| append_nested(column, tensor, inner, first + at * stride))?;
        }
    }
    column.close(column.depth() - shape.len());
    Ok(())
}

fn append_elements(into: &mut Values, tensor: &Tensor, range: Range<usize>) -> Result<(), Misfit> {
    let buffer = match &tensor.elements {
        Elements::Plain(buffer) => buffer,
        Elements::Strings(strings) => {
            return range.into_iter().try_for_each(|index| into.push_bytes(strings.value(index)));
        }
    };
    match (tensor.dtype.plain(), into) {
        _ if tensor.dtype.is_complex() => {
            Err(Misfit::Unreadable("holds complex numbers, which no column can"))
        }
        (DType::Float32, Values::Floats(floats)) => {
            floats.extend_from_slice(&buffer.typed_data()[range]);
            Ok(())
        }
        (DType::Float32, into) => each(buffer, range, |v: f32| into.push_float(v.into())),
        (DType::Float64, into) => each(buffer, range, |v: f64| into.push_float(v)),
        (DType::Float16, into) => each(buffer, range, |v: f16| into.push_float(v.into())),
        (DType::BFloat16, into) => {
            each(buffer, range, |v| into.push_float(bf16::from_bits(v).into()))
        }
        (DType::Int8, into) => each(buffer, range, |v: i8| into.push_integer(v.into())),
        (DType::Int16, into) => each(buffer, range, |v: i16| into.push_integer(v.into())),
        (DType::Int32, into) => each(buffer, range, |v: i32| into.push_integer(v.into())),
        (DType::Int64, into) => each(buffer, range, |v: i64| into.push_integer(v.into())),
        (DType::UInt16, into) => each(buffer, range, |v: u16| into.push_integer(v.into())),
        (DType::UInt32, into) => each(buffer, range, |v: u32| into.push_integer(v.into())),
        (DType::UInt64, into) => each(buffer, range, |v: u64| into.push_integer(v.into())),
        (_, into) => each(buffer, range, |v: u8| into.push_integer(v.into())),
    }
}

fn each<T: ArrowNativeType>(
    buffer: &Buffer,
    range: Range<usize>,
    push: impl FnMut(T) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    buffer.typed_data::<T>()[range].iter().copied().try_for_each(push)
}

#[cfg(test)]
mod tests;
