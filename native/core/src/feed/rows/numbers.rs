//! `cast` and `decode_raw`: numbers for an input that a plain feed cannot give.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt8Array};
use arrow::buffer::MutableBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};

use super::dense::{Dense, Shapes};
use crate::base::faults::Faults;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::{Result, fetch};

/// The nearest values that `dtype` has, ties to even. One that is out of range stays a fault.
pub fn round(values: &ArrayRef, dtype: DType) -> Result<ArrayRef> {
    let (dtype, found) = (dtype.plain(), values.data_type());
    Ok(match found {
        _ if dtype == DType::Float32 && found.is_integer() => cast(values, &DataType::Float32)?,
        _ if dtype.is_float() && found.is_integer() => cast(values, &DataType::Float64)?,
        _ if dtype.is_float() => values.clone(),
        DataType::Float32 => Arc::new(
            values.as_primitive::<Float32Type>().unary::<_, Float32Type>(f32::round_ties_even),
        ),
        DataType::Float64 => Arc::new(
            values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even),
        ),
        DataType::Decimal128(_, scale) => {
            let unit = 10_i128.pow(scale.unsigned_abs().into());
            let round = |value: i128| {
                let (whole, rest) = (value.div_euclid(unit), value.rem_euclid(unit));
                whole + i128::from(rest + (whole & 1) > unit - rest)
            };
            let whole = values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(round);
            Arc::new(whole.with_precision_and_scale(38, 0)?)
        }
        _ => values.clone(),
    })
}

/// Reads the bytes of each row as little-endian values of `dtype`.
pub fn decode_raw(
    bytes: &BinaryArray,
    null: Vec<bool>,
    dtype: DType,
    faults: &mut Faults,
) -> Result<Dense> {
    let width = dtype.width().unwrap_or(1);
    let offsets = bytes.value_offsets();
    let mut aligned = MutableBuffer::new((offsets[bytes.len()] - offsets[0]) as usize);
    let mut spans = vec![0];
    for (row, is_null) in null.iter().enumerate() {
        let own = if *is_null { &[] } else { bytes.value(row) };
        if own.len().is_multiple_of(width) {
            aligned.extend_from_slice(own);
        } else {
            faults.add(row, || format!("its {} bytes are no whole number of {dtype}", own.len()));
        }
        spans.push(aligned.len() / width);
    }
    let shape = vec![aligned.len() / width];
    let values: ArrayRef = match dtype {
        DType::UInt8 => Arc::new(UInt8Array::new(aligned.into(), None)),
        _ => fetch::values_of(&Tensor { dtype, shape, elements: Elements::Plain(aligned.into()) })?,
    };
    let shapes = Shapes::flat(spans.windows(2).map(|span| span[1] - span[0]).collect());
    Ok(Dense::new(values, spans, shapes, null))
}
