//! The table from an op to the function that translates it, one file for each family.
//!
//! A function may decline a node, which then stays in TensorFlow. It must decide that from the
//! node and its values alone. Where the two engines would differ on some input, it adds a
//! requirement, and TensorFlow runs the calls that break it.

mod activation;
mod arithmetic;
mod attention;
mod checks;
mod convolution;
mod einsum;
mod image;
mod indexing;
mod logic;
mod needed;
mod normalization;
mod own_convolution;
mod own_recurrence;
mod pooling;
mod products;
mod recurrence;
mod reduction;
mod shapes;
mod slicing;
mod transposed;
mod window;

use super::builder::{Builder, Covered, TYPES};
use crate::base::tensor::DType;
use crate::compile::net::{Id, Node};

type Translate = fn(&mut Builder, &Node) -> Covered;

/// The element types that an op is covered for.
#[derive(Clone, Copy, PartialEq)]
enum Types {
    /// Its first output is float32.
    Float,
    /// Its first input is float32, int32 or int64.
    Number,
    /// Those and bool.
    Any,
    /// Its function looks at types and ranks itself.
    Own,
}

type Family = fn(&str) -> Option<(Types, Translate)>;

const FAMILIES: [Family; 18] = [
    activation::find,
    arithmetic::find,
    attention::find,
    checks::find,
    convolution::find,
    einsum::find,
    image::find,
    indexing::find,
    logic::find,
    needed::find,
    normalization::find,
    pooling::find,
    products::find,
    recurrence::find,
    reduction::find,
    shapes::find,
    slicing::find,
    transposed::find,
];

/// Adds `node` to the graph, or says why it cannot be.
pub fn translate<'a>(b: &mut Builder<'a>, node: &'a Node) -> Covered {
    let found = FAMILIES.iter().find_map(|family| family(&node.op));
    let (types, translate) = found.ok_or("the op is not covered")?;
    let values = || node.inputs.iter().chain(&node.outputs).copied();
    if !node.after.is_empty() || values().any(|value| b.net.values[value].is_inner) {
        return Err("it is inside a loop or a branch");
    }
    if types != Types::Own {
        values().try_for_each(|value| is_usable(b, value))?;
    }
    let fits = match types {
        Types::Float => b.net.is_float(node.outputs[0]),
        Types::Number => b.dtype(node.inputs[0]) != DType::Bool,
        Types::Any | Types::Own => true,
    };
    b.scope = Some(node);
    if !fits {
        return Err(TYPES);
    }
    translate(b, node).map(|()| require_declared_sizes(b, node))
}

/// A model may declare sizes that nothing enforces, as `set_shape` does, and we rely on them.
fn require_declared_sizes(b: &mut Builder, node: &Node) {
    let Some(&output) = node.outputs.first().filter(|output| b.has(**output)) else { return };
    let shape = b.shape(output);
    let is_open = |axis: usize| {
        let mut alike = node.inputs.iter().filter(|input| b.rank(**input) == shape.len());
        alike.any(|input| b.shape(*input)[axis].is_none())
    };
    let axes: Vec<usize> =
        (0..shape.len()).filter(|at| shape[*at] > Some(1) && is_open(*at)).collect();
    if node.is(&["Transpose", "Reshape", "Einsum", "_Attention"]) || !b.net.is_float(output) {
        return;
    }
    for axis in axes {
        let (found, declared) = (b.measure(output, axis), b.size(output, axis));
        let is_as_declared = b.op("Equal", &[found, declared]);
        b.require_because(is_as_declared, "a size is not the one that the model declares");
    }
}

fn is_usable(b: &Builder, value: Id) -> Covered {
    if !matches!(b.dtype(value), DType::Float32 | DType::Int32 | DType::Int64 | DType::Bool) {
        return Err(TYPES);
    }
    has_shape(b, value)
}

fn has_shape(b: &Builder, value: Id) -> Covered {
    match b.net.shape(value) {
        None => Err("the rank of a tensor is not known before the run"),
        Some(sizes)
            if sizes.contains(&Some(0))
                && b.net.constant(value).is_none_or(|at| at.dtype.is_float()) =>
        {
            Err("a tensor is empty")
        }
        Some(_) => Ok(()),
    }
}

/// Sizes or axes as ONNX wants them.
fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|value| *value as i64).collect()
}
