//! The part of a graph that one call needs, with its functions inlined.

use std::collections::{HashMap, HashSet};

use super::inline::inline;
use crate::base::tensor::Port;
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{FunctionDefLibrary, GraphDef, NodeDef, TensorShapeProto};
use crate::graph::purity::{is_check, is_placeholder};
use crate::graph::tensor_type::{self, OpDefs};
use crate::graph::{Graph, full_name, is_control, new_node, split};
use crate::{Error, Result};

/// What one call runs.
pub struct FlatGraph {
    /// Each node comes after its inputs, which are `op:index`, the loops of TensorFlow 1 apart.
    /// Unless it has those, or their conditionals, no node waits for another.
    pub def: GraphDef,
    /// The placeholder of each feed, as `op:0`. It is in `def` even if nothing uses it.
    pub feeds: Vec<String>,
    /// The tensor of each fetch.
    pub fetches: Vec<String>,
    /// The nodes that must run too, since they may refuse a call: assertions, and their guards.
    pub checks: Vec<String>,
}

/// Flattens a call that changes no state, so that the order of its nodes does not matter.
///
/// A check that needs a placeholder which is not fed is left out, with the rest of its branch.
pub fn flatten(graph: &Graph, ops: OpDefs, fed: &[&str], fetched: &[&str]) -> Result<FlatGraph> {
    let walk = graph.walk(fed, fetched);
    if let Some(effect) = walk.effect().filter(|effect| effect.changes_state()) {
        return Err(Error::Model(format!("it {effect}")));
    }
    let placeholders = fed.iter().map(|name| placeholder(graph, ops, name));
    let placeholders = placeholders.collect::<Result<Vec<_>>>()?;
    let feeds: Vec<String> = placeholders.iter().map(|node| full_name(&node.name)).collect();
    let fed_as: HashMap<String, &String> = fed.iter().map(|at| full_name(at)).zip(&feeds).collect();
    let rerouted = |name: &str| {
        let name = full_name(name);
        fed_as.get(&name).map_or(name, |feed| (*feed).clone())
    };
    // There, waiting for a node is what puts another in its loop or its branch.
    let has_frames = walk.nodes.iter().any(|node| node.op.ends_with("Switch"));
    let copy = |node: &&NodeDef| {
        let inputs = node.input.iter().filter(|input| has_frames || !is_control(input));
        let input = inputs.map(|at| if is_control(at) { at.clone() } else { rerouted(at) });
        NodeDef { input: input.collect(), ..(*node).clone() }
    };
    let mut nodes: Vec<NodeDef> = walk.nodes.iter().map(copy).chain(placeholders).collect();
    let mut fetches: Vec<String> = fetched.iter().map(|name| rerouted(name)).collect();
    if !has_frames {
        let inlined = inline(graph, ops, nodes);
        fetches = fetches.iter().map(|name| inlined.resolve(name)).collect();
        nodes = inlined.nodes;
    }
    let checks = if has_frames { Vec::new() } else { checks(graph, &nodes, &feeds) };
    let roots = feeds.iter().chain(&fetches).chain(&checks);
    let node = in_order(nodes, roots.map(|name| split(name).0));
    let function = graph.called_by(&node.iter().collect::<Vec<_>>()).into_iter().cloned().collect();
    let (versions, version) = (graph.def.versions.clone(), graph.def.version);
    let def = GraphDef { node, library: Some(FunctionDefLibrary { function }), versions, version };
    Ok(FlatGraph { def, feeds, fetches, checks })
}

/// Whether the functions of a call hold ops that [`flatten`] leaves out, and that may refuse a row.
pub fn has_needless_ops(graph: &Graph, ops: OpDefs, fed: &[&str], fetched: &[&str]) -> bool {
    const HARMLESS: [&str; 8] = [
        "Const",
        "Identity",
        "IdentityN",
        "NoOp",
        "PrintV2",
        "ReadVariableOp",
        "Shape",
        "StringFormat",
    ];
    let count = |nodes: &[NodeDef]| {
        nodes
            .iter()
            .filter(|at| {
                at.name.contains('>') && !at.input.is_empty() && !HARMLESS.contains(&&*at.op)
            })
            .count()
    };
    let walk = graph.walk(fed, fetched);
    let all = || inline(graph, ops, walk.nodes.iter().copied().cloned().collect()).nodes;
    // A TensorFlow 1 graph with branches is never inlined.
    !walk.functions.is_empty()
        && !walk.nodes.iter().any(|node| node.op.ends_with("Switch"))
        && flatten(graph, ops, fed, fetched).is_ok_and(|flat| count(&flat.def.node) < count(&all()))
}

/// The placeholder that is fed, or a new one for any other tensor.
fn placeholder(graph: &Graph, ops: OpDefs, name: &str) -> Result<NodeDef> {
    let (op, index) = split(name);
    if let Some(node) = graph.node(op).filter(|node| is_placeholder(&node.op)) {
        return Ok(NodeDef { input: Vec::new(), ..node.clone() });
    }
    let Port { dtype, shape, .. } = tensor_type::port(graph, ops, name)?
        .ok_or_else(|| Error::Model(format!("the graph has no op '{op}'")))?;
    let attributes = [
        ("dtype", Value::Type(dtype as i32)),
        ("shape", Value::Shape(TensorShapeProto::declaring(&shape))),
    ];
    Ok(new_node(format!("{op}>fed_{index}"), "Placeholder", &[], attributes))
}

/// The checks among `nodes` that the `feeds` are enough for.
fn checks(graph: &Graph, nodes: &[NodeDef], feeds: &[String]) -> Vec<String> {
    let is_unfed =
        |node: &&NodeDef| is_placeholder(&node.op) && !feeds.contains(&full_name(&node.name));
    let starved = crate::graph::downstream(nodes, nodes.iter().filter(is_unfed));
    let holds_a_check = |node: &&NodeDef| {
        let mut inner = graph.called_by(&[node]).into_iter().flat_map(|f| &f.node_def);
        is_check(&node.op) || inner.any(|node| is_check(&node.op))
    };
    let runnable = nodes.iter().filter(|node| !starved.contains(node.name.as_str()));
    runnable.filter(holds_a_check).map(|node| node.name.clone()).collect()
}

/// The nodes that `roots` need, each after its inputs.
fn in_order<'a>(
    nodes: Vec<NodeDef>,
    roots: impl DoubleEndedIterator<Item = &'a str>,
) -> Vec<NodeDef> {
    let places: HashMap<&str, usize> = nodes.iter().map(|at| at.name.as_str()).zip(0..).collect();
    let mut pending: Vec<_> =
        roots.rev().filter_map(|at| Some((*places.get(at)?, false))).collect();
    let (mut seen, mut order) = (HashSet::new(), Vec::new());
    while let Some((place, has_inputs)) = pending.pop() {
        if has_inputs {
            order.push(place);
        } else if seen.insert(place) {
            pending.push((place, true));
            let inputs = nodes[place].input.iter().rev();
            pending.extend(inputs.filter_map(|at| Some((*places.get(split(at).0)?, false))));
        }
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    order.into_iter().filter_map(|place| nodes[place].take()).collect()
}
