//! Arrow values to the elements of a tensor. A float may round; nothing else may change.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    UInt8Type,
};
use arrow::util::display::array_value_to_string;
use half::{bf16, f16};
use multiversion::multiversion;

use crate::base::faults::Faults;
use crate::base::schema::{column_type, describe};
use crate::base::tensor::{DType, Elements};
use crate::{Result, usage};

/// Converts the values of some rows; a value that `dtype` cannot hold is a fault of its row.
pub fn to_elements(
    values: &ArrayRef,
    dtype: DType,
    spans: &[usize],
    null: &[bool],
    faults: &mut Faults,
) -> Result<Elements> {
    if dtype == DType::String {
        let bytes = cast(values, &DataType::Binary)?;
        let (offsets, bytes, _) = bytes.as_binary::<i32>().clone().into_parts();
        return Ok(Elements::Strings(BinaryArray::new(offsets, bytes, None)));
    }
    let (buffer, misfits) = to_numbers(values, dtype.plain())?;
    for value in misfits {
        let row = spans.partition_point(|start| *start <= value) - 1;
        if !null[row] {
            faults.add(row, || {
                let shown = array_value_to_string(values, value).unwrap_or_default();
                let is_fraction =
                    || shown.parse().is_ok_and(|value: f64| value.fract().abs() > 0.0);
                let cure = match (dtype.is_float(), values.data_type().is_integer()) {
                    (true, true) => "; to round it, feed cast(...) or cast the column to double",
                    (false, false) if is_fraction() => "; to round it, feed cast(...)",
                    _ => "",
                };
                format!("{dtype} cannot hold {shown} exactly{cure}")
            });
        }
    }
    Ok(Elements::Plain(buffer))
}

/// As [`to_elements`], for indices.
pub fn to_i64(
    values: &ArrayRef,
    spans: &[usize],
    null: &[bool],
    faults: &mut Faults,
) -> Result<ScalarBuffer<i64>> {
    match to_elements(values, DType::Int64, spans, null, faults)? {
        Elements::Plain(buffer) => Ok(buffer.into()),
        Elements::Strings(_) => Err(usage!("Indices must be integers.")),
    }
}

/// The converted values, and the positions of those that did not fit.
type Converted = (Buffer, Vec<usize>);

fn to_numbers(values: &ArrayRef, dtype: DType) -> Result<Converted> {
    let width = values.data_type().primitive_width();
    if let Some(width) = width.filter(|width| Some(*width) == dtype.width())
        && *values.data_type() == column_type(dtype)
    {
        let data = values.to_data();
        let buffer = data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
        return Ok((buffer, Vec::new()));
    }
    match dtype {
        DType::Float64 => convert::<f64>(values),
        DType::Float16 => convert::<f16>(values),
        DType::BFloat16 => convert::<bf16>(values),
        DType::Bool => convert::<bool>(values),
        DType::Int8 => convert::<i8>(values),
        DType::Int16 => convert::<i16>(values),
        DType::Int32 => convert::<i32>(values),
        DType::Int64 => convert::<i64>(values),
        DType::UInt8 => convert::<u8>(values),
        DType::UInt16 => convert::<u16>(values),
        DType::UInt32 => convert::<u32>(values),
        DType::UInt64 => convert::<u64>(values),
        _ => convert::<f32>(values),
    }
}

fn convert<T: Target>(values: &ArrayRef) -> Result<Converted> {
    Ok(match values.data_type() {
        DataType::Int64 => each(values.as_primitive::<Int64Type>().values(), T::of_integer),
        DataType::Int32 => {
            each(values.as_primitive::<Int32Type>().values(), |v| T::of_integer(v.into()))
        }
        DataType::UInt8 => {
            each(values.as_primitive::<UInt8Type>().values(), |v| T::of_integer(v.into()))
        }
        DataType::Float64 => each(values.as_primitive::<Float64Type>().values(), T::of_float),
        DataType::Float32 => {
            each(values.as_primitive::<Float32Type>().values(), |v| T::of_float(v.into()))
        }
        DataType::Decimal128(_, scale) => {
            let unit = 10_i128.pow(scale.unsigned_abs().into());
            each(values.as_primitive::<Decimal128Type>().values(), |v| T::of_decimal(v, unit))
        }
        DataType::Null | DataType::Boolean | DataType::Int8 | DataType::Int16 => {
            convert::<T>(&cast(values, &DataType::Int32)?)?
        }
        other => return Err(usage!("Values of type {} cannot become numbers.", describe(other))),
    })
}

