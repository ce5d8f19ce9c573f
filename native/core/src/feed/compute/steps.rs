//! The functions from a row to a row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, PrimitiveArray, new_empty_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int32Type, Int64Type, UInt8Type,
};
use multiversion::multiversion;
use num_traits::AsPrimitive;
use serde_json::Value;

use super::context::Context;
use crate::base::faults::Faults;
use crate::base::shape;
use crate::base::tensor::{DType, show_shape};
use crate::codec::proto;
use crate::feed::image::order;
use crate::feed::rows::dense::{Dense, Filled, Shapes};
use crate::feed::rows::rebuild::Rebuild;
use crate::feed::rows::{literal, numbers};
use crate::feed::term::Step;
use crate::{Error, Result, fetch};

/// Applies `step` to every good row.
pub fn apply(step: &Step, rows: Dense, context: &Context, faults: &mut Faults) -> Result<Dense> {
    match step {
        Step::Reshape(sizes) => Ok(rows.map_shapes(faults, |row| {
            let count = row.iter().product();
            shape::fill(count, sizes).ok_or_else(|| {
                format!("its {count} values do not fill {}", show_shape(&Some(sizes.clone())))
            })
        })),
        Step::Normalize { mean, std } => normalize(rows, mean, std, context, faults),
        Step::Coalesce(default) => coalesce(rows, default, context),
        Step::Pad { value, length } => {
            let filler = literal::row(value, context.is_numeric(&rows))?.values;
            pad(rows, &filler, *length, context, faults)
        }
        Step::Truncate(length) => truncate(rows, *length, context, faults),
        Step::Fill(value) => Ok(fill(rows, *value, faults)),
        Step::Cast => Ok(Dense { values: numbers::round(&rows.values, context.dtype)?, ..rows }),
        Step::TensorProto => decode_protos(rows, context, faults),
        Step::ChannelsFirst => order::channels_first(rows, faults),
    }
}

fn normalize(
    mut rows: Dense,
    mean: &[f64],
    std: &[f64],
    context: &Context,
    faults: &mut Faults,
) -> Result<Dense> {
    if mean.len() > 1 {
        let declared = context.row_shape.as_ref().and_then(|sizes| *sizes.last()?);
        rows = rows.map_shapes(faults, |row| {
            let last = declared.or(row.last().copied()).unwrap_or(1);
            if last == mean.len() && row.iter().product::<usize>().is_multiple_of(last) {
                return Ok(row.to_vec());
            }
            let found = shape::show(row);
            Err(format!("the shape {found} does not end in normalize's {} channels", mean.len()))
        });
    }
    rows.values = match context.dtype {
        DType::Float32 => scale_into::<Float32Type>(&rows, mean, std)?,
        _ => scale_into::<Float64Type>(&rows, mean, std)?,
    };
    Ok(rows)
}

fn scale_into<T: ArrowPrimitiveType>(rows: &Dense, mean: &[f64], std: &[f64]) -> Result<ArrayRef>
where
    f64: AsPrimitive<T::Native>,
{
    let (values, spans) = (&rows.values, &rows.spans);
    let scaled: Vec<T::Native> = match values.data_type() {
        DataType::Int64 => scale(values.as_primitive::<Int64Type>().values(), spans, mean, std),
        DataType::UInt8 => scale(values.as_primitive::<UInt8Type>().values(), spans, mean, std),
        DataType::Int32 => scale(values.as_primitive::<Int32Type>().values(), spans, mean, std),
        DataType::Float32 => scale(values.as_primitive::<Float32Type>().values(), spans, mean, std),
        _ => {
            let doubles = cast(values, &DataType::Float64)?;
            scale(doubles.as_primitive::<Float64Type>().values(), spans, mean, std)
        }
    };
    Ok(Arc::new(PrimitiveArray::<T>::new(scaled.into(), None)))
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn scale<S: AsPrimitive<f64>, D: Copy + Default + 'static>(
    values: &[S],
    spans: &[usize],
    mean: &[f64],
    std: &[f64],
) -> Vec<D>
where
    f64: AsPrimitive<D>,
{
    let mut scaled = vec![D::default(); values.len()];
    if let ([mean], [std]) = (mean, std) {
        for (into, value) in scaled.iter_mut().zip(values) {
            *into = ((value.as_() - mean) / std).as_();
        }
        return scaled;
    }
    // Runs of a few channels are too short for vector instructions.
    let [mean, std] = [mean, std].map(|list| list.repeat(64_usize.div_ceil(list.len())));
    for span in spans.windows(2) {
        let runs = scaled[span[0]..span[1]].chunks_mut(mean.len());
        for (into, values) in runs.zip(values[span[0]..span[1]].chunks(mean.len())) {
            for (((into, value), mean), std) in into.iter_mut().zip(values).zip(&mean).zip(&std) {
                *into = ((value.as_() - mean) / std).as_();
            }
        }
    }
    scaled
}

fn coalesce(rows: Dense, default: &Value, context: &Context) -> Result<Dense> {
    let default = literal::row(default, context.is_numeric(&rows))?;
    let mut rebuild = Rebuild::new(&rows.values, &default.values, &context.tools.limits)?;
    for row in 0..rows.rows() {
        if !rows.null[row] {
            rebuild.copy(rows.span(row));
            rebuild.end_row(rows.shapes.of(row));
        } else {
            rebuild.repeat_extra(1)?;
            rebuild.end_row(default.shapes.of(0));
        }
    }
    Ok(Dense { pads_start: rows.pads_start, ..rebuild.finish(vec![false; rows.rows()])? })
}

