//! The elements of a tensor as an Arrow array, and lists around them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float32Array, ListArray,
    PrimitiveArray, StringArray,
};
use arrow::buffer::{Buffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{
    ArrowNativeType, ArrowPrimitiveType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type,
};
use half::{bf16, f16};

use crate::Result;
use crate::base::schema::element;
use crate::base::tensor::{DType, Elements, Tensor};

/// The elements in a type that Spark has, shared where it has theirs. Strings stay binary.
pub fn values_of(tensor: &Tensor) -> Result<ArrayRef> {
    let buffer = match &tensor.elements {
        Elements::Strings(strings) => return Ok(Arc::new(strings.clone())),
        Elements::Plain(buffer) if buffer.is_empty() => &Buffer::from_vec(Vec::<u64>::new()),
        Elements::Plain(buffer) => buffer,
    };
    let floats = |convert: fn(u16) -> f32| -> ArrayRef {
        Arc::new(buffer.typed_data().iter().map(|bits| convert(*bits)).collect::<Float32Array>())
    };
    Ok(match tensor.dtype.plain() {
        DType::Bool => Arc::new(BooleanArray::new(buffer.iter().map(|b| *b != 0).collect(), None)),
        DType::Int8 => shared::<Int8Type>(buffer),
        DType::Int16 => shared::<Int16Type>(buffer),
        DType::Int32 => shared::<Int32Type>(buffer),
        DType::Int64 => shared::<Int64Type>(buffer),
        DType::Float64 => shared::<Float64Type>(buffer),
        DType::UInt8 => Arc::new(widened::<u8, Int16Type>(buffer)),
        DType::UInt16 => Arc::new(widened::<u16, Int32Type>(buffer)),
        DType::UInt32 => Arc::new(widened::<u32, Int64Type>(buffer)),
        DType::UInt64 => {
            let integers: Decimal128Array = widened::<u64, _>(buffer);
            Arc::new(integers.with_precision_and_scale(20, 0)?)
        }
        DType::Float16 => floats(|bits| f16::from_bits(bits).to_f32()),
        DType::BFloat16 => floats(|bits| bf16::from_bits(bits).to_f32()),
        _ => shared::<Float32Type>(buffer),
    })
}

/// The shape of [`values_of`]: a complex number is a last axis of two.
pub fn plain_shape(tensor: &Tensor) -> Vec<usize> {
    tensor.shape.iter().copied().chain(tensor.dtype.is_complex().then_some(2)).collect()
}

fn shared<T: ArrowPrimitiveType>(buffer: &Buffer) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(ScalarBuffer::from(buffer.clone()), None))
}

fn widened<S: ArrowNativeType, T: ArrowPrimitiveType<Native: From<S>>>(
    buffer: &Buffer,
) -> PrimitiveArray<T> {
    PrimitiveArray::from_iter_values(buffer.typed_data::<S>().iter().map(|value| (*value).into()))
}

/// Binary values as strings, with null for those that are not UTF-8. Other arrays are unchanged.
pub fn as_text(values: ArrayRef) -> ArrayRef {
    let Some(bytes) = values.as_binary_opt::<i32>() else { return values };
    Arc::new(
        StringArray::try_from_binary(bytes.clone()).unwrap_or_else(|_| {
            bytes.iter().map(|value| std::str::from_utf8(value?).ok()).collect()
        }),
    )
}

/// Wraps `values`, of the given shape, in one list for each axis after the first.
pub fn nest(values: ArrayRef, shape: &[usize]) -> Result<ArrayRef> {
    (1..shape.len()).rev().try_fold(values, |values, axis| {
        let lists = shape[..axis].iter().product();
        list(values, OffsetBuffer::from_repeated_length(shape[axis], lists))
    })
}

/// Lists of `values`.
pub fn list(values: ArrayRef, offsets: OffsetBuffer<i32>) -> Result<ArrayRef> {
    let field = element(values.data_type().clone());
    Ok(Arc::new(ListArray::try_new(field, offsets, values, None)?))
}

/// Whether a row of a column built from [`as_text`] lost a value that was not UTF-8.
pub fn holds_null(column: &dyn Array) -> bool {
    if let Some(lists) = column.as_list_opt::<i32>() {
        let offsets = lists.value_offsets();
        let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
        return holds_null(&lists.values().slice(first, last - first));
    }
    match column.as_struct_opt() {
        Some(fields) => fields.columns().iter().any(|field| holds_null(field)),
        None => column.null_count() > 0,
    }
}
