//! Matrix products.

use super::activation::activate;
use super::{Translate, Types};
use crate::base::tensor::Tensor;
use crate::compile::Precision;
use crate::compile::net::{Activation, Epilogue, Node};
use crate::compile::onnx::builder::{
    ATTRIBUTES, Builder, Covered, Lowered, NOT_CONSTANT, TYPES, UNKNOWN_SIZE, Wire,
};
use crate::compile::passes::products::{PRODUCTS, leading_axes};
use crate::kernel::fused::Op;
use crate::kernel::fused::product::{COLUMNS, pack};
use crate::kernel::fused::rounded::{self, Dot};

/// A smaller product, such as a classifier's last, gains no time from fewer bits.
const SMALLEST_SIDE: usize = 32;
const FEWEST_WEIGHTS: usize = 64 * 64;

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "_Linear" => (Types::Float, dense),
        _ if PRODUCTS.contains(&op) => (Types::Float, product),
        _ => return None,
    })
}

/// What goes with a product.
#[derive(Clone, Copy, Default)]
pub(super) struct Finish<'a> {
    bias: Option<&'a [f32]>,
    activation: Option<Activation>,
    /// The flags of the tokens that must be computed. The others may be.
    needed: Option<Wire>,
}

/// `x`, of `rank` and with K items on its last axis, times the constant `[K, N]`.
///
/// Every product with constant weights is made here. In a trial, `weights` may have no elements.
pub(super) fn linear(
    b: &mut Builder,
    x: Wire,
    rank: usize,
    weights: Tensor,
    finish: Finish,
) -> Wire {
    let (depth, columns) = (weights.shape[0], weights.shape[1]);
    let is_large = depth.min(columns) >= SMALLEST_SIDE && depth * columns >= FEWEST_WEIGHTS;
    let Some(Lowered { dot, switch }) = b.lowered(|_, _| is_large) else {
        return in_floats(b, x, rank, weights, finish);
    };
    let rounded = own_linear(b, x, &weights, finish, Some(dot));
    switch.map_or(rounded, |switch| {
        let exact = in_floats(b, x, rank, weights, finish);
        b.op("Where", &[switch, rounded, exact])
    })
}

fn in_floats(b: &mut Builder, x: Wire, rank: usize, weights: Tensor, finish: Finish) -> Wire {
    // Other processors have not been timed, so there it must have less to do than the library's.
    if b.target.block() > 1 || finish.needed.is_some() && b.precision != Precision::Bfloat16 {
        return own_linear(b, x, &weights, finish, None);
    }
    let weights = b.constant(weights);
    let sums = match finish.bias.map(|bias| b.floats(bias)) {
        Some(bias) if rank == 2 => b.op("Gemm", &[x, weights, bias]),
        Some(bias) => {
            let product = b.op("MatMul", &[x, weights]);
            b.op("Add", &[product, bias])
        }
        None => b.op("MatMul", &[x, weights]),
    };
    activate(b, sums, finish.activation)
}

fn own_linear(
    b: &mut Builder,
    x: Wire,
    weights: &Tensor,
    finish: Finish,
    dot: Option<Dot>,
) -> Wire {
    let (values, depth, columns) =
        (weights.floats().unwrap_or_default(), weights.shape[0], weights.shape[1]);
    let (mut bias, lanes) = (finish.bias.unwrap_or_default().to_vec(), b.target.lanes());
    bias.resize(columns.next_multiple_of(COLUMNS), 0.0);
    let packed = match dot {
        Some(dot) => {
            let words = rounded::for_linear(dot, lanes, values, columns);
            Tensor::of(vec![words.len()], words)
        }
        None => b.weights(vec![depth, bias.len()], |all| {
            pack(all, lanes, [depth, columns], |row, own, into| {
                into.copy_from_slice(&values[row * columns..][own])
            });
        }),
    };
    let mut inputs = vec![x, b.constant(packed), b.floats(&bias)];
    inputs.extend(finish.needed);
    let activation = match finish.activation {
        Some(Activation::Gelu | Activation::TanhGelu) if dot.is_some() => {
            Some(Activation::RoughGelu)
        }
        other => other,
    };
    b.kernel(Op::Linear { depth, columns, activation, dot }, &inputs).out()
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
    let leading = leading_axes(b.net, node).ok_or(ATTRIBUTES)?;
    if b.rank(input) > leading + 1 || is_blocked {
        x = b.op_with("Reshape", x, &[vec![0; leading], vec![rows as i64]].concat());
    }
    let needed = b.needed(node);
    let finish = Finish { bias: shift.as_deref(), activation: *activation, needed };
    let mut result = linear(b, x, leading + 1, weights, finish);
    if let split @ [_, _, ..] = &b.shape(node.outputs[0])[leading..] {
        let sizes = split.iter().map(|size| size.map(|size| size as i64)).collect::<Option<_>>();
        result =
            b.op_with("Reshape", result, &[vec![0; leading], sizes.ok_or(UNKNOWN_SIZE)?].concat());
    }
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
