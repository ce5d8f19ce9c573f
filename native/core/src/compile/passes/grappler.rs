//! The rewrites of TensorFlow's optimiser, Grappler, that change a result.
//!
//! TensorFlow's results are those of the rewritten graph, and even a last bit decides a bucket.
//! Grappler takes only literals for constants, and a frozen net no longer shows what was a variable.
//! So these run as the net is folded, and write ordinary TensorFlow ops.

use std::collections::HashSet;

use super::ADDS;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::compile::net::{Id, Net, Node, Patch, Readers};

const DIVISIONS: [&str; 2] = ["RealDiv", "Div"];

/// Whether Grappler can compute a value: it follows from literals and sizes, and from no variable,
/// table or placeholder's default.
pub fn is_literal(net: &Net, value: Id) -> bool {
    // Each with whether a constant lies between it and `value`.
    let (mut pending, mut seen) = (vec![(value, false)], HashSet::new());
    while let Some((value, is_known)) = pending.pop() {
        let is_known = is_known || net.constant(value).is_some();
        let node = net.values[value].producer.map(|position| &net.nodes[position]);
        // With no producer, it is a feed, or a constant that a pass made of literals.
        let Some(node) = node.filter(|at| !at.is(&["Const", "Shape", "ShapeN", "Size", "Rank"]))
        else {
            if is_known {
                continue;
            }
            return false;
        };
        if node.op == "PlaceholderWithDefault"
            || node.op.contains("Random")
            || node.inputs.is_empty()
        {
            return false;
        }
        pending.extend(node.inputs.iter().filter(|id| seen.insert(**id)).map(|id| (*id, is_known)));
    }
    true
}

/// A float32 constant that Grappler knows too.
fn literal(net: &Net, value: Id) -> Option<(&[usize], &[f32])> {
    let constant = net.constant(value)?;
    Some((&constant.shape[..], constant.floats()?)).filter(|_| is_literal(net, value))
}

/// The one number in a literal that leaves the shape of `x` as it is.
pub fn uniform(net: &Net, value: Id, x: Id) -> Option<f32> {
    let (shape, values) = literal(net, value)?;
    let sizes = net.shape(x).unwrap_or_default();
    let mut pairs = shape.iter().rev().zip(sizes.iter().rev());
    let fits = shape.len() <= sizes.len() && pairs.all(|(own, x)| *own == 1 || Some(*own) == *x);
    values.first().copied().filter(|first| fits && values.iter().all(|other| other == first))
}

/// The producer of `value`, if it is one of `ops` and has one reader.
fn private<'a>(net: &'a Net, readers: &Readers, value: Id, ops: &[&str]) -> Option<&'a Node> {
    net.made_by(value, ops).filter(|_| readers.only(value).is_some())
}

/// A division by a literal is a product with its reciprocal. One by a variable is exact, and becomes
/// `DivNoNan`, which stays exact if TensorFlow runs the frozen net.
pub fn division(net: &Net, _: &Readers, node: &Node) -> Option<Patch> {
    let (true, &[x, y]) = (node.is(&DIVISIONS), &node.inputs[..]) else { return None };
    if net.is_float(y) && is_literal(net, y) {
        // TensorFlow must compute it: for a vector, its last bit depends on the processor.
        let mut patch = Patch::default();
        let factor = patch.node(net, node.respelled("Reciprocal", &[y]), y);
        return (!is_literal(net, x)).then(|| patch.with(node.respelled("Mul", &[x, factor])));
    }
    let divisor = net.constant(y).filter(|_| !is_literal(net, y))?;
    let Elements::Plain(bytes) = &divisor.elements else { return None };
    let has_no_zero = match divisor.dtype {
        DType::Float32 => bytes.typed_data::<f32>().iter().all(|at| at.is_normal()),
        DType::Float64 => bytes.typed_data::<f64>().iter().all(|at| at.is_normal()),
        _ => false,
    };
    has_no_zero.then(|| node.respelled("DivNoNan", &[x, y]).into())
}

/// `x / sqrt(y)` is `rsqrt(y) * x`.
pub fn division_by_root(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    let (true, &[x, y]) = (node.is(&DIVISIONS), &node.inputs[..]) else { return None };
    let root = private(net, readers, y, &["Sqrt"]).filter(|_| !is_literal(net, y))?;
    let mut patch = Patch::default();
    let inverse = patch.node(net, root.respelled("Rsqrt", &root.inputs), y);
    Some(patch.with(node.respelled("Mul", &[inverse, x])))
}

