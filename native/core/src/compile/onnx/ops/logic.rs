//! Comparisons, logic and choices.

use super::{Translate, Types};
use crate::base::tensor::DType;
use crate::compile::net::Node;
use crate::compile::onnx::builder::{ATTRIBUTES, Builder, Covered, Wire};

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "Less" => (Types::Number, |b, node| renamed(b, node, "Less")),
        "LessEqual" => (Types::Number, |b, node| renamed(b, node, "LessOrEqual")),
        "Greater" => (Types::Number, |b, node| renamed(b, node, "Greater")),
        "GreaterEqual" => (Types::Number, |b, node| renamed(b, node, "GreaterOrEqual")),
        "LogicalAnd" => (Types::Any, |b, node| renamed(b, node, "And")),
        "LogicalOr" => (Types::Any, |b, node| renamed(b, node, "Or")),
        "LogicalNot" => (Types::Any, |b, node| renamed(b, node, "Not")),
        "IsNan" => (Types::Number, |b, node| renamed(b, node, "IsNaN")),
        "IsInf" => (Types::Number, |b, node| renamed(b, node, "IsInf")),
        "IsFinite" => (Types::Number, is_finite),
        "Equal" | "NotEqual" => (Types::Any, equal),
        "Select" | "SelectV2" => (Types::Any, select),
        _ => return None,
    })
}

fn renamed(b: &mut Builder, node: &Node, op: &str) -> Covered {
    let inputs: Vec<Wire> = node.inputs.iter().map(|input| b.plain(*input)).collect();
    b.give_op(node, op, &inputs)
}

fn is_finite(b: &mut Builder, node: &Node) -> Covered {
    let ([x], infinity) = (b.inputs(node), b.float(f32::INFINITY));
    let size = b.op("Abs", &[x]);
    b.give_op(node, "Less", &[size, infinity])
}

fn equal(b: &mut Builder, node: &Node) -> Covered {
    let inputs: [Wire; 2] = b.inputs(node);
    let is_equal = b.op("Equal", &inputs);
    if node.op == "Equal" { b.give(node, is_equal) } else { b.give_op(node, "Not", &[is_equal]) }
}

fn select(b: &mut Builder, node: &Node) -> Covered {
    let [mut condition, yes, no] = b.inputs(node);
    let (rank, wanted) = (b.rank(node.inputs[0]), b.rank(node.outputs[0]));
    // The older op chooses whole rows by a vector.
    match rank {
        _ if node.op == "SelectV2" || rank == 0 || rank == wanted => {}
        1 => condition = b.op_with("Unsqueeze", condition, &(1..wanted as i64).collect::<Vec<_>>()),
        _ => return Err(ATTRIBUTES),
    }
    let result = choose(b, condition, yes, no, b.dtype(node.outputs[0]));
    b.give(node, result)
}

/// `Where`, for which ONNX Runtime has no kernel on bools.
pub(super) fn choose(b: &mut Builder, condition: Wire, yes: Wire, no: Wire, dtype: DType) -> Wire {
    if dtype != DType::Bool {
        return b.op("Where", &[condition, yes, no]);
    }
    let otherwise = b.op("Not", &[condition]);
    let (yes, no) = (b.op("And", &[condition, yes]), b.op("And", &[otherwise, no]));
    b.op("Or", &[yes, no])
}
