//! Folds biases, batch norms, residual sums and activations into the node before them.

use super::products::{PRODUCTS, leading_axes};
use super::windows::CONVOLUTIONS;
use super::{ADDS, along_last_axes};
use crate::compile::net::{Epilogue, Id, Net, Node, Patch, Readers};

/// The ops of a batch norm.
pub const BATCH_NORMS: [&str; 3] = ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"];
/// An image with fewer channels is a model's input, whose offset may dwarf its spread.
const FEWEST_CHANNELS: usize = 8;
/// How far back to look for a product. A loop has no start.
const LONGEST_PATH: usize = 256;

/// Moves `node` into the [`Epilogue`] of the node before it. If that has none, it may start a
/// `_ScaleShift`.
pub fn step(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    let after = |x: &Id| {
        let before = net.producer(*x).filter(|before| has_epilogue(net, before))?;
        let mut fused = readers.only(*x).map(|_| before.clone())?;
        absorb(net, readers, &mut fused, node)?;
        Some(Node { outputs: vec![node.outputs[0]], ..fused })
    };
    node.inputs.iter().find_map(after).or_else(|| start(net, readers, node)).map(Patch::from)
}

fn has_epilogue(net: &Net, node: &Node) -> bool {
    node.is(&["_Linear", "_LayerNorm", "_ScaleShift"])
        || ((node.is(&CONVOLUTIONS) || node.op == "Conv2DBackpropInput")
            && node.is_channels_last()
            && net.floats(node.inputs[1]).is_some())
}

/// Whether `x` follows from a sum of products, whose last bits differ between the engines anyway.
/// Before the first such sum, each step must round as it does in TensorFlow.
fn is_rounded(net: &Net, x: Id) -> bool {
    path_to(net, x).any(|node| has_epilogue(net, node) || is_product(node))
}

/// Whether learnt weights lie between the data and `x`.
pub fn follows_a_layer(net: &Net, x: Id) -> bool {
    let layers = ["_Linear", "_LayerNorm", "_Embeddings"];
    path_to(net, x).any(|node| is_product(node) || node.is(&layers) || reads_a_table(net, node))
}

/// Whether it gathers from constant floats, as an embedding does.
pub fn reads_a_table(net: &Net, node: &Node) -> bool {
    node.op.contains("Gather") && net.floats(node.inputs[0]).is_some()
}

/// Whether it is a matrix product or a dense convolution.
pub fn is_product(node: &Node) -> bool {
    node.is(&PRODUCTS) || node.op.starts_with("Conv")
}

/// The nodes before `x`, each by its first computed input.
fn path_to(net: &Net, x: Id) -> impl Iterator<Item = &Node> {
    let before = |node: &&Node| node.inputs.iter().find_map(|input| net.producer(*input));
    std::iter::successors(net.producer(x), before).take(LONGEST_PATH)
}

fn start(net: &Net, readers: &Readers, node: &Node) -> Option<Node> {
    let x = *node.inputs.iter().find(|input| net.constant(**input).is_none())?;
    let is_image = matches!(net.rank(x)?, 3 | 4) && net.channels(x)? >= FEWEST_CHANNELS;
    // A sequence may be far from 0, and must then be centred before it is scaled.
    let is_exact = node.op != "Sub" || net.rank(x)? == 4;
    let has_vector = node.inputs.iter().any(|id| net.floats(*id).is_some_and(|all| all.len() > 1));
    if !net.is_float(x)
        || !(node.is(&BATCH_NORMS) || (is_image && has_vector && is_exact && is_rounded(net, x)))
    {
        return None;
    }
    let mut epilogue = Epilogue::default();
    scale_or_shift(net, readers, &mut epilogue, node, (x, 1))?;
    Some(Node { epilogue, ..node.fused("_ScaleShift", &[x]) })
}

/// Takes in `next`, the only reader of the output of `fused`.
fn absorb(net: &Net, readers: &Readers, fused: &mut Node, next: &Node) -> Option<()> {
    let x = fused.outputs[0];
    if fused.epilogue.activation.is_some() {
        return None;
    }
    if let Some(activation) = next.activation() {
        fused.epilogue.activation = Some(activation);
        return Some(());
    }
    if fused.epilogue.has_residual {
        return None;
    }
    let axes = if fused.op == "_Linear" { net.rank(x)? - leading_axes(net, fused)? } else { 1 };
    scale_or_shift(net, readers, &mut fused.epilogue, next, (x, axes)).or_else(|| {
        let (_, other) = next.either_way().find(|(first, _)| *first == x)?;
        let is_residual = next.is(&ADDS)
            && fused.is(&CONVOLUTIONS)
            && net.constant(other).is_none()
            && net.shape(other)? == net.shape(x)?;
        is_residual.then(|| {
            fused.inputs.push(other);
            fused.epilogue.has_residual = true;
        })
    })
}

/// Adds `node` to `epilogue`, if all that it does is scale or shift each item of the last `axes` of `x`.
fn scale_or_shift(
    net: &Net,
    readers: &Readers,
    epilogue: &mut Epilogue,
    node: &Node,
    (x, axes): (Id, usize),
) -> Option<()> {
    let vector = |index: usize| along_last_axes(net, *node.inputs.get(index)?, x, axes);
    let mapped = |index: usize, map: &dyn Fn(f32) -> f32| -> Option<Vec<f32>> {
        let mapped: Vec<f32> = vector(index)?.into_iter().map(map).collect();
        mapped.iter().all(|value| value.is_finite()).then_some(mapped)
    };
    let is_first = *node.inputs.first()? == x && node.is_channels_last();
    match node.op.as_str() {
        "BiasAdd" if is_first => epilogue.add(&vector(1)?),
        "Add" | "AddV2" => epilogue.add(&vector(usize::from(is_first))?),
        "Sub" if is_first => epilogue.add(&mapped(1, &|term| -term)?),
        "Mul" => epilogue.multiply(&vector(usize::from(is_first))?),
        "DivNoNan" if is_first => epilogue.multiply(&mapped(1, &f32::recip)?),
        _ if node.is(&BATCH_NORMS) && is_first && node.flag("is_training") == Some(false) => {
            if node.outputs[1..].iter().any(|output| readers.any(*output)) {
                return None;
            }
            let epsilon = node.float("epsilon").unwrap_or(1e-4);
            let inverse = mapped(4, &|variance| (variance + epsilon).sqrt().recip())?;
            let (gain, offset, centre) = (vector(1)?, vector(2)?, mapped(3, &|mean| -mean)?);
            epilogue.add(&centre);
            epilogue.multiply(&inverse);
            epilogue.multiply(&gain);
            epilogue.add(&offset);
        }
        _ => return None,
    }
    Some(())
}
