//! Arithmetic on elements, with broadcasting.

use super::logic::choose;
use super::{Translate, Types, has_shape};
use crate::base::tensor::{DType, Tensor};
use crate::compile::net::{Id, Node};
use crate::compile::onnx::builder::{Builder, Covered, TYPES, Wire};

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "Add" | "AddV2" | "AddN" => (Types::Number, |b, node| combine(b, node, "Add")),
        "Sub" => (Types::Number, |b, node| combine(b, node, "Sub")),
        "Mul" => (Types::Number, |b, node| combine(b, node, "Mul")),
        "Maximum" => (Types::Number, |b, node| extreme(b, node, "Max")),
        "Minimum" => (Types::Number, |b, node| extreme(b, node, "Min")),
        "BiasAdd" => (Types::Number, bias_add),
        "RealDiv" | "Div" => (Types::Float, divide),
        "DivNoNan" => (Types::Float, divide_or_zero),
        "FloorDiv" | "FloorMod" => (Types::Number, floor_divide),
        "SquaredDifference" => (Types::Number, squared_difference),
        "ClipByValue" => (Types::Number, clip),
        "Exp" | "Log" | "Sqrt" | "Reciprocal" | "Pow" => (Types::Float, same),
        "Rsqrt" => (Types::Float, inverse_root),
        "Log1p" => (Types::Float, log_of_one_plus),
        "Expm1" => (Types::Float, exp_minus_one),
        "Cast" => (Types::Own, cast),
        _ => return None,
    })
}

fn same(b: &mut Builder, node: &Node) -> Covered {
    let inputs: Vec<Wire> = node.inputs.iter().map(|input| b.plain(*input)).collect();
    b.give_op(node, &node.op, &inputs)
}

/// Applies `op` from left to right, in the blocked layout if an operand has it and all fit it.
fn combine(b: &mut Builder, node: &Node, op: &str) -> Covered {
    let output = node.outputs[0];
    let whole = |b: &Builder, id: Id| b.is_blocked(id) && b.shape(id)[1..] == b.shape(output)[1..];
    let image = node.inputs.iter().copied().find(|input| whole(b, *input));
    let image = image.filter(|image| node.inputs.iter().all(|input| fits(b, *input, *image)));
    let lay_out = |input: &Id| match image {
        Some(image) => blocked_like(b, *input, image),
        None => operand(b, *input, output),
    };
    let operands: Vec<Wire> = node.inputs.iter().map(lay_out).collect();
    let result = operands[1..].iter().fold(operands[0], |sum, next| b.op(op, &[sum, *next]));
    if image.is_some() {
        b.set_blocked(output, result)
    } else {
        b.set(output, result)
    }
    Ok(())
}

fn extreme(b: &mut Builder, node: &Node, op: &str) -> Covered {
    if b.net.is_float(node.outputs[0]) {
        return combine(b, node, op);
    }
    let inputs = b.inputs(node);
    let result = b.extreme(op, inputs, b.dtype(node.outputs[0]));
    b.give(node, result)
}

fn operand(b: &mut Builder, value: Id, result: Id) -> Wire {
    match b.net.floats(value).filter(|_| is_per_channel(b, value, result)) {
        Some(vector) => per_channel(b, vector, result, b.rank(value)),
        _ => b.plain(value),
    }
}

/// Whether `value` is a constant with a number for each channel of `result`.
fn is_per_channel(b: &Builder, value: Id, result: Id) -> bool {
    let count = b.net.floats(value).map(<[f32]>::len).filter(|count| *count > 1);
    count.is_some() && b.net.channels(value) == count && b.net.channels(result) == count
}

/// A number for each channel of `image`, as a constant of at least `rank`. ONNX Runtime is slow to
/// broadcast a few numbers, so those are repeated along the axis before them.
pub(super) fn per_channel(b: &mut Builder, vector: &[f32], image: Id, rank: usize) -> Wire {
    let mut shape = match b.shape(image) {
        [_, .., Some(width), _] if vector.len() < 16 && !b.is_for_cuda() => {
            vec![*width, vector.len()]
        }
        _ => vec![vector.len()],
    };
    let values = vector.repeat(shape.iter().product::<usize>() / vector.len());
    shape.splice(..0, vec![1; rank.saturating_sub(shape.len())]);
    b.constant(Tensor::of(shape, values))
}