/// Neither loop branches on a value, so both compile to the widest vectors that the CPU has.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn each<S: Copy, D: ArrowNativeType, F: Fn(S) -> (D, bool)>(values: &[S], convert: F) -> Converted {
    let mut converted = vec![D::default(); values.len()];
    let mut all_fit = true;
    for (into, value) in converted.iter_mut().zip(values) {
        let (value, fits) = convert(*value);
        *into = value;
        all_fit &= fits;
    }
    let checked = if all_fit { 0 } else { values.len() };
    (Buffer::from_vec(converted), (0..checked).filter(|at| !convert(values[*at]).1).collect())
}

/// An element type. Each conversion also says whether the value fitted.
trait Target {
    type Stored: ArrowNativeType;

    fn of_integer(value: i64) -> (Self::Stored, bool);
    fn of_float(value: f64) -> (Self::Stored, bool);
    fn of_decimal(value: i128, unit: i128) -> (Self::Stored, bool);
}

macro_rules! integer_target {
    ($($target:ty: $stored:ty, $min:expr, $max:expr;)*) => {$(
        impl Target for $target {
            type Stored = $stored;

            #[inline]
            fn of_integer(value: i64) -> ($stored, bool) {
                let max = i64::try_from($max).unwrap_or(i64::MAX);
                (value as $stored, ($min as i64..=max).contains(&value))
            }

            #[inline]
            fn of_float(value: f64) -> ($stored, bool) {
                let past_max = ($max as i128 + 1) as f64;
                (value as $stored, value.trunc() == value && ($min as f64..past_max).contains(&value))
            }

            fn of_decimal(value: i128, unit: i128) -> ($stored, bool) {
                let whole = value / unit;
                (whole as $stored, value % unit == 0 && ($min as i128..=$max as i128).contains(&whole))
            }
        }
    )*};
}

integer_target! {
    bool: u8, 0_u8, 1_u8;
    i8: i8, i8::MIN, i8::MAX;
    i16: i16, i16::MIN, i16::MAX;
    i32: i32, i32::MIN, i32::MAX;
    i64: i64, i64::MIN, i64::MAX;
    u8: u8, u8::MIN, u8::MAX;
    u16: u16, u16::MIN, u16::MAX;
    u32: u32, u32::MIN, u32::MAX;
    u64: u64, u64::MIN, u64::MAX;
}

macro_rules! float_target {
    ($($target:ty: $stored:ty, $round:expr, $store:expr;)*) => {$(
        impl Target for $target {
            type Stored = $stored;

            #[inline]
            fn of_integer(value: i64) -> ($stored, bool) {
                // Exact if the bits from its highest one to its lowest fit in the mantissa.
                let size = value.unsigned_abs();
                let lowest_bit = size & size.wrapping_neg();
                let exact = size >> <$target>::MANTISSA_DIGITS < lowest_bit.max(1);
                let (stored, fits) = Self::of_float(value as f64);
                (stored, exact & fits)
            }

            #[inline]
            fn of_float(value: f64) -> ($stored, bool) {
                let rounded: $target = $round(value);
                ($store(rounded), rounded.is_finite() | !value.is_finite())
            }

            fn of_decimal(value: i128, unit: i128) -> ($stored, bool) {
                Self::of_float(value as f64 / unit as f64)
            }
        }
    )*};
}

float_target! {
    f64: f64, std::convert::identity, std::convert::identity;
    f32: f32, |value| value as f32, std::convert::identity;
    f16: u16, f16::from_f64, f16::to_bits;
    bf16: u16, bf16::from_f64, bf16::to_bits;
}