/// A row's length and the shape of each of its items; a scalar is a list of one.
fn split_length(shape: &[usize]) -> (usize, &[usize]) {
    shape.split_first().map_or((1, &[]), |(length, item)| (*length, item))
}

pub fn pad(
    rows: Dense,
    filler: &ArrayRef,
    length: usize,
    context: &Context,
    faults: &mut Faults,
) -> Result<Dense> {
    let mut rebuild = Rebuild::new(&rows.values, filler, &context.tools.limits)?;
    let declared_item = context.row_shape.as_deref().and_then(|sizes| sizes.get(1..));
    let (mut shape, mut content) = (Vec::new(), Vec::with_capacity(rows.rows()));
    for row in 0..rows.rows() {
        let (found, item) = split_length(rows.shapes.of(row));
        shape.clear();
        shape.push(length);
        match declared_item {
            // An empty list of lists does not say how long its items would be.
            Some(sizes) if found == 0 && sizes.len() == item.len() => {
                shape.extend(sizes.iter().map(|size| size.unwrap_or(0)));
            }
            _ => shape.extend(item),
        }
        if found > length && !rows.null[row] {
            faults.add(row, || {
                format!("its length {found} is more than {length}; use truncate to cut it short")
            });
        } else if rows.is_good(row, faults) {
            let missing = (length - found).saturating_mul(shape[1..].iter().product());
            rebuild.repeat_extra(if rows.pads_start { missing } else { 0 })?;
            rebuild.copy(rows.span(row));
            rebuild.repeat_extra(if rows.pads_start { 0 } else { missing })?;
        }
        rebuild.end_row(&shape);
        let own = rows.filled.as_ref().map_or(0..found, |earlier| earlier.content[row].clone());
        let before = if rows.pads_start { length.saturating_sub(found) } else { 0 };
        content.push(before + own.start..before + own.end);
    }
    let filled = Some(Filled { width: length, content });
    Ok(Dense { filled, pads_start: rows.pads_start, ..rebuild.finish(rows.null)? })
}

fn truncate(rows: Dense, length: usize, context: &Context, faults: &Faults) -> Result<Dense> {
    let mut rebuild = Rebuild::new(&rows.values, &rows.values.slice(0, 0), &context.tools.limits)?;
    let mut shape = Vec::new();
    for row in 0..rows.rows() {
        let (found, item) = split_length(rows.shapes.of(row));
        shape.clear();
        shape.push(found.min(length));
        shape.extend(item);
        if rows.is_good(row, faults) {
            rebuild.copy(rows.spans[row]..rows.spans[row] + shape.iter().product::<usize>());
        }
        rebuild.end_row(&shape);
    }
    let filled = rows.filled.map(|Filled { width, content }| Filled {
        width: width.min(length),
        content: content
            .into_iter()
            .map(|own| own.start.min(length)..own.end.min(length))
            .collect(),
    });
    Ok(Dense { filled, pads_start: rows.pads_start, ..rebuild.finish(rows.null)? })
}

/// A `value` for each item of each row.
fn fill(rows: Dense, value: i32, faults: &Faults) -> Dense {
    let mut spans = vec![0];
    let mut shapes = Shapes::with_capacity(rows.rows());
    for row in 0..rows.rows() {
        let length =
            if rows.is_good(row, faults) { split_length(rows.shapes.of(row)).0 } else { 0 };
        spans.push(spans[row] + length);
        shapes.push(&[length]);
    }
    let values = Arc::new(Int32Array::from(vec![value; spans[rows.rows()]]));
    Dense { values, spans, shapes, ..rows }
}

fn decode_protos(rows: Dense, context: &Context, faults: &mut Faults) -> Result<Dense> {
    let protos = cast(&rows.values, &DataType::Binary)?;
    let protos = protos.as_binary::<i32>();
    let mut parts: Vec<ArrayRef> = Vec::new();
    let mut spans = vec![0];
    let mut shapes = Shapes::with_capacity(rows.rows());
    let mut bytes = 0;
    for row in 0..rows.rows() {
        let decoded = match rows.span(row).len() {
            _ if !rows.is_good(row, faults) => Ok(None),
            1 => proto::tensor::decode_bytes(protos.value(rows.spans[row]), &context.tools.limits)
                .map(Some),
            count => Err(Error::Usage(format!("it holds {count} values, not one TensorProto"))),
        };
        let mut shape = vec![0];
        match decoded {
            Ok(Some(tensor)) if tensor.dtype == context.dtype || context.normalized => {
                bytes += tensor.bytes() as u64;
                let what = || "The size in bytes of a batch of TensorProtos".to_owned();
                context.tools.limits.tensor_bytes.check(bytes, what)?;
                let values = fetch::values_of(&tensor)?;
                match context.normalized {
                    true if tensor.dtype == DType::String => {
                        faults.add(row, || "its TensorProto holds strings".to_owned());
                    }
                    true => parts.push(cast(&values, &DataType::Float64)?),
                    false => parts.push(values),
                }
                shape = if faults.has(row) { shape } else { fetch::plain_shape(&tensor) };
            }
            Ok(Some(tensor)) => faults.add(row, || {
                format!("its TensorProto is {}, but the input is {}", tensor.dtype, context.dtype)
            }),
            Ok(None) => {}
            Err(error) => faults.add(row, || error.to_string()),
        }
        spans.push(spans[row] + shape.iter().product::<usize>());
        shapes.push(&shape);
    }
    let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
    let values = if parts.is_empty() { new_empty_array(&DataType::Null) } else { concat(&parts)? };
    Ok(Dense::new(values, spans, shapes, rows.null))
}
