//! Splits a net into stages, which run on TensorFlow and on the second engine in turn.

use std::collections::{BTreeMap, HashMap};

use crate::graph::net::{Id, Net, Node};

/// A region is worth its edges if it does this many multiplications for each element on them.
const WORK_PER_ELEMENT: f64 = 8.0;
/// What an unknown size counts as, the batch's apart.
const USUAL_SIZE: f64 = 64.0;

/// The stage of each live node. Even stages are TensorFlow's, and any may be empty.
pub struct Stages(pub BTreeMap<usize, usize>);

impl Stages {
    /// Gives the second engine the `covered` nodes. If `must_pay`, a region that does too little
    /// to pay for its edges with TensorFlow is left out.
    pub fn new(net: &Net, covered: impl Fn(usize) -> bool, must_pay: bool) -> Self {
        let mut is_taken: BTreeMap<usize, bool> =
            net.live().into_iter().map(|position| (position, covered(position))).collect();
        loop {
            let stages = Self::earliest(net, &is_taken);
            let unpaid = if must_pay { stages.unpaid(net) } else { Vec::new() };
            if unpaid.is_empty() {
                return stages;
            }
            is_taken.extend(unpaid.into_iter().map(|position| (position, false)));
        }
    }

    /// The stage that computes a value; `None` for a feed, a constant and what was fused away.
    pub fn of(&self, net: &Net, value: Id) -> Option<usize> {
        self.0.get(&net.position(value)?).copied()
    }

    fn earliest(net: &Net, is_taken: &BTreeMap<usize, bool>) -> Self {
        let mut stages = Self(BTreeMap::new());
        // A loop's back edges take further rounds.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (position, is_taken) in is_taken {
                let node = &net.nodes[*position];
                let inputs = node.inputs.iter().filter_map(|input| stages.of(net, *input));
                let after = node.after.iter().filter_map(|at| stages.0.get(at).copied());
                let ready = inputs.chain(after).max().unwrap_or(0);
                let stage = ready + usize::from((ready % 2 == 1) != *is_taken);
                // No graph needs more, but a cycle through both engines would count for ever.
                let stage = stage.min(2 * net.nodes.len() + usize::from(*is_taken));
                has_changed |= stages.0.insert(*position, stage) != Some(stage);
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
                    Some((producer, other)) if other % 2 != stage % 2 => {
                        edges.push((if stage % 2 == 1 { *reader } else { producer }, *input));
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
        let taken = || self.0.iter().filter(|(_, stage)| *stage % 2 == 1).map(|(at, _)| *at);
        for position in taken() {
            if let Some(balance) = balances.get_mut(&regions.find(position)) {
                *balance += work(net, &net.nodes[position]);
            }
        }
        taken().filter(|at| balances.get(&regions.find(*at)).is_some_and(|b| *b < 0.0)).collect()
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
        "_Linear" | "Conv2D" | "Conv3D" | "DepthwiseConv2dNative" | "Conv2DBackpropInput" => {
            elements(net, second) / width(output)
        }
        "Einsum" | "_Attention" => width(first),
        _ if node.is(&super::products::PRODUCTS) => width(first),
        // A recurrent layer applies all its weights at each step.
        "_LSTM" | "_GRU" => {
            let weights = node.inputs.iter().filter(|input| net.constant(**input).is_some());
            return USUAL_SIZE * weights.map(|input| elements(net, *input)).sum::<f64>();
        }
        _ => 0.0,
    };
    elements(net, output) * per_output
}