/// Whether [`blocked_like`] can lay `value` out to be combined with `image`.
fn fits(b: &Builder, value: Id, image: Id) -> bool {
    let (shape, wanted) = (b.shape(value), b.shape(image));
    if b.net.constant(value).is_some() {
        return b.net.scalar(value).is_some_and(f32::is_finite);
    }
    let is_gate = || {
        let mut sizes = shape.iter().zip(wanted).take(shape.len() - 1).skip(1);
        sizes.all(|(size, wanted)| *size == Some(1) && wanted.is_some())
    };
    shape.len() == wanted.len()
        && shape.last() == wanted.last()
        && (shape[1..] == wanted[1..] || is_gate())
}

fn blocked_like(b: &mut Builder, value: Id, image: Id) -> Wire {
    if b.net.constant(value).is_some() {
        return b.plain(value);
    }
    let (wire, wanted) = (b.blocked(value), b.shape(image));
    if b.shape(value)[1..] != wanted[1..] {
        // One number for each channel, as a squeeze-and-excite block makes.
        let sizes = wanted[1..wanted.len() - 1].iter().map(|size| size.unwrap_or(1) as i64);
        let scales: Vec<i64> = vec![1; 6 - wanted.len()].into_iter().chain(sizes).collect();
        return b.node("com.microsoft.nchwc.Upsample", &[wire]).ints("scales", &scales).out();
    }
    // An axis of size 1 would be broadcast, and in this layout wrongly.
    for axis in (1..wanted.len()).filter(|axis| wanted[*axis].is_none() && value != image) {
        let (found, wanted) = (b.size(value, axis), b.size(image, axis));
        let is_alike = b.op("Equal", &[found, wanted]);
        b.require_because(is_alike, "two images differ in size");
    }
    wire
}

fn bias_add(b: &mut Builder, node: &Node) -> Covered {
    if node.is_channels_last() {
        return combine(b, node, "Add");
    }
    let [x, mut bias] = b.inputs(node);
    let rank = b.rank(node.inputs[0]) as i64;
    if rank > 2 {
        bias = b.op_with("Unsqueeze", bias, &(1..rank - 1).collect::<Vec<_>>());
    }
    b.give_op(node, "Add", &[x, bias])
}

/// A true division, even by a constant: the fold has made products of those that TensorFlow does.
fn divide(b: &mut Builder, node: &Node) -> Covered {
    let (x, y, output) = (node.inputs[0], node.inputs[1], node.outputs[0]);
    if b.is_blocked(x) && b.net.scalar(y).is_some_and(f32::is_normal) {
        return combine(b, node, "Div");
    }
    let inputs = [x, y].map(|input| operand(b, input, output));
    b.give_op(node, "Div", &inputs)
}

fn divide_or_zero(b: &mut Builder, node: &Node) -> Covered {
    if b.net.floats(node.inputs[1]).is_some_and(|all| all.iter().all(|y| y.is_normal())) {
        return divide(b, node);
    }
    let ([x, y], zero) = (b.inputs(node), b.float(0.0));
    let (is_zero, quotient) = (b.op("Equal", &[y, zero]), b.op("Div", &[x, y]));
    b.give_op(node, "Where", &[is_zero, zero, quotient])
}

fn floor_divide(b: &mut Builder, node: &Node) -> Covered {
    let ([x, mut y], dtype) = (b.inputs(node), b.dtype(node.inputs[0]));
    if dtype == DType::Float32 {
        let quotient = b.op("Div", &[x, y]);
        return if node.op == "FloorDiv" {
            b.give_op(node, "Floor", &[quotient])
        } else {
            Err(TYPES)
        };
    }
    // Dividing by 0, or the least integer by -1, would end the process.
    let is_positive = b.net.integers(node.inputs[1]).is_some_and(|all| all.iter().all(|y| *y > 0));
    let [minus_one, zero, one] = [-1, 0, 1].map(|number| b.number(number, dtype));
    if !is_positive {
        let least = if dtype == DType::Int32 { i32::MIN.into() } else { i64::MIN };
        let least = b.constant(Tensor::of(Vec::new(), vec![least]));
        let least = b.cast(least, dtype);
        let [is_zero, is_least, is_minus_one] =
            [[y, zero], [x, least], [y, minus_one]].map(|pair| b.op("Equal", &pair));
        let overflows = b.op("And", &[is_least, is_minus_one]);
        let fails = b.op("Or", &[is_zero, overflows]);
        let works = b.op("Not", &[fails]);
        b.require_because(works, "an integer is divided by 0, or the least one by -1");
        y = b.op("Where", &[works, y, one]);
    }
    if node.op == "FloorMod" {
        return b.give_op(node, "Mod", &[x, y]);
    }
    // ONNX rounds towards zero.
    let quotient = b.op("Div", &[x, y]);
    let product = b.op("Mul", &[quotient, y]);
    let mut is_over = b.op("Greater", &[product, x]);
    if !is_positive {
        let (is_negative, is_under) = (b.op("Less", &[y, zero]), b.op("Less", &[product, x]));
        is_over = choose(b, is_negative, is_under, is_over, DType::Bool);
    }
    let excess = b.cast(is_over, dtype);
    b.give_op(node, "Sub", &[quotient, excess])
}

