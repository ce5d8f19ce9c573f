//! Spells the conditionals of TensorFlow 2 as those of TensorFlow 1, so that both can be read alike.
//!
//! The result is for reading, and is never run.

use std::collections::HashMap;

use super::branches::{call_of, is_conditional};
use super::inline::inline;
use super::tensor_type::{OpDefs, record_shapes, recorded_shape};
use super::{FlatGraph, Graph, attribute, new_node, split};
use crate::base::tensor::Shape;
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{GraphDef, NodeDef};

/// Conditionals that lie within more than this many others stay closed.
const DEEPEST: usize = 8;

impl FlatGraph {
    /// Puts both branches in the place of each `If`, between `Switch` and `Merge` nodes.
    pub fn open_conditionals(&mut self, ops: OpDefs) {
        let functions = GraphDef { library: self.def.library.take(), ..GraphDef::default() };
        let functions = Graph::new(functions);
        for _ in 0..DEEPEST {
            if !self.def.node.iter().any(is_conditional) {
                break;
            }
            let (nodes, merges) = opened(&self.def.node);
            let reroute = |name: &mut String| *name = merges.get(name).unwrap_or(name).clone();
            let mut inlined = inline(&functions, ops, nodes);
            inlined.nodes.iter_mut().flat_map(|node| &mut node.input).for_each(reroute);
            self.fetches.iter_mut().for_each(|fetch| *fetch = inlined.resolve(fetch));
            self.fetches.iter_mut().for_each(reroute);
            self.def.node = inlined.nodes;
        }
    }
}

/// The nodes with each branch as a call, and the tensor that now stands for each output of an `If`.
fn opened(nodes: &[NodeDef]) -> (Vec<NodeDef>, HashMap<String, String>) {
    let by_name: HashMap<&str, &NodeDef> = nodes.iter().map(|at| (&*at.name, at)).collect();
    let shape = |name: &str| recorded_shape(by_name.get(split(name).0)?, split(name).1);
    let (mut opened, mut merges) = (Vec::new(), HashMap::new());
    for node in nodes {
        let Some(parts) = parts_of(node, &shape) else {
            opened.push(node.clone());
            continue;
        };
        let outputs = (0..).map(|index| format!("{}:{index}", node.name));
        let merged = parts.iter().filter(|part| part.op == "Merge");
        merges.extend(outputs.zip(merged.map(|merge| format!("{}:0", merge.name))));
        opened.extend(parts);
    }
    (opened, merges)
}

fn parts_of(node: &NodeDef, shape: &dyn Fn(&str) -> Shape) -> Option<Vec<NodeDef>> {
    is_conditional(node).then_some(())?;
    let (Value::List(inputs), Value::List(outputs)) =
        (attribute(node, "Tin")?, attribute(node, "Tout")?)
    else {
        return None;
    };
    let (condition, given) = node.input.split_first()?;
    let name = |part: &str, index: usize| format!("{}>{part}_{index}", node.name);
    // Other nodes may wait for the conditional by its name.
    let mut parts = vec![new_node(node.name.clone(), "NoOp", &[], [])];
    parts.push(new_node(name("sides", 0), "Switch", &[condition, condition], []));
    for (at, (input, dtype)) in given.iter().zip(&inputs.r#type).enumerate() {
        parts.push(typed(name("in", at), "Switch", &[input, condition], *dtype, &shape(input)));
    }
    for (side, function) in ["else_branch", "then_branch"].into_iter().enumerate() {
        let input = (0..inputs.r#type.len()).map(|at| format!("{}:{side}", name("in", at)));
        let call = NodeDef { input: input.collect(), ..call_of(node, function)? };
        parts.push(NodeDef { name: name("call", side), ..call });
        let taken = format!("{}:{side}", name("sides", 0));
        parts.push(new_node(name("side", side), "Identity", &[&taken], []));
    }
    for (at, dtype) in outputs.r#type.iter().enumerate() {
        let shape = recorded_shape(node, at);
        // Waiting for its side puts even a constant in its branch.
        let results = [0, 1].map(|side| {
            let inputs =
                [format!("{}:{at}", name("call", side)), format!("^{}", name("side", side))];
            let result = name("result", 2 * at + side);
            parts.push(typed(
                result.clone(),
                "Identity",
                &[&inputs[0], &inputs[1]],
                *dtype,
                &shape,
            ));
            format!("{result}:0")
        });
        parts.push(typed(name("out", at), "Merge", &[&results[0], &results[1]], *dtype, &shape));
    }
    Some(parts)
}

/// A node that notes this type and shape for as many outputs as a `Switch` has.
fn typed(name: String, op: &str, inputs: &[&str], dtype: i32, shape: &Shape) -> NodeDef {
    let mut node = new_node(name, op, inputs, [("T", Value::Type(dtype))]);
    record_shapes(&mut node, [shape, shape]);
    node
}
