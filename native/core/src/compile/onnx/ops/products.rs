//! Matrix products.

use super::activation::activate;
use super::{Translate, Types, quantized};
use crate::base::tensor::Tensor;
use crate::compile::net::{Epilogue, Node};
use crate::compile::onnx::builder::{Builder, Covered, NOT_CONSTANT, TYPES, Wire};
use crate::compile::passes::products::PRODUCTS;
use crate::compile::{Precision, Target, Vectors};

/// Rows that are a multiple of so many floats long all fall in the same sets of the first cache.
const CACHE_STRIDE: usize = 1024;
/// With fewer columns, a product does not repay a copy of its operand.
const FEWEST_STAGGERED_COLUMNS: usize = 256;

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "_Linear" => (Types::Float, dense),
        _ if PRODUCTS.contains(&op) => (Types::Float, product),
        _ => return None,
    })
}

/// `x`, of `rank` and with K items on its last axis, times the constant `[K, N]`, plus a bias.
///
/// Every product with constant weights is made here. In a trial, `weights` may have no elements.
pub(super) fn linear(
    b: &mut Builder,
    x: Wire,
    rank: usize,
    weights: Tensor,
    bias: Option<&[f32]>,
) -> Wire {
    if b.precision == Precision::Int8 && quantized::is_worthwhile(&weights) {
        return quantized::linear(b, x, &weights, bias);
    }
    let (x, weights) = staggered(b, x, rank, weights);
    let weights = b.constant(weights);
    match bias.map(|bias| b.floats(bias)) {
        Some(bias) if rank == 2 => b.op("Gemm", &[x, weights, bias]),
        Some(bias) => {
            let product = b.op("MatMul", &[x, weights]);
            b.op("Add", &[product, bias])
        }
        None => b.op("MatMul", &[x, weights]),
    }
}

/// The same product with a block of zeros after each row, where rows would evict each other.
fn staggered(b: &mut Builder, x: Wire, rank: usize, weights: Tensor) -> (Wire, Tensor) {
    let (depth, columns) = (weights.shape[0], weights.shape[1]);
    let collides = b.target == Target::Cpu(Vectors::Avx512) && depth.is_multiple_of(CACHE_STRIDE);
    if !collides || columns < FEWEST_STAGGERED_COLUMNS {
        return (x, weights);
    }
    let mut pads = vec![0; 2 * rank];
    pads[2 * rank - 1] = b.target.block() as i64;
    let values = weights.floats().unwrap_or_default();
    let fill = |all: &mut [f32]| all[..values.len()].copy_from_slice(values);
    (b.op_with("Pad", x, &pads), b.weights(vec![depth + b.target.block(), columns], fill))
}

fn dense(b: &mut Builder, node: &Node) -> Covered {
    let Epilogue { scale, shift, activation, .. } = &node.epilogue;
    let stored = b.net.constant(node.inputs[1]).ok_or(NOT_CONSTANT)?;
    let (values, is_transposed) = (stored.floats().ok_or(NOT_CONSTANT)?, node.has("transposed"));
    let (input, across) = (node.inputs[0], usize::from(is_transposed));
    let (rows, columns) = (stored.shape[across], stored.shape[1 - across]);
    let channels = b.net.channels(input).unwrap_or(1);
    // The weights are put in the order of a blocked image, which then need not be laid out again.
    let is_blocked =
        node.has("flattens") && b.is_blocked(input) && channels.is_multiple_of(b.target.block());
    let (block, pixels) = (b.target.block(), rows / channels);
    let stored_row = |row: usize| match is_blocked {
        true => row / block % pixels * channels + row / block / pixels * block + row % block,
        false => row,
    };
    let weights = if is_transposed || is_blocked || scale.is_some() {
        let (down, along) = if is_transposed { (1, rows) } else { (columns, 1) };
        b.weights(vec![rows, columns], |all| {
            for (row, weights) in all.chunks_mut(columns).enumerate() {
                let start = stored_row(row) * down;
                for (column, weight) in weights.iter_mut().enumerate() {
                    *weight = values[start + column * along]
                        * scale.as_ref().map_or(1.0, |scale| scale[column]);
                }
            }
        })
    } else {
        stored.clone()
    };
    let mut x = if is_blocked { b.blocked(input) } else { b.plain(input) };
    if node.has("flattens") {
        x = b.op_with("Reshape", x, &[0, rows as i64]);
    }
    let result = linear(b, x, b.rank(node.outputs[0]), weights, shift.as_deref());
    let result = activate(b, result, *activation);
    b.give(node, result)
}

fn product(b: &mut Builder, node: &Node) -> Covered {
    if !node.inputs.iter().all(|input| b.net.is_float(*input)) {
        return Err(TYPES);
    }
    let flags = [["transpose_a", "adj_x"], ["transpose_b", "adj_y"]];
    let operands = [0, 1].map(|index| {
        let (x, rank) = (b.plain(node.inputs[index]), b.rank(node.inputs[index]));
        let mut order: Vec<i64> = (0..rank as i64).collect();
        if flags[index].iter().any(|flag| node.has(flag)) {
            order.swap(rank - 2, rank - 1);
        }
        b.transpose(x, &order)
    });
    b.give_op(node, "MatMul", &operands)
}
