//! The functions of a fetch, over tensors whose first axis is the rows.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, Int8Array, StructArray, UInt64Array, new_null_array,
};
use arrow::buffer::Buffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, Fields, Float32Type, Float64Type,
    Int64Type,
};
use num_traits::Float;
use prost::Message;

use super::labels::Labels;
use super::values::{as_text, nest, values_of};
use crate::base::schema::vector_fields;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto;
use crate::{Error, Result};

fn last_size(tensor: &Tensor) -> usize {
    tensor.shape[tensor.shape.len() - 1]
}

/// The positions of the `k` highest values along the last axis, highest first.
fn highest(tensor: &Tensor, k: usize) -> Result<Vec<i64>> {
    fn of<T: ArrowPrimitiveType>(values: &ArrayRef, size: usize, k: usize) -> Vec<i64> {
        let rows = values.as_primitive::<T>().values().chunks_exact(size);
        if k == 1 {
            let best = |row: &[T::Native]| {
                (1..size)
                    .fold(0, |best, at| if rank(row[at], row[best]).is_gt() { at } else { best })
            };
            return rows.map(|row| best(row) as i64).collect();
        }
        let mut all = Vec::with_capacity(rows.len() * k);
        let mut order = Vec::with_capacity(size);
        for row in rows {
            let first = |a: &usize, b: &usize| rank(row[*b], row[*a]).then(a.cmp(b));
            order.clear();
            order.extend(0..size);
            order.select_nth_unstable_by(k - 1, first);
            order[..k].sort_unstable_by(first);
            all.extend(order[..k].iter().map(|at| *at as i64));
        }
        all
    }
    fn holds_nan<T: ArrowPrimitiveType<Native: Float>>(values: &ArrayRef) -> bool {
        // Not `any`: a loop that cannot stop early is vectorized.
        let all = values.as_primitive_opt::<T>().map_or(&[][..], |all| all.values());
        all.iter().fold(false, |found, value| found | value.is_nan())
    }
    let (values, size) = (values_of(tensor)?, last_size(tensor));
    if holds_nan::<Float32Type>(&values) || holds_nan::<Float64Type>(&values) {
        let reason = "its scores hold a NaN, so no class is the highest; look for a NaN or an \
                      infinity among the row's values";
        return Err(Error::Rejected(reason.to_owned()));
    }
    Ok(match values.data_type() {
        DataType::Float32 => of::<Float32Type>(&values, size, k),
        DataType::Float64 => of::<Float64Type>(&values, size, k),
        DataType::Decimal128(..) => of::<Decimal128Type>(&values, size, k),
        _ => of::<Int64Type>(&cast(&values, &DataType::Int64)?, size, k),
    })
}

fn rank<T: PartialOrd>(a: T, b: T) -> Ordering {
    a.partial_cmp(&b).unwrap_or(Ordering::Equal)
}

pub fn argmax(tensor: &Tensor) -> Result<Tensor> {
    let elements = Elements::Plain(Buffer::from_vec(highest(tensor, 1)?));
    let shape = tensor.shape[..tensor.shape.len() - 1].to_vec();
    Ok(Tensor { dtype: DType::Int64, shape, elements })
}

pub fn top_k(tensor: &Tensor, k: usize, labels: Option<&Labels>) -> Result<ArrayRef> {
    let indices = highest(tensor, k)?;
    let size = last_size(tensor);
    let places =
        indices.iter().enumerate().map(|(at, index)| (at / k * size) as u64 + *index as u64);
    let values = take(&values_of(tensor)?, &UInt64Array::from_iter_values(places), None)?;
    let shape = [&tensor.shape[..tensor.shape.len() - 1], &[k]].concat();
    let elements = Elements::Plain(Buffer::from_vec(indices));
    let indices = Tensor { dtype: DType::Int64, shape: shape.clone(), elements };
    let mut parts = vec![values_of(&indices)?, values];
    if let Some(labels) = labels {
        parts.push(as_text(values_of(&labels.of(&indices)?)?));
    }
    let parts = parts.into_iter().map(|part| nest(part, &shape)).collect::<Result<Vec<_>>>()?;
    let fields = top_k_fields(parts.iter().map(|part| part.data_type().clone()));
    Ok(Arc::new(StructArray::try_new(fields, parts, None)?))
}

