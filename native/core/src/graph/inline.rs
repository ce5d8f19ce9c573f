//! Puts the body of each called function in the place of its call.
//!
//! Conditionals, loops and calls that XLA compiles stay as they are.

use std::collections::HashMap;

use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{FunctionDef, NodeDef};
use crate::graph::tensor_type::{OpDefs, output_index};
use crate::graph::{Graph, attribute, full_name, is_compiled, is_control, split};

const DEEPEST_CALL: usize = 64;
/// Calls within calls multiply; past this many nodes, the rest stay calls.
const MOST_NODES: usize = 1_000_000;

/// Nodes in no order, whose inputs are `op:index`. Those that were in functions wait for nothing.
#[derive(Default)]
pub struct Inlined {
    pub nodes: Vec<NodeDef>,
    /// What each output of an inlined call has become, which may be another such output.
    aliases: HashMap<String, String>,
}

impl Inlined {
    /// The tensor that now stands for `name`.
    pub fn resolve(&self, name: &str) -> String {
        let name = full_name(name);
        let chain = std::iter::successors(Some(&name), |name| self.aliases.get(*name));
        chain.take(self.aliases.len() + 1).last().unwrap_or(&name).clone()
    }
}

/// Inlines the calls among `nodes`, at any depth.
pub fn inline(graph: &Graph, ops: OpDefs, nodes: Vec<NodeDef>) -> Inlined {
    let mut inlined = Inlined::default();
    let mut pending: Vec<_> = nodes.into_iter().map(|node| (node, 0)).collect();
    while let Some((node, depth)) = pending.pop() {
        let has_room = depth < DEEPEST_CALL && inlined.nodes.len() + pending.len() < MOST_NODES;
        let function = callee(graph, &node).filter(|_| has_room);
        match function.and_then(|function| body(graph, ops, &node, function)) {
            Some((body, results)) => {
                pending.extend(body.into_iter().map(|node| (node, depth + 1)));
                let outputs = (0..).map(|index| format!("{}:{index}", node.name));
                inlined.aliases.extend(outputs.zip(results));
            }
            None => inlined.nodes.push(node),
        }
    }
    let mut nodes = std::mem::take(&mut inlined.nodes);
    for input in nodes.iter_mut().flat_map(|node| &mut node.input).filter(|at| !is_control(at)) {
        *input = inlined.resolve(input);
    }
    Inlined { nodes, ..inlined }
}

fn callee<'a>(graph: &'a Graph, node: &NodeDef) -> Option<&'a FunctionDef> {
    let function = match (node.op.as_str(), attribute(node, "f")) {
        ("PartitionedCall" | "StatefulPartitionedCall", Some(Value::Func(named))) => {
            graph.function(&named.name)
        }
        (op, _) => graph.function(op),
    };
    function.filter(|function| {
        let is_generic = function.signature.as_ref().is_none_or(|at| !at.attr.is_empty());
        !is_generic && !is_compiled(&node.attr) && !is_compiled(&function.attr)
    })
}

/// The nodes of `function` as `call` runs them, and the tensors that it returns.
fn body(
    graph: &Graph,
    ops: OpDefs,
    call: &NodeDef,
    function: &FunctionDef,
) -> Option<(Vec<NodeDef>, Vec<String>)> {
    let signature = function.signature.as_ref()?;
    let given = call.input.iter().filter(|input| !is_control(input));
    let arguments: HashMap<&str, &String> =
        signature.input_arg.iter().map(|argument| argument.name.as_str()).zip(given).collect();
    let nodes: HashMap<&str, &NodeDef> =
        function.node_def.iter().map(|node| (node.name.as_str(), node)).collect();
    // TensorFlow allows `>` in a name and no exporter uses it, so these clash with no other node.
    let renamed = |name: &str| format!("{}>{name}", call.name);
    let tensor = |name: &str| {
        let mut parts = name.split(':');
        let (op, Some(output)) = (parts.next()?, parts.next()) else {
            return arguments.get(name).map(|given| full_name(given));
        };
        let node = nodes.get(op)?;
        let called = graph.function(&node.op).and_then(|function| function.signature.as_ref());
        let first = output_index(called.or_else(|| ops(&node.op)), node, output)?;
        Some(format!("{}:{}", renamed(op), first + split(name).1))
    };
    let copy = |node: &NodeDef| {
        let inputs = node.input.iter().filter(|input| !is_control(input));
        let input = inputs.map(|input| tensor(input)).collect::<Option<_>>()?;
        let device = if node.device.is_empty() { &call.device } else { &node.device }.clone();
        let (name, op, attr) = (renamed(&node.name), node.op.clone(), node.attr.clone());
        Some(NodeDef { name, op, input, device, attr })
    };
    let results = signature.output_arg.iter().map(|output| tensor(function.ret.get(&output.name)?));
    Some((
        function.node_def.iter().map(copy).collect::<Option<_>>()?,
        results.collect::<Option<_>>()?,
    ))
}
