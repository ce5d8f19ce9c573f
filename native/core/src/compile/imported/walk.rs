//! Walks over an ONNX graph, and into the graphs of its loops and branches.

use std::collections::{HashMap, HashSet};

use crate::codec::proto::onnx::{GraphProto, NodeProto};

/// `node`, and every node inside it.
pub fn with_inner(node: &NodeProto) -> Vec<&NodeProto> {
    let inner = inner_graphs(node).flat_map(|graph| &graph.node).flat_map(with_inner);
    [node].into_iter().chain(inner).collect()
}

fn inner_graphs(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs))
}

fn producers(graph: &GraphProto) -> HashMap<&str, &NodeProto> {
    let all = graph.node.iter().flat_map(|node| node.output.iter().map(move |at| (&**at, node)));
    all.filter(|(name, _)| !name.is_empty()).collect()
}

/// The values that `outputs` follow from, and themselves.
pub fn needed<'a>(
    graph: &'a GraphProto,
    outputs: impl Iterator<Item = &'a str>,
) -> HashSet<&'a str> {
    let (producers, mut pending, mut all) =
        (producers(graph), Vec::from_iter(outputs), HashSet::new());
    while let Some(name) = pending.pop() {
        if !name.is_empty() && all.insert(name) {
            for node in producers.get(name).into_iter().flat_map(|node| with_inner(node)) {
                let results = inner_graphs(node).flat_map(|at| &at.output).map(|at| &at.name);
                pending.extend(node.input.iter().chain(results).map(String::as_str));
            }
        }
    }
    all
}

/// Drops what no output of the graph needs.
pub fn prune(graph: &mut GraphProto) {
    let needed = needed(graph, graph.output.iter().map(|output| output.name.as_str()));
    let needed: HashSet<String> = needed.into_iter().map(str::to_owned).collect();
    graph.node.retain(|node| node.output.iter().any(|output| needed.contains(output)));
    graph.initializer.retain(|constant| needed.contains(&constant.name));
    graph.input.retain(|input| needed.contains(&input.name));
    let outputs = &graph.output;
    graph
        .value_info
        .retain(|at| needed.contains(&at.name) && outputs.iter().all(|it| it.name != at.name));
}