/// The fields of `top_k` that have these types; the third is there only under `label`.
pub fn top_k_fields(types: impl Iterator<Item = DataType>) -> Fields {
    let named = ["indices", "values", "labels"].into_iter().zip(types);
    named.map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

pub fn pair_fields(indices: DataType, values: DataType) -> Fields {
    vec![Field::new("indices", indices, true), Field::new("values", values, true)].into()
}

pub fn pair(indices: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    let fields = pair_fields(indices.data_type().clone(), values.data_type().clone());
    Ok(Arc::new(StructArray::try_new(fields, vec![indices, values], None)?))
}

/// The type that `softmax` and `sigmoid` give.
pub fn float_type(dtype: DType) -> DType {
    if dtype == DType::Float64 { dtype } else { DType::Float32 }
}

pub fn softmax(tensor: &Tensor) -> Result<Tensor> {
    fn apply<T: Float>(values: &mut [T], size: usize) {
        for row in values.chunks_exact_mut(size) {
            let max = row.iter().copied().fold(T::neg_infinity(), T::max);
            row.iter_mut().for_each(|value| *value = (*value - max).exp());
            let sum = row.iter().fold(T::zero(), |sum, value| sum + *value);
            row.iter_mut().for_each(|value| *value = *value / sum);
        }
    }
    map_floats(tensor, apply, apply)
}

pub fn sigmoid(tensor: &Tensor) -> Result<Tensor> {
    fn apply<T: Float>(values: &mut [T], _size: usize) {
        values.iter_mut().for_each(|value| *value = (T::one() + (-*value).exp()).recip());
    }
    map_floats(tensor, apply, apply)
}

pub fn map_floats(
    tensor: &Tensor,
    singles: fn(&mut [f32], usize),
    doubles: fn(&mut [f64], usize),
) -> Result<Tensor> {
    fn map<T: ArrowPrimitiveType>(
        tensor: &Tensor,
        apply: fn(&mut [T::Native], usize),
    ) -> Result<Buffer> {
        let values = cast(&values_of(tensor)?, &T::DATA_TYPE)?;
        let mut values = values.as_primitive::<T>().values().to_vec();
        apply(&mut values, last_size(tensor));
        Ok(Buffer::from_vec(values))
    }
    let dtype = float_type(tensor.dtype);
    let buffer = match dtype {
        DType::Float64 => map::<Float64Type>(tensor, doubles)?,
        _ => map::<Float32Type>(tensor, singles)?,
    };
    Ok(Tensor { dtype, shape: tensor.shape.clone(), elements: Elements::Plain(buffer) })
}

/// Each row's values as a dense Spark vector.
pub fn vectors(tensor: &Tensor) -> Result<ArrayRef> {
    let (rows, fields) = (tensor.shape[0], vector_fields());
    let values = cast(&values_of(tensor)?, &DataType::Float64)?;
    let columns = vec![
        Arc::new(Int8Array::from_value(1, rows)),
        new_null_array(fields[1].data_type(), rows),
        new_null_array(fields[2].data_type(), rows),
        nest(values, &[rows, tensor.shape[1..].iter().product()])?,
    ];
    Ok(Arc::new(StructArray::try_new(fields, columns, None)?))
}

/// Each row as a serialized `TensorProto`.
pub fn tensor_protos(tensor: &Tensor) -> ArrayRef {
    let encode = |row| proto::tensor::encode(&tensor.row(row)).encode_to_vec();
    Arc::new(BinaryArray::from_iter_values((0..tensor.shape[0]).map(encode)))
}
