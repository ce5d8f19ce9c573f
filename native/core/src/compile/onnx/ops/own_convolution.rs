//! Which convolutions go to our own kernel, by which method, and their nodes.

use std::array::from_fn;

use super::convolution::Filter;
use super::window::Window;
use crate::compile::net::{Activation, Id, Node};
use crate::compile::onnx::builder::{Builder, Wire};
use crate::compile::onnx::exact;
use crate::kernel::fused::Op;
use crate::kernel::fused::convolution::{Line, Method, Prelude, Settings};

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

/// Adds a dense convolution of blocked images, if that pays.
pub(super) fn convolution(
    b: &mut Builder,
    node: &Node,
    filter: &Filter,
    window: &Window,
) -> Option<()> {
    let Filter { inputs, outputs, .. } = *filter;
    let is_plain = window.strides == [1, 1] && filter.groups == 1;
    let pads =
        window.pads.as_ref().filter(|_| is_plain && inputs.min(outputs) >= FEWEST_CHANNELS)?;
    let before = prelude(b, node.inputs[0], inputs);
    let parts = parts(b, before.map_or(node.inputs[0], |(image, ..)| image));
    let method = if filter.kernel == [1, 1] {
        // The library's product is as fast, so ours must save a pass over the image.
        let saves = before.is_some() || parts.len() > 1;
        (saves && pads.iter().all(|pad| *pad == 0)).then_some(Method::Point)
    } else {
        winograd(b, node, filter, window)
    }?;
    let (epilogue, sizes) =
        (&node.epilogue, [b.target.block(), b.padded(inputs), b.padded(outputs)]);
    let weight = |[y, x]: [usize; 2], input: usize, output: usize| match input < inputs
        && output < outputs
    {
        true => {
            filter.values[((y * filter.kernel[1] + x) * inputs + input) * outputs + output]
                * epilogue.scale.as_ref().map_or(1.0, |scale| scale[output])
        }
        false => 0.0,
    };
    let weights = b.weights(vec![floats(b, method, filter)], |all| method.pack(all, sizes, weight));
    let mut operands = vec![
        b.constant(weights),
        b.padded_floats(epilogue.shift.as_ref().unwrap_or(&vec![0.0; outputs])),
    ];
    operands.extend(epilogue.has_residual.then(|| b.blocked(node.inputs[2])));
    operands.extend(before.into_iter().flat_map(|(_, scale_and_shift, _)| scale_and_shift));
    operands.extend(parts.into_iter().map(|part| b.blocked(part)));
    let settings = Settings {
        method,
        pads: from_fn(|side| pads[side] as usize),
        prelude: before.map(|(.., prelude)| prelude),
        has_residual: epilogue.has_residual,
        activation: epilogue.activation,
    };
    let result = b.kernel(Op::Convolution(settings), &operands).out();
    b.set_blocked(node.outputs[0], result);
    Some(())
}

fn floats(b: &Builder, method: Method, filter: &Filter) -> usize {
    method.points() * method.pieces() * b.padded(filter.inputs) * b.padded(filter.outputs)
}

/// The method that saves most, if one saves enough and there is room for its weights.
fn winograd(b: &mut Builder, node: &Node, filter: &Filter, window: &Window) -> Option<Method> {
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
    if exact::is_needed(b.net, node, filter.values) {
        return None;
    }
    b.winograd_bytes += bytes(method);
    Some(method)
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
