//! Finds the convolutions that must add up their own window and nothing else.
//!
//! Winograd's method rounds by the largest pixel of a tile. So a window of zeros gives noise, and sums
//! of whole numbers are not whole. The same holds in 8 bits.

use std::collections::HashSet;

use crate::compile::net::{Id, Net, Node};
use crate::compile::passes::epilogue::follows_a_layer;

/// Weights with fewer values were not learnt. They count or mark pixels.
const FEWEST_VALUES: usize = 32;
/// Ops for which noise is far from 0.
#[rustfmt::skip]
const SHARP: [&str; 24] = [
    "Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "Sign", "Floor", "Ceil",
    "Cast", "ArgMax", "ArgMin", "TopKV2", "Log", "Sqrt", "Rsqrt", "Pow", "Reciprocal", "RealDiv",
    "Div", "DivNoNan", "FloorDiv", "FloorMod", "_LayerNorm",
];

pub fn is_needed(net: &Net, convolution: &Node, weights: &[f32]) -> bool {
    let mut values = HashSet::new();
    let is_learnt =
        weights.iter().any(|x| values.insert(x.to_bits()) && values.len() >= FEWEST_VALUES);
    // Raw data may mark a gap with -9999, which would spoil its neighbours.
    !is_learnt
        || !follows_a_layer(net, convolution.inputs[0])
        || are_zeros_told_apart(net, convolution)
}

/// Whether a 0 in the result of `first` can still be one when it reaches a [`SHARP`] op.
fn are_zeros_told_apart(net: &Net, first: &Node) -> bool {
    if ends_zeros(net, first) {
        return false;
    }
    let readers = net.readers();
    let (mut open, mut seen): (Vec<Id>, _) = (first.outputs.clone(), HashSet::new());
    while let Some(value) = open.pop() {
        for position in readers.all(value).iter().flatten().filter(|at| seen.insert(**at)) {
            let node = &net.nodes[*position];
            let is_scaling =
                node.is(&["RealDiv", "Div", "DivNoNan"]) && net.constant(node.inputs[1]).is_some();
            if node.is(&SHARP) && !is_scaling {
                return true;
            }
            if !ends_zeros(net, node) {
                open.extend(node.outputs.iter().filter(|output| net.is_float(**output)));
            }
        }
    }
    false
}

fn ends_zeros(net: &Net, node: &Node) -> bool {
    let has_no_zero = |terms: &[f32]| !terms.contains(&0.0);
    let adds_a_constant = node.is(&["Add", "AddV2", "BiasAdd"])
        && node.inputs.iter().any(|input| net.floats(*input).is_some_and(has_no_zero));
    adds_a_constant
        || node.epilogue.shift.as_ref().is_some_and(|shift| shift.iter().any(|x| *x != 0.0))
}