/// Two literals in a row are joined: `(x * 3) * 5` is `x * 15`, and `3 - (x - 5)` is `8 - x`.
pub fn adjacent_literals(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    let ops: &[&str] = if node.op == "Mul" { &["Mul"] } else { &["Add", "AddV2", "Sub"] };
    // The other operand and the literal, each with its sign.
    let split = |node: &Node| {
        let sign = |value: Id| if node.op == "Sub" && value == node.inputs[1] { -1.0 } else { 1.0 };
        let (x, constant) = node.either_way().find(|(x, _)| net.constant(*x).is_none())?;
        Some((x, sign(x), literal(net, constant)?, sign(constant)))
    };
    let (inner, inner_sign, (shape, outer), outer_sign) = node.is(ops).then(|| split(node))??;
    let (x, x_sign, (other_shape, other), other_sign) = split(private(net, readers, inner, ops)?)?;
    let shape = match (outer.len(), other.len()) {
        _ if shape == other_shape => shape,
        (_, 1) if shape.len() >= other_shape.len() => shape,
        (1, _) if shape.len() <= other_shape.len() => other_shape,
        _ => return None,
    };
    let join = |(a, b): (&f32, &f32)| match node.op.as_str() {
        "Mul" => a * b,
        _ => a * outer_sign + b * other_sign * inner_sign,
    };
    let pairs = outer.iter().cycle().zip(other.iter().cycle()).take(shape.iter().product());
    let mut patch = Patch::default();
    let joined = patch.constant(net, Tensor::of(shape.to_vec(), pairs.map(join).collect()));
    Some(patch.with(match node.op.as_str() {
        "Mul" => node.respelled("Mul", &[x, joined]),
        _ if x_sign == inner_sign => node.respelled("AddV2", &[x, joined]),
        _ => node.respelled("Sub", &[joined, x]),
    }))
}

/// Small powers are products, roots and reciprocals.
pub fn power(net: &Net, _: &Readers, node: &Node) -> Option<Patch> {
    let (true, &[x, exponent]) = (node.op == "Pow", &node.inputs[..]) else { return None };
    let op = match uniform(net, exponent, x)? {
        2.0 => "Square",
        0.5 => "Sqrt",
        -0.5 => "Rsqrt",
        -1.0 => "Reciprocal",
        3.0 => {
            let mut patch = Patch::default();
            let square = patch.node(net, node.respelled("Square", &[x]), x);
            return Some(patch.with(node.respelled("Mul", &[x, square])));
        }
        _ => return None,
    };
    Some(node.respelled(op, &[x]).into())
}

/// `log(softmax(x))` stays finite where a probability is too small for a float.
pub fn log_softmax(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    let probabilities = *node.inputs.first().filter(|_| node.op == "Log")?;
    let softmax = private(net, readers, probabilities, &["Softmax"])?;
    Some(node.respelled("LogSoftmax", &softmax.inputs).into())
}

/// `log(1 + x)` keeps the digits of a small `x`.
pub fn log1p(net: &Net, _: &Readers, node: &Node) -> Option<Patch> {
    let sum = net.made_by(*node.inputs.first().filter(|_| node.op == "Log")?, &ADDS)?;
    let (x, _) = sum.either_way().find(|(x, one)| uniform(net, *one, *x) == Some(1.0))?;
    Some(node.respelled("Log1p", &[x]).into())
}

/// `exp(x) - 1` keeps the digits of a small `x`.
pub fn expm1(net: &Net, _: &Readers, node: &Node) -> Option<Patch> {
    let (true, &[power, one]) = (node.op == "Sub", &node.inputs[..]) else { return None };
    let exp = net.made_by(power, &["Exp"]).filter(|_| uniform(net, one, power) == Some(1.0))?;
    Some(node.respelled("Expm1", &exp.inputs).into())
}

/// `not (x < y)` is `x >= y`, which a NaN makes false.
pub fn negated_comparison(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    const OPS: [&str; 4] = ["Less", "LessEqual", "Greater", "GreaterEqual"];
    let operand = *node.inputs.first().filter(|_| node.op == "LogicalNot")?;
    let comparison = private(net, readers, operand, &OPS)?;
    let opposite = OPS[3 - OPS.iter().position(|op| comparison.op == *op)?];
    Some(
        Node { attr: comparison.attr.clone(), ..node.respelled(opposite, &comparison.inputs) }
            .into(),
    )
}

/// `max(log(x))` is `log(max(x))`, and `argmax(log(x))` is `argmax(x)`, even if some `x` is negative.
pub fn extreme_of_monotonic(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    const OPS: [&str; 4] = ["Max", "Min", "ArgMax", "ArgMin"];
    let index = OPS.iter().position(|op| node.op == *op)?;
    let function = private(net, readers, node.inputs[0], &["Log", "Log1p", "Sqrt", "Rsqrt"])?;
    let op = OPS[index ^ usize::from(function.op == "Rsqrt")].to_owned();
    let extreme = Node { op, inputs: vec![function.inputs[0], node.inputs[1]], ..node.clone() };
    if node.op.starts_with("Arg") {
        return Some(extreme.into());
    }
    let mut patch = Patch::default();
    let extreme = patch.node(net, extreme, node.outputs[0]);
    Some(patch.with(node.respelled(&function.op, &[extreme])))
}
