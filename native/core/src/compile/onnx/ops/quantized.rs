//! Products with constant weights in 8-bit integers, for `precision="int8"`.
//!
//! Each row of the operand has a scale of its own, so no result depends on another row.

use crate::base::tensor::{DType, Tensor};
use crate::compile::onnx::builder::{Builder, Wire};

/// A smaller product, such as a classifier's last, gains no time and loses most by rounding.
const SMALLEST_SIDE: usize = 32;
/// Without VNNI, a processor adds pairs of products in 16 bits, which larger weights overflow. The
/// same bound holds everywhere, so that all executors of a cluster agree.
const LARGEST_WEIGHT: f32 = 63.0;
const LARGEST_OPERAND: f32 = 127.0;
const ZERO_POINT: u8 = 128;
/// A row of weights so many times as large as the usual one would coarsen the scale of whole
/// columns. Trained transformers have a few in a product, which stay in floats.
const OUTLYING: f32 = 5.0;
/// At most one row in so many does.
const ROWS_AN_OUTLIER: usize = 32;

pub(super) fn is_worthwhile(weights: &Tensor) -> bool {
    weights.shape.iter().all(|size| *size >= SMALLEST_SIDE)
}

/// `x` times the constant `[K, N]`, plus a bias.
pub(super) fn linear(b: &mut Builder, x: Wire, weights: &Tensor, bias: Option<&[f32]>) -> Wire {
    let (values, columns) = (weights.floats().unwrap_or_default(), weights.shape[1]);
    let outliers = outlying_rows(values, columns);
    let (integers, scales) = by_column(weights, &outliers);
    let (operand, row_scales) = b.quantized.get(&x).copied().unwrap_or_else(|| by_row(b, x));
    b.quantized.insert(x, (operand, row_scales));
    let zero = b.constant(bytes(DType::UInt8, Vec::new(), vec![ZERO_POINT]));
    let inputs = [operand, b.constant(integers), b.float(1.0), b.floats(&scales), zero];
    let product = b.op("com.microsoft.MatMulIntegerToFloat", &inputs);
    let mut scaled = b.op("Mul", &[product, row_scales]);
    if !outliers.is_empty() {
        let places = b.longs(&outliers.iter().map(|row| *row as i64).collect::<Vec<_>>());
        let items = b.node("Gather", &[x, places]).int("axis", -1).out();
        let rows = b.constant(b.weights(vec![outliers.len(), columns], |all| {
            for (to, row) in all.chunks_mut(columns).zip(&outliers) {
                to.copy_from_slice(&values[row * columns..][..columns]);
            }
        }));
        let exact = b.op("MatMul", &[items, rows]);
        scaled = b.op("Add", &[scaled, exact]);
    }
    bias.map_or(scaled, |bias| {
        let bias = b.floats(bias);
        b.op("Add", &[scaled, bias])
    })
}

/// The operand in integers, and the scale of each of its rows.
fn by_row(b: &mut Builder, x: Wire) -> (Wire, Wire) {
    let [highest, lowest] = ["ReduceMax", "ReduceMin"].map(|op| b.op_with(op, x, &[-1]));
    let (depth, floor) = (b.op("Neg", &[lowest]), b.float(f32::MIN_POSITIVE * 256.0));
    let (largest, share) = (b.op("Max", &[highest, depth, floor]), b.float(1.0 / LARGEST_OPERAND));
    let scales = b.op("Mul", &[largest, share]);
    let (rows, flat_scales) =
        (b.node("Flatten", &[x]).int("axis", -1).out(), b.op_with("Reshape", scales, &[-1]));
    let (zero, count) =
        (b.constant(bytes(DType::UInt8, vec![1], vec![ZERO_POINT])), b.op("Shape", &[flat_scales]));
    let zeros = b.op("Expand", &[zero, count]);
    let integers = b.node("QuantizeLinear", &[rows, flat_scales, zeros]).int("axis", 0).out();
    let shape = b.op("Shape", &[x]);
    (b.op("Reshape", &[integers, shape]), scales)
}

fn outlying_rows(values: &[f32], columns: usize) -> Vec<usize> {
    let largest = |row: &[f32]| row.iter().fold(0.0, |most, value| value.abs().max(most));
    let mut rows: Vec<(usize, f32)> = values.chunks(columns).map(largest).enumerate().collect();
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    let usual = rows.get(rows.len() / 2).map_or(0.0, |row| row.1);
    let first = rows.iter().take(rows.len() / ROWS_AN_OUTLIER);
    first.filter(|row| row.1 > OUTLYING * usual).map(|row| row.0).collect()
}

/// The weights in integers, with zeros in the rows `left_out`, and the scale of each column.
fn by_column(weights: &Tensor, left_out: &[usize]) -> (Tensor, Vec<f32>) {
    let (values, columns) = (weights.floats().unwrap_or_default(), weights.shape[1]);
    let rows = || values.chunks(columns).enumerate().filter(|(at, _)| !left_out.contains(at));
    let mut scales = vec![f32::MIN_POSITIVE; columns];
    for (_, row) in rows() {
        for (scale, value) in scales.iter_mut().zip(row) {
            *scale = scale.max(value.abs() / LARGEST_WEIGHT);
        }
    }
    let mut integers = vec![0; values.len()];
    for (at, row) in rows() {
        for ((to, value), scale) in integers[at * columns..].iter_mut().zip(row).zip(&scales) {
            *to = (value / scale).round() as i8 as u8;
        }
    }
    (bytes(DType::Int8, weights.shape.clone(), integers), scales)
}

fn bytes(dtype: DType, shape: Vec<usize>, values: Vec<u8>) -> Tensor {
    Tensor { dtype, shape, elements: crate::base::tensor::Elements::Plain(values.into()) }
}
