//! Finds what is the same in every call, and drops what computes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::repeats::Repeats;
use super::{Pass, dropout, grappler, run};
use crate::base::shape::known_elements;
use crate::base::tensor::{DType, Tensor};
use crate::compile::net::{Id, MERGES, Net, Node, SWITCHES};
use crate::graph::purity;

/// A larger constant is an embedding table or the like, of which no changed copy is made.
const LARGEST_READ: usize = 256 << 20;
/// How many elements a constant may grow by, as it does under `Fill` or `Tile`.
const MOST_GROWTH: usize = 4 << 20;

const COPIES: [&str; 6] = [
    "Identity",
    "IdentityN",
    "StopGradient",
    "PreventGradient",
    "Snapshot",
    "PlaceholderWithDefault",
];

/// In the order that they run. Each writes ordinary TensorFlow ops.
const REWRITES: [(&str, Pass); 9] = [
    ("certain mask", dropout::certain_mask),
    ("full mask", dropout::full_mask),
    ("division by a root", grappler::division_by_root),
    ("division", grappler::division),
    ("adjacent literals", grappler::adjacent_literals),
    ("power", grappler::power),
    ("log of softmax", grappler::log_softmax),
    ("log1p", grappler::log1p),
    ("expm1", grappler::expm1),
];
/// Grappler spares a node these if it is itself fetched, and not through a copy.
const UNLESS_FETCHED: [(&str, Pass); 2] = [
    ("negated comparison", grappler::negated_comparison),
    ("extreme of a monotonic function", grappler::extreme_of_monotonic),
];

/// Folds what needs no TensorFlow, and rewrites the arithmetic as TensorFlow's optimiser does.
///
/// The net must still show which constants are variables, so this is not for one that was stored.
pub fn simplify(net: &mut Net) {
    let fetched = net.fetches.clone();
    let is_outer = |net: &Net, node: &Node| {
        node.after.is_empty() && node.outputs.iter().all(|output| net.can_cross(*output))
    };
    let is_unfetched = |net: &Net, node: &Node| {
        is_outer(net, node) && !node.outputs.iter().any(|output| fetched.contains(output))
    };
    bypass(net);
    while run(net, &REWRITES, is_outer) || run(net, &UNLESS_FETCHED, is_unfetched) {
        bypass(net);
    }
}

/// Bypasses copies, repeated constants and the TensorFlow 1 branches whose condition is constant,
/// turns reads of variables and known sizes into constants, and marks the values inside other
/// branches and loops.
fn bypass(net: &mut Net) {
    let mut repeats = Repeats::default();
    let mut same: HashMap<Id, Id> = HashMap::new();
    // The values and the nodes of branches that are never taken.
    let (mut dead, mut dead_nodes) = (HashSet::new(), HashSet::new());
    let mut depths = vec![0_usize; net.nodes.len()];
    for position in net.in_order((0..net.nodes.len()).collect()) {
        let mut node = std::mem::take(&mut net.nodes[position]);
        node.inputs.iter_mut().for_each(|input| *input = *same.get(input).unwrap_or(input));
        let alive: Vec<Id> = node.inputs.iter().copied().filter(|id| !dead.contains(id)).collect();
        let is_dead = if node.is(&MERGES) {
            // A loop's back edge, which comes later, cannot keep it alive.
            alive.iter().all(|input| net.is_back_edge(*input))
        } else {
            alive.len() < node.inputs.len() || node.awaited.iter().any(|at| dead_nodes.contains(at))
        };
        let producers = alive.iter().filter_map(|input| net.values[*input].producer);
        let depth = producers.chain(node.awaited.iter().copied()).map(|at| depths[at]).max();
        let depth = depth.unwrap_or(0);
        let condition = node.inputs.get(1).and_then(|input| net.constant(*input)?.flag());
        match (condition, alive.as_slice()) {
            _ if is_dead => {
                dead.extend(&node.outputs);
                dead_nodes.insert(position);
            }
            (Some(taken), [data, _]) if depth == 0 && node.is(&SWITCHES) => {
                same.insert(node.outputs[usize::from(taken)], *data);
                dead.insert(node.outputs[usize::from(!taken)]);
            }
            (_, [only]) if depth == 0 && node.is(&MERGES) => {
                same.insert(node.outputs[0], *only);
            }
            _ => depths[position] = depth_after(net, &node, depth),
        }
        let is_inner = depths[position] > 0;
        for output in &node.outputs {
            net.values[*output].is_inner = is_inner || is_array_state(&node);
        }
        let is_outer = !is_inner && depth == 0 && !dead_nodes.contains(&position);
        let copied = if is_outer { copied(net, &node) } else { Vec::new() };
        for (output, input) in node.outputs.iter().zip(copied) {
            if !net.feeds.contains(output) {
                same.insert(*output, input);
                net.values[input].shape = merged(net, input, *output);
            }
        }
        net.nodes[position] = node;
        if is_outer {
            fold(net, position);
            for pair in net.nodes[position].outputs.iter().zip(repeats.originals(net, position)) {
                same.entry(*pair.0).or_insert(pair.1);
            }
        }
    }
    let inputs = net.nodes.iter_mut().flat_map(|node| &mut node.inputs);
    inputs.chain(&mut net.fetches).for_each(|id| *id = *same.get(id).unwrap_or(id));
    let is_inner = |position: usize| depths[position] > 0;
    find_checks(net, is_inner, &dead_nodes);
    for node in &mut net.nodes {
        node.after = node.awaited.iter().copied().filter(|position| is_inner(*position)).collect();
    }
}

