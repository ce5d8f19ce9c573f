//! Whether two computations of a tensor differ by more than rounding.

use arrow::buffer::Buffer;
use half::{bf16, f16};

use super::tensor::{DType, Elements, Tensor};

/// A value stands apart if it is at least this, and so many times the next.
const OUTSTANDING: f64 = 1e3;
/// The share of its row's size by which products with 10 bits of each operand may move a result.
const TENSOR_FLOAT_ERROR: f64 = 1e-2;
/// The same for layers that round their operands to 8 bits.
const FEW_BITS_ERROR: f64 = 0.1;

/// How an engine rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    /// Calls of one shape do the same arithmetic, at the full precision of their types.
    Cpu,
    /// Sums come in any order, and some shapes multiply in TensorFloat-32. A server may do both.
    Gpu,
    /// Each layer rounds to ten bits, so any other order of sums shows in the third digit.
    TenBits,
    /// As [`Self::Cpu`], but the last bit of a sum may tip the next layer's rounding to 8 bits.
    FewBits,
}

/// What differs between two computations of one row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Nothing: the call was repeated.
    Repeat,
    /// The values of the other rows, in a call of the same shape.
    Neighbours,
    /// The number of rows. A difference within this needs no second look.
    Size,
    /// Masked padding, which changes the order of sums.
    Padding,
    /// The row's place in its call, as between a full tile of a product and the last.
    Place,
    /// The kernels that the engine chose. A difference beyond this is never rounding.
    Kernels,
}

impl Rounding {
    /// Whether it is coarse enough to tip the near ties of ordinary rows.
    pub fn may_flip_labels(self) -> bool {
        self != Self::Cpu
    }

    /// The largest [`difference`] that rounding explains after such a `change`.
    pub fn allowed(self, change: Change, dtype: DType) -> f64 {
        match (change, self) {
            (_, Self::TenBits) if dtype.plain() != DType::Float32 => {
                Self::Gpu.allowed(change, dtype)
            }
            (Change::Size | Change::Neighbours, Self::TenBits) => 100.0,
            (Change::Padding, Self::TenBits) => 500.0,
            (_, Self::TenBits) => 5000.0,
            (Change::Place | Change::Kernels, Self::FewBits) => FEW_BITS_ERROR / tolerance(dtype),
            (Change::Neighbours, Self::Cpu) => f64::EPSILON,
            (Change::Size | Change::Neighbours, _) | (Change::Repeat, Self::Cpu) => 1.0,
            (Change::Padding, _) => 10.0,
            (Change::Kernels, Self::Gpu) if dtype.plain() == DType::Float32 => {
                TENSOR_FLOAT_ERROR / tolerance(dtype)
            }
            (Change::Repeat | Change::Place | Change::Kernels, _) => 30.0,
        }
    }
}

/// The relative error of one computation in a type.
fn tolerance(dtype: DType) -> f64 {
    match dtype.plain() {
        DType::Float64 => 1e-10,
        DType::Float16 => 2e-3,
        DType::BFloat16 => 1.6e-2,
        _ => 1e-5,
    }
}

/// The values of a floating-point tensor; a complex number is two.
pub fn floats(tensor: &Tensor) -> Option<Vec<f64>> {
    let Elements::Plain(buffer) = &tensor.elements else { return None };
    let buffer = if buffer.is_empty() { &Buffer::from_vec(Vec::<u64>::new()) } else { buffer };
    let halves = || buffer.typed_data::<u16>().iter().copied();
    Some(match tensor.dtype.plain() {
        DType::Float64 => buffer.typed_data().to_vec(),
        DType::Float32 => buffer.typed_data::<f32>().iter().copied().map(f64::from).collect(),
        DType::Float16 => halves().map(|bits| f16::from_bits(bits).into()).collect(),
        DType::BFloat16 => halves().map(|bits| bf16::from_bits(bits).into()).collect(),
        _ => return None,
    })
}

