//! Writes a stage as a routine of our own ops.

mod assertions;
mod ops;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use self::assertions::drop_messages;
use super::net::{Id, Net, Node};
use super::partition::Runner;
use crate::kernel::{Op, Routine, Step, Table};
use crate::{Error, Result};

/// Columns and lists have this rank. ONNX Runtime is better at images and sequences of vectors.
const HIGHEST_RANK: usize = 2;

/// Whether we have an op for a node.
pub fn covers(net: &Net, node: &Node) -> bool {
    let is_inner = |value: &Id| net.values[*value].is_inner;
    node.after.is_empty()
        && !node.inputs.iter().chain(&node.outputs).any(is_inner)
        && (is_table(net, node) || looked_up(net, node).is_some() || ops::find(net, node).is_some())
}

/// Gives the kernels the nodes of ONNX Runtime's that they can reach with no other runner between.
///
/// That spares a call many small stages, and ONNX Runtime the empty lists and the large integers
/// that it would decline.
pub fn extend(net: &Net, runners: &mut BTreeMap<usize, Runner>) {
    for position in Vec::from_iter(runners.keys().copied()) {
        let node = &net.nodes[position];
        let mut producers = node.inputs.iter().filter_map(|input| net.position(*input));
        if runners[&position] == Runner::OnnxRuntime
            && producers.all(|producer| runners[&producer] == Runner::Kernels)
            && node.outputs.iter().all(|output| net.rank(*output) <= Some(HIGHEST_RANK))
            && covers(net, node)
        {
            runners.insert(position, Runner::Kernels);
        }
    }
}

/// The routine that runs `nodes` for `outputs`, and the values that it must be given.
pub fn stage(net: &Net, nodes: &[usize], outputs: &[Id]) -> Result<(Routine, Vec<Id>)> {
    let mut tables: HashMap<Id, Arc<Table>> = HashMap::new();
    let mut steps = Vec::new();
    for node in nodes.iter().map(|at| &net.nodes[*at]).filter(|node| !is_table(net, node)) {
        let failed = |reason: &str| Error::Model(format!("{}: {reason}", node.shown()));
        let (op, inputs) = match looked_up(net, node) {
            Some(handle) => {
                if let Entry::Vacant(entry) = tables.entry(handle) {
                    let content = &net.tables[&handle];
                    let table = Table::new(&content.keys, &content.values);
                    entry.insert(Arc::new(table.map_err(|reason| failed(&reason))?));
                }
                (Op::Lookup(Arc::clone(&tables[&handle])), &node.inputs[1..])
            }
            None => {
                (ops::find(net, node).ok_or_else(|| failed("it has no kernel"))?, &node.inputs[..])
            }
        };
        let (inputs, outputs) = (inputs.to_vec(), node.outputs.clone());
        steps.push(Step { op, place: node.shown(), inputs, outputs });
    }
    let computed: BTreeSet<Id> = steps.iter().flat_map(|step| step.outputs.clone()).collect();
    let read: BTreeSet<Id> = steps.iter().flat_map(|step| step.inputs.clone()).collect();
    let given: Vec<Id> =
        read.difference(&computed).copied().filter(|id| net.constant(*id).is_none()).collect();
    let values: Vec<Id> = read.union(&computed).copied().collect();
    let slots = |ids: &[Id]| ids.iter().map(|id| values.partition_point(|at| at < id)).collect();
    for step in &mut steps {
        (step.inputs, step.outputs) = (slots(&step.inputs), slots(&step.outputs));
    }
    let constants = values.iter().map(|value| net.constant(*value).cloned()).collect();
    Ok((Routine::new(constants, slots(&given), steps, slots(outputs)), given))
}

/// Whether a node only gives the handle of a table whose content is known.
fn is_table(net: &Net, node: &Node) -> bool {
    node.outputs.first().is_some_and(|handle| net.tables.contains_key(handle))
}

/// The handle of the table that a node looks keys up in, if its content is known.
fn looked_up(net: &Net, node: &Node) -> Option<Id> {
    let handle = node.inputs.first().copied().filter(|_| node.op == "LookupTableFindV2");
    handle.filter(|handle| net.tables.contains_key(handle))
}
