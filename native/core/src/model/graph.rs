//! A graph indexed by name, and walks back through it.

use std::collections::{BTreeSet, HashMap};

use super::effects;
use crate::proto::attr_value::Value;
use crate::proto::{AttrValue, FunctionDef, GraphDef, NodeDef, TensorProto};

/// The op and the output index of an input or a tensor: `op`, `op:1`, `^op`, or as functions spell
/// it, `op:output:1`.
pub(super) fn split(name: &str) -> (&str, usize) {
    let name = name.trim_start_matches('^');
    match (name.split_once(':'), name.rsplit_once(':').map(|(_, index)| index.parse())) {
        (Some((op, _)), Some(Ok(index))) => (op, index),
        _ => (name, 0),
    }
}

/// A tensor's name as `op:index`.
pub(super) fn full_name(name: &str) -> String {
    let (op, index) = split(name);
    format!("{op}:{index}")
}

pub(super) fn is_control(input: &str) -> bool {
    input.starts_with('^')
}

pub(super) fn attribute<'a>(node: &'a NodeDef, name: &str) -> Option<&'a Value> {
    node.attr.get(name)?.value.as_ref()
}

pub(super) fn set_attribute(node: &mut NodeDef, name: &str, value: Value) {
    node.attr.insert(name.to_owned(), AttrValue { value: Some(value) });
}

pub(super) fn function_name(function: &FunctionDef) -> &str {
    function.signature.as_ref().map_or("", |signature| &signature.name)
}

/// Every node, those of functions too.
pub(super) fn all_nodes(def: &mut GraphDef) -> impl Iterator<Item = &mut NodeDef> {
    let functions = def.library.iter_mut().flat_map(|library| &mut library.function);
    def.node.iter_mut().chain(functions.flat_map(|function| &mut function.node_def))
}

/// Drops the values of constants, and keeps their types and shapes.
pub(super) fn drop_constants(def: &mut GraphDef) {
    for value in all_nodes(def).flat_map(|node| node.attr.values_mut()) {
        if let Some(Value::Tensor(tensor)) = &mut value.value {
            let (dtype, tensor_shape) = (tensor.dtype, tensor.tensor_shape.take());
            **tensor = TensorProto { dtype, tensor_shape, ..TensorProto::default() };
        }
    }
}

pub(super) struct Graph {
    pub def: GraphDef,
    nodes: HashMap<String, usize>,
    functions: HashMap<String, usize>,
}

/// What some fetches depend on.
#[derive(Default)]
pub(super) struct Walk<'a> {
    /// The nodes that run, in the graph's order. A fed one does not.
    pub nodes: Vec<&'a NodeDef>,
    /// The functions that they may call, at any depth.
    pub functions: Vec<&'a FunctionDef>,
    /// The positions of the feeds that were met.
    pub feeds: BTreeSet<usize>,
}

impl<'a> Walk<'a> {
    /// Its nodes, and all the nodes of its functions.
    pub fn all_nodes(&self) -> impl Iterator<Item = &'a NodeDef> {
        self.nodes.iter().copied().chain(self.functions.iter().flat_map(|f| &f.node_def))
    }

    /// The first op that is random or changes state.
    pub fn impure(&self) -> Option<&'a NodeDef> {
        self.all_nodes().find(|node| effects::is_impure(&node.op))
    }
}

impl Graph {
    pub fn new(def: GraphDef) -> Self {
        let nodes = def.node.iter().map(|node| node.name.clone()).zip(0..).collect();
        let functions = def.library.iter().flat_map(|library| &library.function);
        let functions = functions.map(|f| function_name(f).to_owned()).zip(0..).collect();
        Self { def, nodes, functions }
    }

    pub fn node(&self, name: &str) -> Option<&NodeDef> {
        self.nodes.get(name).map(|index| &self.def.node[*index])
    }

    pub fn function(&self, name: &str) -> Option<&FunctionDef> {
        self.def.library.as_ref()?.function.get(*self.functions.get(name)?)
    }

    /// Walks back from the tensors or ops `fetched`, stopping at the tensors `fed`.
    pub fn walk(&self, fed: &[&str], fetched: &[&str]) -> Walk<'_> {
        let fed: HashMap<_, usize> = fed.iter().map(|name| split(name)).zip(0..).collect();
        let (mut seen, mut feeds) = (BTreeSet::new(), BTreeSet::new());
        let mut pending = fetched.to_vec();
        while let Some(input) = pending.pop() {
            let Some(&index) = self.nodes.get(split(input).0) else { continue };
            let node = &self.def.node[index];
            // To wait for a fed op is still to run it, unless it is a placeholder.
            let can_be_fed = !is_control(input) || effects::is_placeholder(&node.op);
            if let Some(feed) = fed.get(&split(input)).filter(|_| can_be_fed) {
                feeds.insert(*feed);
            } else if seen.insert(index) {
                pending.extend(node.input.iter().map(String::as_str));
            }
        }
        let nodes: Vec<_> = seen.into_iter().map(|index| &self.def.node[index]).collect();
        Walk { functions: self.called_by(&nodes), nodes, feeds }
    }

    /// The functions that `nodes` may call, at any depth.
    pub fn called_by<'a>(&'a self, nodes: &[&'a NodeDef]) -> Vec<&'a FunctionDef> {
        let (mut seen, mut functions) = (BTreeSet::new(), Vec::new());
        let mut pending = nodes.to_vec();
        while let Some(node) = pending.pop() {
            let named = node.attr.values().flat_map(|value| match &value.value {
                Some(Value::Func(function)) => std::slice::from_ref(function),
                Some(Value::List(list)) => list.func.as_slice(),
                _ => &[],
            });
            for name in named.map(|function| &function.name).chain([&node.op]) {
                if let Some(function) = self.function(name).filter(|_| seen.insert(name)) {
                    functions.push(function);
                    pending.extend(&function.node_def);
                }
            }
        }
        functions
    }

    /// The kinds of op in `walk`, calls of functions apart.
    pub fn ops<'a>(&self, walk: &Walk<'a>) -> BTreeSet<&'a str> {
        let ops = walk.all_nodes().map(|node| node.op.as_str());
        ops.filter(|op| !self.functions.contains_key(*op)).collect()
    }

    /// A walk over every node.
    pub fn whole(&self) -> Walk<'_> {
        let nodes: Vec<_> = self.def.node.iter().collect();
        Walk { functions: self.called_by(&nodes), nodes, ..Walk::default() }
    }
}
