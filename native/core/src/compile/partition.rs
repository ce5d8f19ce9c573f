//! Splits a net into stages, each of which one engine runs.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::net::{Id, Net, Node};
use super::passes::products::PRODUCTS;

/// A region is worth its edges if it does this many multiplications for each element on them.
const WORK_PER_ELEMENT: f64 = 8.0;
/// What an unknown size counts as, the batch's apart.
const USUAL_SIZE: f64 = 64.0;

/// What runs a stage.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Runner {
    TensorFlow,
    /// Our own ops.
    Kernels,
    OnnxRuntime,
}

/// A stage's place in the order. In each round the runners take turns, and any may have no nodes.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Turn {
    round: usize,
    pub runner: Runner,
}

impl Turn {
    pub fn is_translated(self) -> bool {
        self.runner != Runner::TensorFlow
    }
}

/// The stage of each live node.
#[derive(Clone)]
pub struct Stages(pub BTreeMap<usize, Turn>);

impl Stages {
    /// Gives each node to its runner, as early as can be. If `must_pay`, a translated region that
    /// does too little to pay for its edges with TensorFlow is left to TensorFlow.
    pub fn new(net: &Net, mut runners: BTreeMap<usize, Runner>, must_pay: bool) -> Self {
        loop {
            let stages = Self::earliest(net, &runners);
            let unpaid = if must_pay { stages.unpaid(net) } else { Vec::new() };
            if unpaid.is_empty() {
                return stages;
            }
            runners.extend(unpaid.into_iter().map(|position| (position, Runner::TensorFlow)));
        }
    }

    /// The stage that computes a value; `None` for a feed, a constant and what was fused away.
    pub fn of(&self, net: &Net, value: Id) -> Option<Turn> {
        self.0.get(&net.position(value)?).copied()
    }

    /// The positions of the nodes that TensorFlow does not run.
    pub fn translated(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter(|(_, turn)| turn.is_translated()).map(|(position, _)| *position)
    }

    /// The positions of the nodes of each stage that has any.
    pub fn members(&self) -> BTreeMap<Turn, Vec<usize>> {
        let mut members: BTreeMap<Turn, Vec<usize>> = BTreeMap::new();
        self.0.iter().for_each(|(node, turn)| members.entry(*turn).or_default().push(*node));
        members
    }

    fn earliest(net: &Net, runners: &BTreeMap<usize, Runner>) -> Self {
        let mut stages = Self(BTreeMap::new());
        // A loop's back edges take further passes.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (&position, &runner) in runners {
                let node = &net.nodes[position];
                let inputs = node.inputs.iter().filter_map(|input| stages.of(net, *input));
                let after = node.after.iter().filter_map(|at| stages.0.get(at).copied());
                let ready = inputs.chain(after).max();
                let round = ready.map_or(0, |at| at.round + usize::from(at.runner > runner));
                // No graph needs more, but a cycle through two engines would count for ever.
                let turn = Turn { round: round.min(net.nodes.len()), runner };
                has_changed |= stages.0.insert(position, turn) != Some(turn);
            }
        }
        stages
    }

    /// The nodes of the regions that touch TensorFlow's nodes and do too little.
    fn unpaid(&self, net: &Net) -> Vec<usize> {
        let mut regions = Regions((0..net.nodes.len()).collect());
        let mut edges = Vec::new();
        for (reader, stage) in &self.0 {
            for input in &net.nodes[*reader].inputs {
                match net.position(*input).map(|producer| (producer, self.0[&producer])) {
                    Some((producer, other)) if other.is_translated() != stage.is_translated() => {
                        edges
                            .push((if stage.is_translated() { *reader } else { producer }, *input));
                    }
                    Some((producer, other)) if other == *stage => regions.join(producer, *reader),
                    _ => {}
                }
            }
        }
        let mut edges: Vec<_> = edges.into_iter().map(|(at, id)| (regions.find(at), id)).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut balances: HashMap<usize, f64> = HashMap::new();
        for (region, value) in edges {
            *balances.entry(region).or_default() -= WORK_PER_ELEMENT * elements(net, value);
        }
        for position in self.translated() {
            if let Some(balance) = balances.get_mut(&regions.find(position)) {
                *balance += work(net, &net.nodes[position]);
            }
        }
        self.translated()
            .filter(|at| balances.get(&regions.find(*at)).is_some_and(|b| *b < 0.0))
            .collect()
    }
}

/// Sets of nodes, each named by one of its members.
struct Regions(Vec<usize>);

impl Regions {
    fn find(&mut self, mut node: usize) -> usize {
        while self.0[node] != node {
            self.0[node] = self.0[self.0[node]];
            node = self.0[node];
        }
        node
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a] = b;
    }
}

/// About how many elements a value has for each row.
fn elements(net: &Net, value: Id) -> f64 {
    let size = |(axis, size): (usize, &Option<usize>)| match size {
        Some(size) => *size as f64,
        None if axis == 0 => 1.0,
        None => USUAL_SIZE,
    };
    net.shape(value).unwrap_or_default().iter().enumerate().map(size).product()
}

/// About how many multiplications a node does for each row. Other work gains too little to count.
pub fn work(net: &Net, node: &Node) -> f64 {
    let (Some(&output), &[first, second, ..]) = (node.outputs.first(), &node.inputs[..]) else {
        return 0.0;
    };
    let width = |value: Id| net.channels(value).map_or(USUAL_SIZE, |size| size.max(1) as f64);
    let per_output = match node.op.as_str() {
        "_Linear" if node.int("leading").is_some() => elements(net, second) / width(second),
        "_Linear" | "Conv2D" | "Conv3D" | "DepthwiseConv2dNative" | "Conv2DBackpropInput" => {
            elements(net, second) / width(output)
        }
        "Einsum" | "_Attention" => width(first),
        _ if node.is(&PRODUCTS) => width(first),
        // A recurrent layer applies all its weights at each step.
        "_LSTM" | "_GRU" => {
            let weights = node.inputs.iter().filter(|input| net.constant(**input).is_some());
            return USUAL_SIZE * weights.map(|input| elements(net, *input)).sum::<f64>();
        }
        _ => 0.0,
    };
    elements(net, output) * per_output
}