/// The size that a tensor's floats round by, and 0 for any other tensor. It is the largest finite
/// magnitude, less those that stand far above the rest, as a masked logit or a timestamp does.
pub fn magnitude(tensor: &Tensor) -> f64 {
    let values = floats(tensor).unwrap_or_default();
    let largest_under = |bound: f64| {
        values.iter().map(|value| value.abs()).filter(|size| *size < bound).fold(0.0, f64::max)
    };
    let mut largest = largest_under(f64::INFINITY);
    while largest >= OUTSTANDING {
        match largest_under(largest / 10.0) {
            next if next > 0.0 && next * OUTSTANDING <= largest => largest = next,
            _ => break,
        }
    }
    largest
}

/// The largest difference as a multiple of what rounding explains, so that up to 1 they agree.
///
/// Rounding is relative to `scale`, since a sum near zero rounds as its terms do. It explains no
/// difference of shapes, integers, booleans or strings.
pub fn difference(expected: &Tensor, found: &Tensor, scale: f64) -> f64 {
    if (expected.dtype, &expected.shape) != (found.dtype, &found.shape) {
        return f64::INFINITY;
    }
    let (Some(left), Some(right)) = (floats(expected), floats(found)) else {
        return if expected == found { 0.0 } else { f64::INFINITY };
    };
    let tolerance = tolerance(expected.dtype);
    let multiple = |(a, b): (f64, f64)| match (a - b).abs() {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap / (tolerance * scale.max(a.abs().min(b.abs()))),
    };
    left.into_iter().zip(right).map(multiple).fold(0.0, f64::max)
}

/// The [`difference`] with each row at its own scale, so that one huge row hides no other. A row near zero
/// rounds as the usual row does.
pub fn difference_by_row(expected: &Tensor, found: &Tensor) -> f64 {
    let rows = expected.shape.first().copied().unwrap_or(0);
    if rows < 2 || expected.shape != found.shape || floats(&expected.row(0)).is_none() {
        return difference(expected, found, magnitude(expected));
    }
    let sizes: Vec<f64> = (0..rows).map(|row| magnitude(&expected.row(row))).collect();
    let mut sorted: Vec<f64> = sizes.iter().copied().filter(|size| *size > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    let usual = sorted.get(sorted.len().saturating_sub(1) * 3 / 4).copied().unwrap_or(0.0);
    let of_row = |row| difference(&expected.row(row), &found.row(row), sizes[row].max(usual));
    (0..rows).map(of_row).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::ArrowNativeType;

    use super::*;

    fn agree<T: ArrowNativeType>(dtype: DType, left: &[T], right: &[T]) -> bool {
        let [left, right] = [left, right].map(|values| {
            let elements = Elements::Plain(Buffer::from_slice_ref(values));
            Tensor { dtype, shape: vec![values.len()], elements }
        });
        difference(&left, &right, magnitude(&left)) <= 1.0
    }

    #[test]
    fn floats_may_differ_by_rounding_and_integers_not_at_all() {
        let floats = |left: &[f32], right: &[f32]| agree(DType::Float32, left, right);
        assert!(floats(&[1.0, 0.0, f32::NAN], &[1.000_001, 1e-6, f32::NAN]));
        assert!(floats(&[], &[]) && floats(&[0.0], &[-0.0]));
        assert!(!floats(&[1.0, f32::INFINITY], &[1.001, f32::INFINITY]));
        assert!(!floats(&[1.0], &[f32::NAN]) && !floats(&[0.0], &[1e-9]));
        assert!(!floats(&[1.0], &[1.0, 1.0]));
        assert!(!agree(DType::Int64, &[1_i64 << 60], &[(1 << 60) + 1]));
    }

    #[test]
    fn a_masked_logit_hides_no_difference_beside_it() {
        assert!(agree(DType::Float32, &[1.0, -1e9_f32], &[1.0, -1.000_001e9]));
        assert!(!agree(DType::Float32, &[1.0, -1e9_f32, -1e9], &[1.01, -1e9, -1e9]));
    }

    #[test]
    fn a_huge_row_hides_no_difference_in_another() {
        let rows = |last: [f32; 2]| Tensor::of(vec![5], [&[1e9, 1.0, 1.0], &last[..]].concat());
        assert!(difference_by_row(&rows([1.0, 0.0]), &rows([1.0, 1e-6])) <= 1.0);
        assert!(difference_by_row(&rows([1.0, 0.0]), &rows([1.1, 0.0])) > 1.0);
    }
}
