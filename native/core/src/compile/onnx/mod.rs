//! Writes a stage as an ONNX graph.

mod builder;
mod exact;
mod finite;
mod ops;
mod widths;

use self::builder::Builder;
pub use self::builder::{Covered, LARGEST_INLINE, OVERFLOW, OnnxGraph};
pub use self::widths::Widths;
use super::net::{Id, Net, Node, Readers, Value};
use super::{Lowering, Precision, Target, Vectors};
use crate::base::tensor::DType;
use crate::kernel::fused::rounded::Dot;
use crate::{Error, Result};

/// The ops of a bag of embeddings. The engines differ on what most others make of nothing.
#[rustfmt::skip]
const RIGHT_ON_EMPTY_LISTS: [&str; 18] = [
    "Add", "AddV2", "Cast", "Equal", "ExpandDims", "GatherV2", "Greater", "GreaterEqual", "Less",
    "LessEqual", "Mul", "NotEqual", "ResourceGather", "SelectV2", "Shape", "StridedSlice", "Sub",
    "Sum",
];

/// The graph that runs `nodes` for `outputs`, and the values that it must be given.
pub fn stage(
    net: &Net,
    nodes: &[usize],
    outputs: &[Id],
    (target, precision): (Target, Precision),
    lowering: Option<&Lowering>,
) -> Result<(OnnxGraph, Vec<Id>)> {
    let mut b = Builder::new(net, target, precision);
    b.lowering = lowering;
    let nodes: Vec<&Node> = net.in_order(nodes.to_vec()).iter().map(|at| &net.nodes[*at]).collect();
    for node in &nodes {
        let failed = |reason| Error::Model(format!("{}: {reason}", node.shown()));
        ops::translate(&mut b, node).map_err(failed)?;
    }
    finite::require(&mut b, &nodes);
    let reads_a_list = |node: &&&Node| {
        let is_list =
            |id: &Id| net.shape(*id).is_none_or(|sizes| sizes.iter().skip(1).any(Option::is_none));
        node.inputs.iter().any(is_list)
    };
    let takes_empty_lists =
        nodes.iter().filter(reads_a_list).all(|node| node.is(&RIGHT_ON_EMPTY_LISTS));
    let widths = Widths::of(net, &nodes);
    b.finish(outputs)
        .map(|(graph, inputs)| (OnnxGraph { takes_empty_lists, widths, ..graph }, inputs))
}

/// Whether a node can be translated. It is written on its own, and the result thrown away.
pub fn covers(net: &Net, readers: &Readers, node: &Node) -> Covered {
    let mut b = Builder::new(net, Target::PORTABLE, Precision::Float32);
    b.is_trial = true;
    ops::translate(&mut b, node)?;
    let is_given = |id: &Id| b.has(*id) || !readers.any(*id) || net.constant(*id).is_some();
    if node.outputs.iter().all(is_given) { Ok(()) } else { Err("an output of it is not covered") }
}

/// How many of a stage's `nodes` use Winograd's method, on a processor with a blocked layout.
pub fn winograd_layers(net: &Net, nodes: &[usize]) -> usize {
    let mut b = Builder::new(net, Target::Cpu(Vectors::Avx2), Precision::Float32);
    b.is_trial = true;
    let uses_it = |position: &usize| {
        let (node, before) = (&net.nodes[*position], b.winograd_bytes);
        node.op.starts_with("Conv")
            && ops::translate(&mut b, node).is_ok()
            && b.winograd_bytes > before
    };
    net.in_order(nodes.to_vec()).into_iter().filter(uses_it).count()
}

/// The results of the layers among a stage's `nodes` that are faster with `dot`.
pub fn faster_layers(net: &Net, nodes: &[usize], target: Target, dot: Dot) -> Vec<Id> {
    let none = Lowering { dot, layers: Vec::new(), switches: None };
    let mut b = Builder::new(net, target, Precision::Float32);
    (b.is_trial, b.lowering) = (true, Some(&none));
    // A node that fails here fails the stage as well.
    let _ = net
        .in_order(nodes.to_vec())
        .iter()
        .try_for_each(|at| ops::translate(&mut b, &net.nodes[*at]));
    b.faster_layers
}

/// A graph that pads one pixel of four channels to a whole block, and so shows the block's size.
pub fn block_probe() -> Result<OnnxGraph> {
    let value = |shape| Value { dtype: Some(DType::Float32), shape, ..Value::default() };
    let values = vec![value(Some([1, 1, 1, 4].map(Some).into())), value(None)];
    let net = Net { values, ..Net::default() };
    let mut b = Builder::new(&net, Target::PORTABLE, Precision::Float32);
    let blocked = b.blocked(0);
    b.set(1, blocked);
    Ok(b.finish(&[1])?.0)
}