/// How many branches and loops lie around the outputs of a node whose inputs lie in `depth`.
fn depth_after(net: &Net, node: &Node, depth: usize) -> usize {
    match node.op.trim_start_matches("Ref") {
        "Enter" => depth + 1,
        "Switch" if net.condition(node).is_some() => depth + 1,
        "Merge" if net.ends_branches(node) => depth.saturating_sub(1),
        "Exit" => depth.saturating_sub(1),
        _ => depth,
    }
}

/// Whether its outputs stand for the state of a `TensorArray`, which lasts for one run.
fn is_array_state(node: &Node) -> bool {
    let reads = ["Gather", "Read", "Size", "Concat"];
    node.op.strip_prefix("TensorArray").is_some_and(|op| !reads.iter().any(|r| op.starts_with(r)))
}

/// The inputs that a node hands on unchanged, in the order of its outputs.
fn copied(net: &Net, node: &Node) -> Vec<Id> {
    let (Some(&input), Some(&output)) = (node.inputs.first(), node.outputs.first()) else {
        return Vec::new();
    };
    let by_one = |&(x, one): &(Id, Id)| {
        net.scalar(one) == Some(1.0)
            && (net.rank(one) == Some(0) || net.rank(x) > Some(0))
            // A literal times a variable must not pass for a literal.
            && (grappler::is_literal(net, one) || !grappler::is_literal(net, x))
    };
    let by_zero = |&(x, zero): &(Id, Id)| grappler::uniform(net, zero, x) == Some(0.0);
    let is_copy = match node.op.as_str() {
        // It stays as the constant's producer, to show that this is no literal.
        "PlaceholderWithDefault" if net.constant(input).is_some() => false,
        _ if node.is(&COPIES) => return node.inputs.clone(),
        "Cast" => net.values[input].dtype == net.values[output].dtype,
        "Transpose" => net.integers(node.inputs[1]).is_some_and(|order| {
            net.rank(input) == Some(order.len()) && order.iter().zip(0..).all(|(a, b)| *a == b)
        }),
        "Reshape" => net.sizes_of(input).is_some_and(|own| net.reshapes_to(node.inputs[1], &own)),
        "Mul" => return Vec::from_iter(node.either_way().find(by_one).map(|(x, _)| x)),
        "RealDiv" => by_one(&(input, node.inputs[1])),
        "Add" | "AddV2" => return Vec::from_iter(node.either_way().find(by_zero).map(|(x, _)| x)),
        _ => false,
    };
    if is_copy { vec![input] } else { Vec::new() }
}

/// All that is known of the shape of two values that are the same.
fn merged(net: &Net, a: Id, b: Id) -> Option<Vec<Option<usize>>> {
    match (net.shape(a), net.shape(b)) {
        (Some(a), Some(b)) if a.len() == b.len() => {
            Some(a.iter().zip(b).map(|(a, b)| a.or(*b)).collect())
        }
        (a, b) => a.or(b).map(<[_]>::to_vec),
    }
}

fn fold(net: &mut Net, position: usize) {
    refine_reshape(net, position);
    let node = &net.nodes[position];
    let read =
        node.inputs.first().filter(|_| node.is(&["ReadVariableOp", "PlaceholderWithDefault"]));
    let read = read.and_then(|handle| net.constant(*handle)).cloned();
    for output in node.outputs.clone() {
        let is_open = net.position(output).is_some();
        if let Some(constant) = read.clone().or_else(|| known(net, output)).filter(|_| is_open) {
            net.set_constant(output, constant);
        }
    }
}

