//! Rewrites, each a pure function from a graph to a graph.

mod activations;
pub mod epilogue;
pub mod fold;
mod layer_norm;
pub mod products;
mod recurrence;
pub mod windows;

use super::net::{Id, Net};

const ADDS: [&str; 2] = ["Add", "AddV2"];

/// Replaces patterns of ops by single nodes, which only the translator knows.
pub fn fuse(net: &mut Net) {
    recurrence::fuse(net);
    activations::fuse(net);
    layer_norm::fuse(net);
    products::fuse(net);
    windows::fuse(net);
    epilogue::fuse(net);
}

/// A finite constant that, broadcast against `x`, varies only along the last axis: its value there.
fn per_channel(net: &Net, constant: Id, x: Id) -> Option<Vec<f32>> {
    let (values, channels) = (net.floats(constant)?, net.channels(x)?);
    if net.rank(constant)? > net.rank(x)? {
        return None;
    }
    let values = match values {
        [only] => vec![*only; channels],
        _ if values.len() == channels && net.channels(constant)? == channels => values.to_vec(),
        _ => return None,
    };
    values.iter().all(|value| value.is_finite()).then_some(values)
}
