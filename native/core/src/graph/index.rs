//! A graph indexed by name, and walks through it.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::node::{function_name, is_control, split};
use super::purity::{self, Effect};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{FunctionDef, GraphDef, NodeDef};

/// The names of `starts`, and of every one of `nodes` that follows from them.
pub fn downstream<'a>(
    nodes: &'a [NodeDef],
    starts: impl Iterator<Item = &'a NodeDef>,
) -> HashSet<&'a str> {
    let mut consumers: HashMap<&str, Vec<&NodeDef>> = HashMap::new();
    for node in nodes {
        node.input.iter().for_each(|input| consumers.entry(split(input).0).or_default().push(node));
    }
    let (mut pending, mut seen) = (starts.collect::<Vec<_>>(), HashSet::new());
    while let Some(node) = pending.pop() {
        if seen.insert(node.name.as_str()) {
            pending.extend(consumers.get(node.name.as_str()).into_iter().flatten());
        }
    }
    seen
}

pub struct Graph {
    pub def: GraphDef,
    nodes: HashMap<String, usize>,
    functions: HashMap<String, usize>,
}

/// What some fetches depend on.
#[derive(Default)]
pub struct Walk<'a> {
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

    /// The one judgement of purity: an op that changes state, or else one that is random.
    pub fn effect(&self) -> Option<Effect> {
        let inner = self.functions.iter().flat_map(|function| {
            function.node_def.iter().filter(|node| !purity::advances_unused_seed(function, node))
        });
        let nodes = self.nodes.iter().copied().chain(inner);
        nodes.filter_map(Effect::of).min_by_key(|effect| !effect.changes_state())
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
            let can_be_fed = !is_control(input) || purity::is_placeholder(&node.op);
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
