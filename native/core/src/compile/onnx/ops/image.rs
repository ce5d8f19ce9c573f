//! Resizing, and moving pixels between space and channels.

use super::window::with_channels_first;
use super::{Translate, Types};
use crate::base::tensor::DType;
use crate::compile::net::Node;
use crate::compile::onnx::builder::{ATTRIBUTES, Builder, Covered, TYPES, Wire};

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "ResizeBilinear" => (Types::Float, bilinear),
        "ResizeNearestNeighbor" => (Types::Float, nearest),
        "DepthToSpace" | "SpaceToDepth" => (Types::Float, shuffle),
        _ => return None,
    })
}

/// The new height and width, which must be positive.
fn new_sizes(b: &mut Builder, node: &Node) -> Wire {
    let sizes = b.long(node.inputs[1]);
    if !b.net.integers(node.inputs[1]).is_some_and(|all| all.iter().all(|size| *size > 0)) {
        let zero = b.longs(&[0]);
        b.require_that(sizes, "Greater", zero);
    }
    sizes
}

fn coordinates(node: &Node) -> &'static str {
    match (node.has("align_corners"), node.has("half_pixel_centers")) {
        (true, _) => "align_corners",
        (_, true) => "half_pixel",
        _ => "asymmetric",
    }
}

/// Enlarges a blocked image, if that is by powers of two, for which every coordinate is exact.
fn enlarge_blocked(b: &mut Builder, node: &Node, mode: &str, coordinates: &str) -> Option<()> {
    let (image, output) = (node.inputs[0], node.outputs[0]);
    let scale = |axis: usize| {
        let (from, to) = (b.shape(image)[axis]?, b.shape(output)[axis]?);
        (to.is_multiple_of(from) && (to / from).is_power_of_two()).then_some((to / from) as i64)
    };
    let scales = [1, 1, scale(1)?, scale(2)?];
    let x = (b.is_blocked(image) && !node.has("align_corners")).then(|| b.blocked(image))?;
    let upsample = b.node("com.microsoft.nchwc.Upsample", &[x]).ints("scales", &scales);
    let result =
        upsample.text("mode", mode).text("coordinate_transformation_mode", coordinates).out();
    b.set_blocked(output, result);
    Some(())
}

fn bilinear(b: &mut Builder, node: &Node) -> Covered {
    let image = node.inputs[0];
    if !b.net.is_float(image) {
        return Err(TYPES);
    }
    if enlarge_blocked(b, node, "linear", coordinates(node)).is_some() {
        return Ok(());
    }
    let sizes = [b.size(image, 0), b.size(image, 3), new_sizes(b, node)];
    let sizes = b.concat(&sizes, 0);
    let result = with_channels_first(b, node, image, |b, x| {
        let resize = b.node("Resize", &[x, Wire::NONE, Wire::NONE, sizes]).text("mode", "linear");
        resize.text("coordinate_transformation_mode", coordinates(node)).out()
    });
    b.give(node, result)
}

/// Picks rows and columns by TensorFlow's own arithmetic: rounded otherwise, a tie is another pixel.
fn nearest(b: &mut Builder, node: &Node) -> Covered {
    if enlarge_blocked(b, node, "nearest", "asymmetric").is_some() {
        return Ok(());
    }
    let ([mut x], sizes) = (b.inputs(node), new_sizes(b, node));
    let (zero, half, one) = (b.float(0.0), b.float(0.5), b.float(1.0));
    for axis in [2, 1] {
        let (from, to) =
            (b.size(node.inputs[0], axis), b.op_with("Gather", sizes, &[axis as i64 - 1]));
        let (from, to) = (b.cast(from, DType::Float32), b.cast(to, DType::Float32));
        let (count, last) = (b.op_with("Reshape", to, &[]), b.op("Sub", &[from, one]));
        let mut places = b.op("Range", &[zero, count, one]);
        if node.has("half_pixel_centers") {
            places = b.op("Add", &[places, half]);
        }
        let scale = if node.has("align_corners") {
            let gaps = b.op("Sub", &[to, one]);
            let gaps = b.op("Max", &[gaps, one]);
            b.op("Div", &[last, gaps])
        } else {
            b.op("Div", &[from, to])
        };
        places = b.op("Mul", &[places, scale]);
        if node.has("align_corners") {
            places = b.op("Add", &[places, half]);
        }
        let places = b.op("Min", &[places, last]);
        let places = b.cast(places, DType::Int64);
        x = b.node("Gather", &[x, places]).int("axis", axis as i64).out();
    }
    b.give(node, x)
}

fn shuffle(b: &mut Builder, node: &Node) -> Covered {
    let block = node.int("block_size").ok_or(ATTRIBUTES)?;
    let shuffle = |b: &mut Builder, x| b.node(&node.op, &[x]).int("blocksize", block).out();
    let result = with_channels_first(b, node, node.inputs[0], shuffle);
    b.give(node, result)
}
