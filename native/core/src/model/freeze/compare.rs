//! Whether a frozen graph gave the original's results.

use arrow::buffer::Buffer;
use arrow::datatypes::ArrowNativeType;
use half::{bf16, f16};

use super::Doubt;
use crate::tensor::{DType, Elements, Tensor};

/// Fails on a difference beyond rounding. Otherwise, tells whether there was any value to compare.
pub(in crate::model) fn compare(
    fetches: &[&str],
    original: &[Tensor],
    frozen: &[Tensor],
) -> Result<bool, Doubt> {
    match (0..fetches.len()).find(|index| !agree(&original[*index], &frozen[*index])) {
        Some(index) => Err(format!("the frozen graph gave other values for {}", fetches[index])),
        None => Ok(original.iter().any(|tensor| !tensor.shape.contains(&0))),
    }
}

fn agree(original: &Tensor, frozen: &Tensor) -> bool {
    let (Elements::Plain(a), Elements::Plain(b)) = (&original.elements, &frozen.elements) else {
        return original == frozen;
    };
    (original.dtype, &original.shape) == (frozen.dtype, &frozen.shape)
        && match original.dtype.plain() {
            DType::Float64 => close::<f64>(a, b, 1e-10, |value| value),
            DType::Float32 => close::<f32>(a, b, 1e-5, f64::from),
            DType::Float16 => close::<u16>(a, b, 1e-3, |bits| f16::from_bits(bits).into()),
            DType::BFloat16 => close::<u16>(a, b, 8e-3, |bits| bf16::from_bits(bits).into()),
            _ => a == b,
        }
}

/// The tolerance is relative to the largest value, since a sum near zero rounds as its terms do.
fn close<T: ArrowNativeType>(a: &Buffer, b: &Buffer, tolerance: f64, widen: fn(T) -> f64) -> bool {
    let [a, b] =
        [a, b].map(|buffer| buffer.typed_data::<T>().iter().map(move |value| widen(*value)));
    let scale =
        a.clone().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most));
    a.zip(b)
        .all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector<T: ArrowNativeType>(dtype: DType, values: &[T]) -> [Tensor; 1] {
        let elements = Elements::Plain(Buffer::from_slice_ref(values));
        [Tensor { dtype, shape: vec![values.len()], elements }]
    }

    #[test]
    fn floats_may_differ_by_rounding_and_integers_not_at_all() {
        let floats = |a: &[f32], b: &[f32]| {
            compare(&["y"], &vector(DType::Float32, a), &vector(DType::Float32, b))
        };
        assert_eq!(floats(&[1.0, 0.0, f32::NAN], &[1.000_001, 1e-6, f32::NAN]), Ok(true));
        assert_eq!(floats(&[], &[]), Ok(false));
        assert!(floats(&[1.0, f32::INFINITY], &[1.001, f32::INFINITY]).is_err());
        assert!(floats(&[1.0], &[f32::NAN]).is_err());
        assert!(floats(&[1.0], &[1.0, 1.0]).is_err());
        let longs = |value: i64| vector(DType::Int64, &[value]);
        assert!(compare(&["y"], &longs(1 << 60), &longs((1 << 60) + 1)).is_err());
    }
}
