//! Pools.

use super::window::{Window, spatial, with_channels_first};
use super::{Translate, Types};
use crate::compile::net::Node;
use crate::compile::onnx::builder::{ATTRIBUTES, Builder, Covered};

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "MaxPool" => (Types::Float, |b, node| pool(b, node, "MaxPool", 2)),
        "AvgPool" => (Types::Float, |b, node| pool(b, node, "AveragePool", 2)),
        "MaxPool3D" => (Types::Float, |b, node| pool(b, node, "MaxPool", 3)),
        "AvgPool3D" => (Types::Float, |b, node| pool(b, node, "AveragePool", 3)),
        _ => return None,
    })
}

fn pool(b: &mut Builder, node: &Node, op: &str, rank: usize) -> Covered {
    if node.text("padding") == Some("EXPLICIT") {
        return Err(ATTRIBUTES);
    }
    let image = node.inputs[0];
    let window = Window::of(b, node, image, spatial(node, "ksize", rank)?)?;
    let fills_a_block = b.can_block(image) && b.net.channels(image) >= Some(b.target.block());
    if node.is_channels_last() && (b.is_blocked(image) || fills_a_block) {
        let x = b.blocked(image);
        let result = window.node(b, &format!("com.microsoft.nchwc.{op}"), &[x]).out();
        b.set_blocked(node.outputs[0], result);
        return Ok(());
    }
    let result = with_channels_first(b, node, image, |b, x| window.node(b, op, &[x]).out());
    b.give(node, result)
}
