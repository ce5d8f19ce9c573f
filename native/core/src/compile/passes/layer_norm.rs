//! Recognises a normalisation over the last axis.

use super::{ADDS, per_channel};
use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Id, Net, Node, Patch, Readers};

/// The statistics of the last axis of `x`.
#[derive(Clone, Copy)]
struct Moments {
    x: Id,
    epsilon: f32,
}

/// Makes `_LayerNorm` nodes. A gain and a bias that follow are left to the epilogue pass.
pub fn spelled_out(net: &Net, _: &Readers, node: &Node) -> Option<Patch> {
    let fused = match node.op.as_str() {
        "Mul" | "RealDiv" => centred_then_scaled(net, node),
        "Add" | "AddV2" => {
            node.either_way().find_map(|(a, b)| scaled_then_shifted(net, node, a, b))
        }
        "Reshape" => through_batch_norm(net, node),
        _ => None,
    };
    fused.filter(|fused| net.is_float(fused.inputs[0])).map(Patch::from)
}

fn layer_norm(node: &Node, Moments { x, epsilon }: Moments) -> Node {
    let mut fused = node.fused("_LayerNorm", &[x]);
    fused.set("epsilon", Value::F(epsilon));
    fused
}

/// `(x - mean) * factor`, or `(x - mean) / sqrt(variance + epsilon)`.
fn centred_then_scaled(net: &Net, node: &Node) -> Option<Node> {
    let orders = if node.op == "Mul" { 2 } else { 1 };
    node.either_way().take(orders).find_map(|(centred, spread)| {
        let x = centred_of(net, centred, "Sub")?;
        if node.op == "Mul" {
            return scaled_by(net, node, x, spread);
        }
        moments(net, spread, "Sqrt").filter(|at| at.x == x).map(|at| layer_norm(node, at))
    })
}

/// The norm of `x`, if `factor` is `rsqrt(variance + epsilon)`, or that times a gain.
fn scaled_by(net: &Net, node: &Node, x: Id, factor: Id) -> Option<Node> {
    let (moments, gain) = match net.made_by(factor, &["Mul"]) {
        Some(product) => product.either_way().find_map(|(spread, gain)| {
            Some((moments(net, spread, "Rsqrt")?, Some(per_channel(net, gain, x)?)))
        })?,
        None => (moments(net, factor, "Rsqrt")?, None),
    };
    let mut fused = layer_norm(node, moments);
    fused.epilogue.scale = gain;
    (moments.x == x).then_some(fused)
}

/// `x * factor + (bias - mean * factor)`, where `factor` is `rsqrt(variance + epsilon) * gain`.
fn scaled_then_shifted(net: &Net, node: &Node, scaled: Id, shift: Id) -> Option<Node> {
    net.made_by(scaled, &["Mul"])?.either_way().find_map(|(x, factor)| {
        let mut fused = scaled_by(net, node, x, factor)?;
        // Whether a value is `mean * factor`, or that with the mean negated.
        let is_product = |value: Id, is_negated: bool| {
            let mut orders = net.made_by(value, &["Mul"]).into_iter().flat_map(Node::either_way);
            orders.any(|(mean, other)| {
                let negated = net.made_by(mean, &["Neg"]).map(|negation| negation.inputs[0]);
                let mean = if is_negated { negated } else { Some(mean) };
                other == factor && mean.and_then(|mean| mean_of(net, mean)) == Some(x)
            })
        };
        let rest = net.producer(shift)?;
        let bias = match rest.op.as_str() {
            "Sub" if is_product(rest.inputs[1], false) => Some(rest.inputs[0]),
            "Add" | "AddV2" => Some(rest.either_way().find(|(a, _)| is_product(*a, true))?.1),
            _ if is_product(shift, true) => None,
            _ => return None,
        };
        if let Some(bias) = bias {
            fused.epilogue.shift = Some(per_channel(net, bias, x)?);
        }
        Some(fused)
    })
}

/// Keras 2's form: a batch norm in training over `x` as `[1, rows, channels, 1]`, reshaped back.
fn through_batch_norm(net: &Net, node: &Node) -> Option<Node> {
    let norm = net.made_by(node.inputs[0], &["FusedBatchNormV3"])?;
    let x = net.made_by(norm.inputs[0], &["Reshape"])?.inputs[0];
    let is_all = |value: Id, wanted: f32| {
        let filler = net.made_by(value, &["Fill"]).map_or(value, |fill| fill.inputs[1]);
        net.floats(filler).is_some_and(|all| all.iter().all(|found| *found == wanted))
    };
    let is_layer_norm = norm.flag("is_training").unwrap_or(true)
        && !norm.is_channels_last()
        && matches!(net.shape(norm.inputs[0])?, [Some(1), _, size, Some(1)] if *size == net.channels(x))
        && net.channels(x).is_some()
        && is_all(norm.inputs[1], 1.0)
        && is_all(norm.inputs[2], 0.0)
        && net.elements(node.inputs[1])? == net.sizes_of(x)?;
    let epsilon = norm.float("epsilon").unwrap_or(1e-4);
    is_layer_norm.then(|| layer_norm(node, Moments { x, epsilon }))
}

/// Reads `root(variance + epsilon)`.
fn moments(net: &Net, value: Id, root: &str) -> Option<Moments> {
    let sum = net.made_by(net.made_by(value, &[root])?.inputs[0], &ADDS)?;
    sum.either_way().find_map(|(variance, epsilon)| {
        Some(Moments { x: variance_of(net, variance)?, epsilon: net.scalar(epsilon)? })
    })
}

/// What `value` is the variance of.
fn variance_of(net: &Net, value: Id) -> Option<Id> {
    if let Some(squares) = mean_of(net, value) {
        let centred = square_of(net, squares).and_then(|centred| centred_of(net, centred, "Sub"));
        return centred.or_else(|| centred_of(net, squares, "SquaredDifference"));
    }
    // `max(mean(y * y) - mean(y) * mean(y), 0)`, where `y` is `x`, or `x` centred.
    let floored =
        net.made_by(value, &["Maximum"]).filter(|at| net.scalar(at.inputs[1]) == Some(0.0));
    let difference = net.made_by(floored.map_or(value, |floored| floored.inputs[0]), &["Sub"])?;
    let y = square_of(net, mean_of(net, difference.inputs[0])?)?;
    let is_variance = mean_of(net, square_of(net, difference.inputs[1])?)? == y;
    is_variance.then(|| centred_of(net, y, "Sub").unwrap_or(y))
}

fn square_of(net: &Net, value: Id) -> Option<Id> {
    let square = net.producer(value)?;
    match (square.op.as_str(), square.inputs.as_slice()) {
        ("Square", [base]) => Some(*base),
        ("Mul", [base, again]) if base == again => Some(*base),
        _ => None,
    }
}

/// The `x` of `op(x, mean(x))`.
fn centred_of(net: &Net, value: Id, op: &str) -> Option<Id> {
    let &[x, mean] = net.made_by(value, &[op])?.inputs.as_slice() else { return None };
    (mean_of(net, mean)? == x).then_some(x)
}

/// What `value` is the mean of, over the last axis, which is kept.
fn mean_of(net: &Net, value: Id) -> Option<Id> {
    let mean = net.made_by(value, &["Mean"]).filter(|mean| mean.has("keep_dims"))?;
    let rank = net.rank(mean.inputs[0])?;
    net.channels(mean.inputs[0])?;
    (net.axes(mean.inputs[1], rank)? == [rank - 1]).then_some(mean.inputs[0])
}