/// Adds to the shape of a reshape's result the sizes that folding has brought to light.
fn refine_reshape(net: &mut Net, position: usize) -> Option<()> {
    let node = Some(&net.nodes[position]).filter(|node| node.op == "Reshape")?;
    let (target, output) = (net.elements(node.inputs[1])?, node.outputs[0]);
    for (size, wanted) in net.values[output].shape.as_mut()?.iter_mut().zip(target) {
        *size = size.or_else(|| wanted.known()?.try_into().ok());
    }
    Some(())
}

/// The value of a computed shape, if all of it is known.
fn known(net: &Net, value: Id) -> Option<Tensor> {
    let dtype = net.values[value].dtype.filter(|t| matches!(t, DType::Int32 | DType::Int64))?;
    let shape: Vec<usize> = net.shape(value)?.iter().copied().collect::<Option<_>>()?;
    let sizes = net.elements(value)?.into_iter().map(|size| size.known());
    let sizes: Vec<i64> = sizes.collect::<Option<_>>()?;
    if dtype == DType::Int64 {
        return Some(Tensor::of(shape, sizes));
    }
    let sizes: Option<Vec<i32>> = sizes.into_iter().map(|size| size.try_into().ok()).collect();
    Some(Tensor::of(shape, sizes?))
}

/// Lists the nodes that others wait for, and that may fail. In a graph that changes no state, it
/// does not matter when they run.
fn find_checks(net: &mut Net, is_inner: impl Fn(usize) -> bool, dead: &HashSet<usize>) {
    let is_idle = |node: &Node| {
        let passes = |condition: &Id| net.constant(*condition).and_then(Tensor::flag) == Some(true);
        node.is(&["NoOp", "Const", "ReadVariableOp", "ResourceGather"])
            || node.is(&COPIES)
            || node.is(&SWITCHES)
            || purity::is_placeholder(&node.op)
            || purity::is_variable(&node.op)
            || (node.op == "Assert" && node.inputs.first().is_some_and(passes))
            || (!node.outputs.is_empty()
                && node.outputs.iter().all(|id| net.position(*id).is_none()))
    };
    let mut checks: BTreeSet<usize> = net.checks.iter().copied().collect();
    for (_, node) in net.nodes.iter().enumerate().filter(|(at, _)| !dead.contains(at)) {
        let awaited = node.awaited.iter().filter(|at| !is_inner(**at) && !dead.contains(at));
        checks.extend(awaited);
        // A copy that is waited for stands for the op behind it.
        let copies = node.awaited.iter().map(|at| &net.nodes[*at]).filter(|node| node.is(&COPIES));
        let behind = copies.flat_map(|copy| &copy.inputs).filter_map(|id| net.position(*id));
        checks.extend(behind.filter(|at| !is_inner(*at) && !dead.contains(at)));
    }
    net.checks =
        checks.into_iter().filter(|at| !dead.contains(at) && !is_idle(&net.nodes[*at])).collect();
}

/// The values that depend on constants alone and that a call needs, for TensorFlow to compute.
pub fn computable(net: &Net, mut is_stateless: impl FnMut(&str) -> bool) -> Vec<Id> {
    let (mut computable, mut wanted) = (HashSet::<Id>::new(), BTreeSet::<Id>::new());
    for position in net.live() {
        let node = &net.nodes[position];
        let is_ready = |input: &Id| match net.constant(*input) {
            Some(constant) => constant.bytes() <= LARGEST_READ && !net.values[*input].is_inner,
            None => computable.contains(input),
        };
        let size = |id: &Id| net.shape(*id).map_or(0, known_elements);
        let read = node.inputs.iter().map(size).fold(MOST_GROWTH, usize::saturating_add);
        let is_constant = !node.inputs.is_empty()
            && node.inputs.iter().all(is_ready)
            && node.outputs.iter().all(|id| net.can_cross(*id))
            && (node.op == "ResourceGather"
                || (node.outputs.iter().all(|id| size(id) <= read) && is_stateless(&node.op)));
        if is_constant && !node.outputs.is_empty() {
            computable.extend(&node.outputs);
        } else {
            wanted.extend(node.inputs.iter().filter(|input| computable.contains(*input)));
        }
    }
    wanted.extend(net.fetches.iter().filter(|fetch| computable.contains(*fetch)));
    wanted.into_iter().collect()
}
