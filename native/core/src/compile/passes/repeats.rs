//! Finds the weights that a graph reads or prepares more than once, as an unrolled loop does.

use std::collections::{HashMap, HashSet};

use super::grappler::is_literal;
use crate::compile::net::{Distinct, Id, Net};
use crate::graph::purity::is_variable;

/// The ops with which layers prepare their weights. They are matched before they are computed, so
/// that the copies never exist.
#[rustfmt::skip]
const PREPARATIONS: [&str; 12] = [
    "AddV2", "Cast", "ConcatV2", "ExpandDims", "Mul", "Pack", "Reshape", "Slice", "Split", "Squeeze",
    "StridedSlice", "Transpose",
];

/// The values seen so far that are the same in every call.
#[derive(Default)]
pub struct Repeats {
    /// Literals apart from the others, since Grappler treats them differently.
    constants: [Distinct<Id>; 2],
    /// The positions of preparations, by their inputs.
    preparations: HashMap<Vec<Id>, Vec<usize>>,
    prepared: HashSet<Id>,
}

impl Repeats {
    /// For each output of a node, the first value that is sure to equal it; at worst, itself.
    pub fn originals(&mut self, net: &Net, position: usize) -> Vec<Id> {
        let node = &net.nodes[position];
        let is_fixed = |id: &Id| net.constant(*id).is_some() || self.prepared.contains(id);
        let is_open = |id: &Id| net.position(*id).is_some();
        if node.is(&PREPARATIONS)
            && node.inputs.iter().all(is_fixed)
            && node.outputs.iter().all(is_open)
        {
            self.prepared.extend(&node.outputs);
            let alike = self.preparations.entry(node.inputs.clone()).or_default();
            alike.push(position);
            let mut alike = alike.iter().map(|at| &net.nodes[*at]);
            let first = alike.find(|other| other.op == node.op && other.attr == node.attr);
            return first.unwrap_or(node).outputs.clone();
        }
        let original = |id: &Id| match net.constant(*id).filter(|_| !is_variable(&node.op)) {
            Some(constant) => {
                self.constants[usize::from(is_literal(net, *id))].first(constant, *id)
            }
            None => *id,
        };
        node.outputs.iter().map(original).collect()
    }
}
