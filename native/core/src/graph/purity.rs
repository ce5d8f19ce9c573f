//! What an op does besides computing its outputs, told from its name.

use std::collections::HashSet;
use std::fmt;

use super::node::{is_control, split};
use crate::codec::proto::{FunctionDef, NodeDef};

/// Why running a node again, or not at all, can change a result.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// The node draws random numbers.
    Random(String),
    /// The node writes a variable, a table or a file, or reads what others write.
    ChangesState(String),
}

impl Effect {
    /// The effect of `node` itself, not of functions that it calls.
    pub fn of(node: &NodeDef) -> Option<Self> {
        if changes_state(&node.op) {
            return Some(Self::ChangesState(named(node)));
        }
        is_random(&node.op).then(|| Self::Random(named(node)))
    }

    /// The effect of `node` if it draws numbers, from a seed of its own or from one that it is given.
    pub fn of_drawing(node: &NodeDef) -> Option<Self> {
        let op = node.op.trim_start_matches("Stateless");
        (is_random(op) && !op.contains("GetKeyCounter") && !op.ends_with("GetAlg"))
            .then(|| Self::Random(named(node)))
    }

    pub fn changes_state(&self) -> bool {
        matches!(self, Self::ChangesState(_))
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Random(node) => write!(f, "is random in {node}"),
            Self::ChangesState(node) => write!(f, "changes state in {node}"),
        }
    }
}

fn named(node: &NodeDef) -> String {
    format!("{} ({})", node.name, node.op)
}

/// A stateless op's numbers depend on its inputs alone.
fn is_random(op: &str) -> bool {
    #[rustfmt::skip]
    const PARTS: [&str; 13] = [
        "Random", "TruncatedNormal", "Multinomial", "CandidateSampler", "Rng", "StatefulUniform",
        "StatefulStandardNormal", "SampleDistortedBoundingBox", "FractionalAvgPool",
        "FractionalMaxPool", "NonDeterministicInts", "ShuffleDataset", "SamplingDataset",
    ];
    !op.starts_with("Stateless") && PARTS.iter().any(|part| op.contains(part))
}

pub fn changes_state(op: &str) -> bool {
    #[rustfmt::skip]
    const STARTS: [&str; 32] = [
        "Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter",
        "ResourceStridedSliceAssign", "StridedSliceAssign", "CountUpTo", "ResourceCountUpTo",
        "Destroy", "LookupTableInsert", "LookupTableRemove", "LookupTableImport", "InitializeTable",
        "Queue", "Reader", "IteratorGetNext", "MakeIterator", "Accumulator", "Barrier", "Stage",
        "Unstage", "Save", "Restore", "MergeV2Checkpoints", "WriteFile", "Timestamp", "PyFunc",
        "EagerPyFunc", "BoostedTreesUpdate", "BoostedTreesDeserialize",
    ];
    // `ScatterNd` alone builds a new tensor; the others write to a variable.
    let scatters =
        op.starts_with("Scatter") && op != "ScatterNd" && op != "ScatterNdNonAliasingAdd";
    scatters || STARTS.iter().any(|start| op.starts_with(start))
}

/// Whether `node` writes the seed of random numbers that no result of its `function` follows from.
/// Keras 3 draws a recurrent layer's dropout masks even for inference, and then ignores them.
pub fn advances_unused_seed(function: &FunctionDef, node: &NodeDef) -> bool {
    let Some(seed) = node.input.first().filter(|_| node.op == "AssignVariableOp") else {
        return false;
    };
    let mut reached = HashSet::from([split(seed).0]);
    let mut draws = false;
    loop {
        let is_reached = |input: &String| !is_control(input) && reached.contains(split(input).0);
        let is_next =
            |at: &&NodeDef| !reached.contains(at.name.as_str()) && at.input.iter().any(is_reached);
        let next: Vec<&NodeDef> = function.node_def.iter().filter(is_next).collect();
        if next.is_empty() {
            return draws && !function.ret.values().any(is_reached);
        }
        draws |= next.iter().any(|at| at.op.starts_with("StatelessRandom"));
        reached.extend(next.iter().map(|at| at.name.as_str()));
    }
}

/// Whether it is run for what it may refuse, even if nothing uses its output.
pub fn is_check(op: &str) -> bool {
    matches!(op, "Assert" | "CheckNumerics" | "CheckNumericsV2")
}

/// Whether it holds a variable.
pub fn is_variable(op: &str) -> bool {
    matches!(op, "VarHandleOp" | "Variable" | "VariableV2")
}

/// Whether it must be fed.
pub fn is_placeholder(op: &str) -> bool {
    matches!(op, "Placeholder" | "PlaceholderV2")
}
