//! From a flat `GraphDef` to a net.

use std::collections::{BTreeSet, HashMap};

use super::{Id, Net, Node, Value};
use crate::base::settings::Limits;
use crate::base::shape::known_elements;
use crate::base::tensor::{DType, Shape};
use crate::codec::proto::attr_value::Value as Attribute;
use crate::codec::proto::{GraphDef, NodeDef, TensorProto, tensor};
use crate::graph::FlatGraph;
use crate::graph::tensor_type::{OpDefs, recorded_shape, type_code};
use crate::graph::{attribute, is_control, new_node, split};
use crate::{Error, Result};

/// The type and the shape of each output of each node, by the node's name.
pub type Types = HashMap<String, Vec<(Option<DType>, Shape)>>;

/// A constant of more bytes than this is not a shape.
const LARGEST_SHAPE: usize = 1024;
/// A constant of more elements may have lost them to `drop_constants`.
const MOST_KEPT_ELEMENTS: usize = 16;
/// No op has more outputs.
const MOST_OUTPUTS: usize = 1 << 16;

/// A copy of `def` for inferring shapes, with placeholders for its large constants.
pub fn without_weights(def: &GraphDef) -> GraphDef {
    let light = |node: &NodeDef| match value_of(node) {
        Some(value) if prost::Message::encoded_len(value) > LARGEST_SHAPE => {
            let shape = Attribute::Shape(value.tensor_shape.clone().unwrap_or_default());
            let attributes = [("dtype", Attribute::Type(value.dtype)), ("shape", shape)];
            new_node(node.name.clone(), "Placeholder", &[], attributes)
        }
        _ => node.clone(),
    };
    let (library, versions) = (def.library.clone(), def.versions.clone());
    GraphDef { node: def.node.iter().map(light).collect(), library, versions, version: def.version }
}

fn value_of(node: &NodeDef) -> Option<&TensorProto> {
    match attribute(node, "value") {
        Some(Attribute::Tensor(value)) if node.op == "Const" => Some(value),
        _ => None,
    }
}

impl Net {
    /// Reads a graph with no weights and without TensorFlow, so with only the shapes it records.
    pub fn outline(mut flat: FlatGraph, ops: OpDefs) -> Result<Self> {
        let mut counts: HashMap<&str, usize> = HashMap::new();
        let inputs = flat.def.node.iter().flat_map(|node| &node.input);
        for (op, index) in inputs.chain(&flat.fetches).map(|name| split(name)) {
            let count = counts.entry(op).or_default();
            *count = (*count).max(index.min(MOST_OUTPUTS) + 1);
        }
        let typed = |node: &NodeDef| {
            let output = |index| {
                (
                    type_code(ops, node, index).and_then(DType::from_code),
                    recorded_shape(node, index),
                )
            };
            let count = counts.get(node.name.as_str()).copied().unwrap_or(1);
            (node.name.clone(), (0..count).map(output).collect())
        };
        let types: Types = flat.def.node.iter().map(typed).collect();
        for node in flat.def.node.iter_mut().filter(|node| node.op == "Const") {
            if recorded_shape(node, 0).is_none_or(|at| known_elements(&at) > MOST_KEPT_ELEMENTS) {
                node.attr.remove("value");
            }
        }
        let mut net = Self::read(flat, &types)?;
        // Only what it waits for shows that a constant lies in a branch.
        for (position, node) in net.nodes.iter_mut().enumerate() {
            node.after = node.awaited.clone();
            net.checks.extend((!node.after.is_empty()).then_some(position));
        }
        Ok(net)
    }

    pub fn read(flat: FlatGraph, types: &Types) -> Result<Self> {
        let FlatGraph { def, feeds, fetches, checks } = flat;
        let mut net = Self { library: def.library, versions: def.versions, ..Self::default() };
        let defs = in_order(def.node)?;
        let positions: HashMap<String, usize> =
            defs.iter().map(|def| def.name.clone()).zip(0..).collect();
        for (position, def) in defs.iter().enumerate() {
            let first = net.values.len();
            for (dtype, shape) in types.get(&def.name).cloned().unwrap_or_default() {
                let producer = Some(position);
                net.values.push(Value { dtype, shape, constant: None, producer, is_inner: false });
            }
            net.nodes
                .push(Node { outputs: (first..net.values.len()).collect(), ..Node::default() });
        }
        let absent = |name: &str| Error::Model(format!("the flat graph has no '{name}'"));
        let find = |net: &Self, name: &str| -> Result<Id> {
            let (op, index) = split(name);
            let output = positions.get(op).and_then(|at| net.nodes[*at].outputs.get(index));
            output.copied().ok_or_else(|| absent(name))
        };
        let mut limits = Limits::default();
        limits.tensor_bytes.value = 2 << 30;
        for (position, mut def) in defs.into_iter().enumerate() {
            for input in &def.input {
                if is_control(input) {
                    let earlier = positions.get(split(input).0).ok_or_else(|| absent(input))?;
                    net.nodes[position].awaited.push(*earlier);
                } else {
                    let input = find(&net, input)?;
                    net.nodes[position].inputs.push(input);
                }
            }
            if let Some(value) = value_of(&def).and_then(|v| tensor::decode(v, &limits).ok()) {
                net.set_constant(find(&net, &def.name)?, value);
                def.attr.remove("value");
            }
            // It names nodes that a fragment may lack.
            def.attr.remove("_class");
            let node = &mut net.nodes[position];
            (node.name, node.op, node.attr) = (def.name, def.op, def.attr);
        }
        net.feeds = feeds.iter().map(|name| find(&net, name)).collect::<Result<_>>()?;
        net.fetches = fetches.iter().map(|name| find(&net, name)).collect::<Result<_>>()?;
        net.checks = checks.iter().filter_map(|name| positions.get(name).copied()).collect();
        for feed in &net.feeds {
            (net.values[*feed].producer, net.values[*feed].constant) = (None, None);
        }
        Ok(net)
    }
}

/// Sorts nodes so that each comes after its inputs, a loop's back edges apart.
fn in_order(nodes: Vec<NodeDef>) -> Result<Vec<NodeDef>> {
    let positions: HashMap<&str, usize> = nodes.iter().map(|n| n.name.as_str()).zip(0..).collect();
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waiting = vec![0; nodes.len()];
    for (position, node) in nodes.iter().enumerate() {
        let inputs = node.input.iter().filter_map(|input| positions.get(split(input).0));
        for input in inputs.filter(|input| !nodes[**input].op.ends_with("NextIteration")) {
            readers[*input].push(position);
            waiting[position] += 1;
        }
    }
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|at| waiting[*at] == 0).collect();
    let mut nodes: Vec<Option<NodeDef>> = nodes.into_iter().map(Some).collect();
    let mut sorted = Vec::with_capacity(nodes.len());
    while let Some(position) = ready.pop_first() {
        sorted.extend(nodes[position].take());
        for reader in &readers[position] {
            waiting[*reader] -= 1;
            if waiting[*reader] == 0 {
                ready.insert(*reader);
            }
        }
    }
    match nodes.iter().flatten().next() {
        Some(node) => Err(Error::Model(format!("the graph has a cycle at '{}'", node.name))),
        None => Ok(sorted),
    }
}