fn squared_difference(b: &mut Builder, node: &Node) -> Covered {
    let inputs: [Wire; 2] = b.inputs(node);
    let difference = b.op("Sub", &inputs);
    b.give_op(node, "Mul", &[difference, difference])
}

fn clip(b: &mut Builder, node: &Node) -> Covered {
    let ([x, low, high], dtype) = (b.inputs(node), b.dtype(node.outputs[0]));
    let capped = b.extreme("Min", [x, high], dtype);
    let result = b.extreme("Max", [capped, low], dtype);
    b.give(node, result)
}

fn inverse_root(b: &mut Builder, node: &Node) -> Covered {
    let [x] = b.inputs(node);
    let root = b.op("Sqrt", &[x]);
    b.give_op(node, "Reciprocal", &[root])
}

/// `log(1 + x) * x / ((1 + x) - 1)`, which makes up for what the sum rounds away.
fn log_of_one_plus(b: &mut Builder, node: &Node) -> Covered {
    let ([x], one, infinity) = (b.inputs(node), b.float(1.0), b.float(f32::INFINITY));
    let sum = b.op("Add", &[x, one]);
    let (log, rounded) = (b.op("Log", &[sum]), b.op("Sub", &[sum, one]));
    let correction = b.op("Div", &[x, rounded]);
    let (corrected, is_tiny) = (b.op("Mul", &[log, correction]), b.op("Equal", &[sum, one]));
    let is_infinite = b.op("Equal", &[x, infinity]);
    let is_itself = b.op("Or", &[is_tiny, is_infinite]);
    b.give_op(node, "Where", &[is_itself, x, corrected])
}

/// `exp(x) - 1`, or near 0, where that would cancel, the first terms of its series.
fn exp_minus_one(b: &mut Builder, node: &Node) -> Covered {
    let ([x], one, near) = (b.inputs(node), b.float(1.0), b.float(0.25));
    let mut series = x;
    for term in (2..=7_u8).rev() {
        let share = b.float(f32::from(term).recip());
        let rest = b.op("Mul", &[series, share]);
        let sum = b.op("Add", &[rest, one]);
        series = b.op("Mul", &[sum, x]);
    }
    let (power, size) = (b.op("Exp", &[x]), b.op("Abs", &[x]));
    let (difference, is_near) = (b.op("Sub", &[power, one]), b.op("Less", &[size, near]));
    b.give_op(node, "Where", &[is_near, series, difference])
}

fn cast(b: &mut Builder, node: &Node) -> Covered {
    use DType::{Bool, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16};
    has_shape(b, node.inputs[0])?;
    let ([mut x], to) = (b.inputs(node), b.dtype(node.outputs[0]));
    match (b.dtype(node.inputs[0]), to) {
        _ if node.has("Truncate") => return Err(TYPES),
        // What too high a number becomes depends on the instruction that converts it. All give the
        // least integer for too low a one, such as the `log(0)` of relative positions.
        (Float32, Int32 | Int64) => {
            let limit = if to == Int32 { i32::MAX as f32 } else { i64::MAX as f32 };
            let [low, high] = [-limit, limit].map(|bound| b.float(bound));
            let fits = b.op("Less", &[x, high]);
            b.require_because(fits, "a NaN or too large a number is cast to an integer");
            x = b.op("Max", &[x, low]);
        }
        (Float32 | Float64, Float32 | Bool) => {}
        (Bool | Int8 | UInt8 | Int16 | UInt16 | Int32 | Int64, Float32 | Int32 | Int64 | Bool) => {}
        _ => return Err(TYPES),
    }
    let result = b.cast(x, to);
    b.give(node, result)
}
