//! Recognises the activations that exports spell out in arithmetic, however they associate it.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::ADDS;
use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Id, Net, Node, Patch, Readers};

/// The coefficients of a cubic, the constant first.
type Cubic = [f32; 4];

const DEEPEST: usize = 8;

/// Makes `_Gelu`, `_TanhGelu`, `_Swish`, `_HardSwish` and `_HardSigmoid` nodes.
pub fn spelled_out(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    if node.op != "Mul" || !net.is_float(node.outputs[0]) {
        return None;
    }
    let (factor, rest) = factors(net, readers, node, 2);
    let fused = match rest[..] {
        [gate] if is_near(factor, 1.0 / 6.0) => {
            let sum = net.made_by(net.made_by(gate, &["Relu6"])?.inputs[0], &ADDS)?;
            let (x, _) = sum.either_way().find(|(_, term)| net.scalar(*term) == Some(3.0))?;
            node.fused("_HardSigmoid", &[x])
        }
        [a, b] => gated(net, node, factor, a, b).or_else(|| gated(net, node, factor, b, a))?,
        _ => return None,
    };
    (net.rank(fused.inputs[0]) == net.rank(node.outputs[0])).then(|| fused.into())
}

/// Splits a product into a constant factor and the rest.
fn factors(net: &Net, readers: &Readers, node: &Node, depth: usize) -> (f32, Vec<Id>) {
    let (mut factor, mut rest) = (1.0, Vec::new());
    for operand in &node.inputs {
        let inner = net.made_by(*operand, &["Mul"]);
        let inner = inner.filter(|_| depth > 0 && readers.only(*operand).is_some());
        let (more, others) = match net.scalar(*operand) {
            Some(scalar) => (scalar, Vec::new()),
            None => inner
                .map(|inner| factors(net, readers, inner, depth - 1))
                .unwrap_or((1.0, vec![*operand])),
        };
        factor *= more;
        rest.extend(others);
    }
    (factor, rest)
}

/// The activation that `factor * x * gate` is.
fn gated(net: &Net, node: &Node, factor: f32, x: Id, gate: Id) -> Option<Node> {
    let gate = net.producer(gate)?;
    let argument = |of: &Node| cubic(net, *of.inputs.first()?, x, DEEPEST);
    let is = |of: &Node, wanted: Cubic| {
        argument(of).is_some_and(|found| found.iter().zip(wanted).all(|(a, b)| is_near(*a, b)))
    };
    let op = match gate.op.as_str() {
        "Sigmoid" if factor == 1.0 => {
            let [0.0, slope, 0.0, 0.0] = argument(gate)? else { return None };
            let mut swish = node.fused("_Swish", &[x]);
            swish.set("alpha", Value::F(slope));
            return Some(swish);
        }
        "Relu6" if is_near(factor, 1.0 / 6.0) && is(gate, [3.0, 1.0, 0.0, 0.0]) => "_HardSwish",
        "_HardSigmoid" if factor == 1.0 && gate.inputs[0] == x => "_HardSwish",
        "Erfc" if factor == 0.5 && is(gate, [0.0, -FRAC_1_SQRT_2, 0.0, 0.0]) => "_Gelu",
        "Add" | "AddV2" if factor == 0.5 => {
            let (curve, _) = gate.either_way().find(|(_, one)| net.scalar(*one) == Some(1.0))?;
            let (curve, slope) = (net.producer(curve)?, FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
            match curve.op.as_str() {
                "Erf" if is(curve, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => "_Gelu",
                "Tanh" if is(curve, [0.0, slope, 0.0, slope * 0.044715]) => "_TanhGelu",
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(node.fused(op, &[x]))
}

/// `value` as a polynomial in `x`.
fn cubic(net: &Net, value: Id, x: Id, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(scalar) = net.scalar(value) {
        return Some([scalar, 0.0, 0.0, 0.0]);
    }
    let node = net.producer(value)?;
    let input = |index: usize| cubic(net, *node.inputs.get(index)?, x, depth.checked_sub(1)?);
    match node.op.as_str() {
        "Add" | "AddV2" => {
            let (a, b) = (input(0)?, input(1)?);
            Some(std::array::from_fn(|power| a[power] + b[power]))
        }
        "Neg" => Some(input(0)?.map(|term| -term)),
        "Mul" => product(input(0)?, input(1)?),
        "Square" => product(input(0)?, input(0)?),
        _ => None,
    }
}

fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut terms = [0.0; 7];
    for (i, a) in a.iter().enumerate() {
        b.iter().enumerate().for_each(|(j, b)| terms[i + j] += a * b);
    }
    let [c0, c1, c2, c3, 0.0, 0.0, 0.0] = terms else { return None };
    Some([c0, c1, c2, c3])
}

/// Equal but for how a constant was rounded.
fn is_near(found: f32, wanted: f32) -> bool {
    (found - wanted).abs() <= wanted.abs() * 1e-6
}
