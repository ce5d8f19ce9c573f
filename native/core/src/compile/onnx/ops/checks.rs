//! Ops that fail a call. Here they only notice, and TensorFlow then gives its own message.

use super::{Translate, Types, is_usable};
use crate::base::tensor::DType;
use crate::codec::proto::attr_value::Value;
use crate::compile::net::Node;
use crate::compile::onnx::builder::{ATTRIBUTES, Builder, Covered, TYPES};
use crate::graph::function_name;

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "Assert" => (Types::Own, assert),
        "If" | "StatelessIf" => (Types::Own, guarded_assert),
        "CheckNumerics" | "CheckNumericsV2" => (Types::Float, check_numerics),
        "EnsureShape" => (Types::Any, ensure_shape),
        _ => return None,
    })
}

fn assert(b: &mut Builder, node: &Node) -> Covered {
    is_usable(b, node.inputs[0])?;
    if b.dtype(node.inputs[0]) != DType::Bool {
        return Err(TYPES);
    }
    let [condition] = b.inputs(node);
    b.require(condition);
    Ok(())
}

/// `tf.Assert` on anything but a few types is a branch that does nothing if the condition holds.
fn guarded_assert(b: &mut Builder, node: &Node) -> Covered {
    let Some(Value::Func(branch)) = node.attribute("then_branch") else { return Err(ATTRIBUTES) };
    let mut functions = b.net.library.iter().flat_map(|library| &library.function);
    let body = functions.find(|function| function_name(function) == branch.name);
    let ops = || body.iter().flat_map(|body| &body.node_def).map(|node| node.op.as_str());
    if !ops().any(|op| op == "NoOp") || !ops().all(|op| matches!(op, "NoOp" | "Identity")) {
        return Err("the op is not covered");
    }
    assert(b, node)
}

fn check_numerics(b: &mut Builder, node: &Node) -> Covered {
    let ([x], infinity) = (b.inputs(node), b.float(f32::INFINITY));
    let size = b.op("Abs", &[x]);
    b.require_that(size, "Less", infinity);
    b.give(node, x)
}

fn ensure_shape(b: &mut Builder, node: &Node) -> Covered {
    let (input, [x]) = (node.inputs[0], b.inputs(node));
    for (axis, wanted) in b.shape(node.outputs[0]).iter().enumerate() {
        if let (None, Some(wanted)) = (b.shape(input)[axis], wanted) {
            let (found, wanted) = (b.size(input, axis), b.longs(&[*wanted as i64]));
            b.require_that(found, "Equal", wanted);
        }
    }
    // A wire of its own, since more is known of its shape.
    b.give_op(node, "Identity", &[x])
}
