//! What a graph does with one of its inputs.

use std::collections::HashSet;

use super::FlatGraph;
use super::{Graph, downstream, split};
use crate::codec::proto::NodeDef;

/// These take a scalar as their first input, and so one row a call.
#[rustfmt::skip]
const OF_ONE_ROW: [&str; 13] = [
    "DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng",
    "DecodeWav", "DecodeWebP", "ExtractJpegShape", "ParseSingleExample",
    "ParseSingleSequenceExample", "ParseTensor", "ReadFile",
];

/// Whether the op reads serialized protocol buffers, such as `tf.Example`s.
pub fn parses_messages(op: &str) -> bool {
    op.starts_with("Parse") && op.contains("Example") || op.starts_with("DecodeProto")
}

/// Whether the op reads bytes of any format, such as an image's.
pub fn decodes(op: &str) -> bool {
    op.starts_with("Parse") || op.starts_with("Decode")
}

/// Whether the first feed of `flat` leads to such an op, if only inside a loop or a branch.
pub fn leads_to(flat: FlatGraph, is_wanted: fn(&str) -> bool) -> bool {
    let graph = Graph::new(flat.def);
    let reached = downstream(&graph.def.node, graph.node(split(&flat.feeds[0]).0).into_iter());
    let nodes: Vec<_> = reached.into_iter().filter_map(|name| graph.node(name)).collect();
    let inner = graph.called_by(&nodes).into_iter().flat_map(|function| &function.node_def);
    nodes.iter().copied().chain(inner).any(|node| is_wanted(&node.op))
}

/// Whether the first feed of `flat` goes, unchanged, to an op that takes only a scalar.
pub fn needs_scalar(flat: &FlatGraph) -> bool {
    let mut copies = HashSet::from([split(&flat.feeds[0]).0]);
    for NodeDef { name, op, input, .. } in &flat.def.node {
        if input.first().is_some_and(|first| copies.contains(split(first).0)) {
            if OF_ONE_ROW.contains(&op.as_str()) {
                return true;
            }
            copies.extend((op == "Identity").then_some(name.as_str()));
        }
    }
    false
}
