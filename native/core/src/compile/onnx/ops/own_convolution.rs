//! Which convolutions go to our own kernel, by which method, and their nodes.

use std::array::from_fn;

use super::convolution::Filter;
use super::window::Window;
use crate::base::tensor::Tensor;
use crate::compile::net::{Activation, Id, Node};
use crate::compile::onnx::builder::{Builder, Lowered, Wire};
use crate::compile::onnx::exact;
use crate::kernel::fused::Op;
use crate::kernel::fused::convolution::{self, Line, Method, Prelude, Settings};
use crate::kernel::fused::rounded::{Dot, for_convolution};

/// With fewer channels, the transforms cost what the products save.
const FEWEST_CHANNELS: usize = 16;
/// Winograd's weights are up to four times as large. A stage's first layers, which have the most
/// pixels, get this.
const MOST_WEIGHT_BYTES: usize = 72 << 20;
/// Larger weights come from memory, so each image must have so many tiles to use them on.
const CACHED_WEIGHT_BYTES: usize = 10 << 20;
const TILES_FOR_LARGE_WEIGHTS: usize = 36;
/// Transforming a channel of a point takes as long as multiplying it for so many outputs.
const TRANSFORM_COST: usize = 32;
/// What an axis of unknown size is taken to have.
const USUAL_SIZE: usize = 120;
/// A smaller image leaves most of a tile of integers empty.
const FEWEST_PIXELS: usize = 16;
/// Without VNNI, fewer channels gain too little to pay for their rounding.
const FEWEST_CHANNELS_IN_PAIRS: usize = 32;
/// The sums of more integers could pass 32 bits.
const DEEPEST: usize = 1 << 16;

/// Adds a dense convolution of blocked images, if that pays.
pub(super) fn in_floats(
    b: &mut Builder,
    node: &Node,
    filter: &Filter,
    window: &Window,
) -> Option<()> {
    let pads = window.pads.as_ref().filter(|_| window.strides == [1, 1] && is_dense(filter))?;
    let method = if filter.kernel == [1, 1] {
        // The library's product is as fast, so ours must save a pass over the image.
        let saves = prelude(b, node.inputs[0], filter.inputs).is_some()
            || parts(b, node.inputs[0]).len() > 1;
        (saves && pads.iter().all(|pad| *pad == 0)).then_some(Method::Point)?
    } else {
        let method = winograd(b, node, filter, window)?;
        b.winograd_bytes += floats(b, method, filter) * size_of::<f32>();
        method
    };
    let (sizes, scale) = (
        [b.target.block(), b.padded(filter.inputs), b.padded(filter.outputs)],
        node.epilogue.scale.as_deref(),
    );
    let weight = |[y, x]: [usize; 2], input, output| {
        filter.weight(scale, y * filter.kernel[1] + x, input, output)
    };
    let weights = b.weights(vec![floats(b, method, filter)], |all| method.pack(all, sizes, weight));
    let result =
        kernel(b, node, (filter, pads), weights, |settings| Op::Convolution(settings, method));
    b.set_blocked(node.outputs[0], result);
    Some(())
}

/// The same in integers, if the plan wants that: its result, and the layer's switch.
pub(super) fn rounded(
    b: &mut Builder,
    node: &Node,
    filter: &Filter,
    window: &Window,
) -> Option<(Wire, Option<Wire>)> {
    let (inputs, outputs, taps) = (
        b.padded(filter.inputs),
        b.padded(filter.outputs),
        filter.kernel.iter().product::<usize>(),
    );
    let pads = window.pads.as_ref().filter(|_| is_dense(filter) && taps * inputs <= DEEPEST)?;
    let Lowered { dot, switch } = b.lowered(|b, dot| {
        let sizes = &b.shape(node.outputs[0])[1..b.rank(node.outputs[0]) - 1];
        let pixels: usize = sizes.iter().map(|size| size.unwrap_or(USUAL_SIZE)).product();
        let beats_floats = match dot {
            Dot::Vnni => true,
            Dot::Pairs => {
                filter.inputs.min(filter.outputs) >= FEWEST_CHANNELS_IN_PAIRS
                    && (taps == 1
                        || window.strides != [1, 1]
                        || winograd(b, node, filter, window).is_none())
            }
            Dot::Signed | Dot::Bfloat16 => false,
        };
        beats_floats && pixels >= FEWEST_PIXELS && !exact::is_needed(b.net, node, filter.values)
    })?;
    let (mut values, scale) =
        (Vec::with_capacity(taps * inputs * outputs), node.epilogue.scale.as_deref());
    for row in 0..taps * inputs {
        let (tap, input) = (row / inputs, row % inputs);
        values.extend((0..outputs).map(|output| filter.weight(scale, tap, input, output)));
    }
    let words = for_convolution(dot, b.target.lanes(), values, [inputs, outputs]);
    let [strides, dilations] =
        [&window.strides, &window.dilations].map(|own| from_fn(|axis| own[axis] as usize));
    let window =
        convolution::Window { kernel: from_fn(|axis| filter.kernel[axis]), strides, dilations };
    let op = |settings| Op::RoundedConvolution(settings, window, dot);
    Some((kernel(b, node, (filter, pads), Tensor::of(vec![words.len()], words), op), switch))
}

fn is_dense(filter: &Filter) -> bool {
    filter.groups == 1 && filter.inputs.min(filter.outputs) >= FEWEST_CHANNELS
}

/// Adds the `op` with all that it does before and after its sums.
fn kernel(
    b: &mut Builder,
    node: &Node,
    (filter, pads): (&Filter, &[i64]),
    weights: Tensor,
    op: impl FnOnce(Settings) -> Op,
) -> Wire {
    let (epilogue, before) = (&node.epilogue, prelude(b, node.inputs[0], filter.inputs));
    let mut operands = vec![
        b.constant(weights),
        b.padded_floats(epilogue.shift.as_ref().unwrap_or(&vec![0.0; filter.outputs])),
    ];
    operands.extend(epilogue.has_residual.then(|| b.blocked(node.inputs[2])));
    operands.extend(before.into_iter().flat_map(|(_, scale_and_shift, _)| scale_and_shift));
    let parts = parts(b, before.map_or(node.inputs[0], |(image, ..)| image));
    operands.extend(parts.into_iter().map(|part| b.blocked(part)));
    let settings = Settings {
        pads: from_fn(|side| pads[side] as usize),
        prelude: before.map(|(.., prelude)| prelude),
        has_residual: epilogue.has_residual,
        activation: epilogue.activation,
    };
    b.kernel(op(settings), &operands).out()
}

fn floats(b: &Builder, method: Method, filter: &Filter) -> usize {
    method.points() * method.pieces() * b.padded(filter.inputs) * b.padded(filter.outputs)
}

/// The method that saves most, if one saves enough and there is room for its weights.
fn winograd(b: &Builder, node: &Node, filter: &Filter, window: &Window) -> Option<Method> {
    let known = match *b.shape(node.outputs[0]) {
        [_, width, _] => [Some(1), width],
        [_, height, width, _] => [height, width],
        _ => return None,
    };
    let (kernel, dilations) =
        (from_fn(|axis| filter.kernel[axis]), from_fn(|axis| window.dilations[axis] as usize));
    let sizes = from_fn(|axis| known[axis].unwrap_or(USUAL_SIZE));
    let tiles = |method: Method| method.tiles(sizes).iter().product::<usize>();
    let bytes = |method| floats(b, method, filter) * size_of::<f32>();
    let cost = |method: &Method| {
        tiles(*method) * method.points() * method.pieces() * (filter.outputs + TRANSFORM_COST)
    };
    let direct = sizes.iter().chain(&kernel).product::<usize>() * filter.outputs;
    let pays = |method: &Method| {
        let has_many_tiles = !known.contains(&None) && tiles(*method) >= TILES_FOR_LARGE_WEIGHTS;
        10 * cost(method) < 9 * direct
            && (bytes(*method) <= CACHED_WEIGHT_BYTES || has_many_tiles)
            && b.winograd_bytes + bytes(*method) <= MOST_WEIGHT_BYTES
    };
    let square = (kernel == [3, 3] && dilations == [1, 1]).then_some(Method::Square);
    let lines =
        (0..2).flat_map(|axis| (3..8).map(move |taps| Line { kernel, dilations, axis, taps }));
    let method = square.into_iter().chain(lines.map(Method::Line)).filter(pays).min_by_key(cost)?;
    (!exact::is_needed(b.net, node, filter.values)).then_some(method)
}

/// If a norm or a gate makes `x` of another image, gives that image, and its scale and shift.
/// The op that makes `x` is dropped unless something else reads it.
fn prelude(b: &mut Builder, x: Id, channels: usize) -> Option<(Id, [Wire; 2], Prelude)> {
    let before = b.net.producer(x).filter(|_| b.is_blocked(x))?;
    let own = &before.epilogue;
    let (image, scale) = match (before.op.as_str(), own.activation) {
        ("_ScaleShift", None | Some(Activation::Relu)) => {
            (before.inputs[0], b.padded_floats(own.scale.as_ref().unwrap_or(&vec![1.0; channels])))
        }
        ("Mul", _) => {
            let is_gate = |gate: Id| match b.shape(gate) {
                [_, sizes @ .., last] => {
                    *last == Some(channels) && sizes.iter().all(|n| *n == Some(1))
                }
                _ => false,
            };
            let (image, gate) = before.either_way().find(|(image, gate)| {
                b.is_blocked(*image) && b.shape(*image)[1..] == b.shape(x)[1..] && is_gate(*gate)
            })?;
            (image, b.blocked(gate))
        }
        _ => return None,
    };
    let shift = b.padded_floats(own.shift.as_ref().unwrap_or(&vec![0.0; channels]));
    Some((image, [scale, shift], Prelude { has_relu: own.activation.is_some() }))
}

/// The images that `image` is joined of. Only a join along the channels is blocked.
fn parts(b: &Builder, image: Id) -> Vec<Id> {
    match b.net.made_by(image, &["ConcatV2"]).filter(|_| b.is_blocked(image)) {
        Some(join) => {
            join.inputs[..join.inputs.len() - 1].iter().flat_map(|x| parts(b, *x)).collect()
        }
        None => vec![image],
    }
}
