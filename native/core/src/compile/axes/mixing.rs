//! Finds a node that combines the rows of a call, on the way to a fetch.
//!
//! A finding makes every row run alone, so it must be sure. Silence proves nothing: running some
//! rows alone catches the rest.

use super::branches::Branches;
use super::ops::{self, Fate};
use super::{Axes, Name, Source};
use crate::base::tensor::DType;
use crate::compile::net::{Id, Net, Node, Size};

/// Where the rows behind a value were combined.
#[derive(Clone, Copy)]
struct Origin<'a> {
    node: &'a Node,
    /// Whether the rows' own data decided which of them meet, as a category does.
    is_by_data: bool,
    /// How many of the branches around the value lie around that node too.
    depth: usize,
}

/// The node, as `name (op)`. `batched` tells for each feed whether its first axis is the rows.
pub fn combined_by(net: &Net, batched: &[bool]) -> Option<String> {
    let (axes, branches) = (Axes::of(net, batched), Branches::of(net, batched));
    let mut origins = vec![None; net.values.len()];
    for node in net.live().into_iter().map(|position| &net.nodes[position]) {
        let carried = if net.ends_branches(node) {
            out_of_branches(net, &branches, node, &origins)
        } else {
            let carried = node.inputs.iter().enumerate().filter_map(|(input, id)| {
                origins[*id].filter(|origin| carries(net, &axes, node, input, origin))
            });
            carried.min_by_key(|origin| origin.depth)
        };
        for (output, value) in node.outputs.iter().enumerate() {
            let depth = branches.around(*value).len();
            let origin = carried.or_else(|| origin(net, &axes, node, output, depth));
            origins[*value] = origin.map(|at| Origin { depth: at.depth.min(depth), ..at });
        }
    }
    let Origin { node, .. } = net.fetches.iter().find_map(|fetch| origins[*fetch])?;
    Some(format!("{} ({})", node.shown_name(), node.op))
}

/// What passes a `Merge`. A branch for training may well combine rows, and is never taken.
fn out_of_branches<'a>(
    net: &Net,
    branches: &Branches,
    merge: &Node,
    origins: &[Option<Origin<'a>>],
) -> Option<Origin<'a>> {
    let is_in_all = merge.inputs.iter().all(|input| origins[*input].is_some());
    let passing = |input: &Id| {
        let around = branches.around(*input);
        let Some(&branch) = around.last() else { return origins[*input] };
        let is_sure = |origin: &Origin| {
            is_in_all || origin.depth < around.len() || branches.can_take(net, branch)
        };
        origins[branch.condition].or(origins[*input].filter(is_sure))
    };
    merge.inputs.iter().filter_map(passing).min_by_key(|origin| origin.depth)
}

fn origin<'a>(
    net: &Net,
    axes: &Axes,
    node: &'a Node,
    output: usize,
    depth: usize,
) -> Option<Origin<'a>> {
    let mut fates = axes.fates(net, node, output);
    fates.retain(|(name, _)| name.spans_rows());
    let is_data = |id: &Id| axes.sources[*id] == Source::OwnRow && axes.spans_rows(*id);
    let is_by_data = fates.iter().any(
        |(_, fate)| matches!(fate, Fate::Addressed { by, .. } if node.inputs.get(*by).is_some_and(is_data)),
    );
    let names = axes.names[node.outputs[output]].iter();
    let pairs_rows =
        ops::is_product(node) && names.filter(|(_, name)| name.spans_rows()).count() > 1;
    // Row numbers can keep the rows apart in a sum over all of them, as in a one-hot product. The
    // result then needs an open axis for the rows.
    let is_open = net.shape(node.outputs[output]).is_none_or(|sizes| sizes.contains(&None));
    let may_keep_apart = axes.input_source(node) == Source::Positions
        && (!fates.contains(&(Name::Batch, Fate::Combined))
            || is_open && (ops::is_product(node) || node.op == "Sum"));
    let combines =
        (pairs_rows || fates.iter().any(|(_, fate)| *fate == Fate::Combined)) && !may_keep_apart;
    let moves =
        fates.iter().any(|at| matches!(at, (_, Fate::Picked) | (Name::Batch, Fate::Moved(_))))
            && node.inputs.first().is_some_and(is_data)
            && !axes.has_fixed_batch(net);
    (is_by_data || combines || moves || counts_entries(net, axes, node)).then_some(Origin {
        node,
        is_by_data,
        depth,
    })
}

/// Whether it makes a float of how many items a mask selected.
fn counts_entries(net: &Net, axes: &Axes, node: &Node) -> bool {
    let (true, &[count]) = (node.op == "Cast", &node.inputs[..]) else { return false };
    let is_selected = |value: Id, axis: usize| {
        axes.name(value, axis) == Some(Name::Entries) && net.made_by(value, &["Reshape"]).is_none()
    };
    node.outputs.iter().any(|output| is_float(net, *output))
        && match net.made_by(count, &["Size"]) {
            Some(size) => size.inputs.iter().any(|of| is_selected(*of, 0)),
            None => {
                matches!(net.elements(count).as_deref(), Some(&[Size::Of(of, axis)]) if is_selected(of, axis))
            }
        }
}

fn is_float(net: &Net, value: Id) -> bool {
    net.values[value].dtype.is_some_and(DType::is_float)
}

/// Whether combined values at an input reach the outputs. Combined integers mostly give the
/// longest length or the rows' offsets, so as a size, or an index into the rows, they go no further.
fn carries(net: &Net, axes: &Axes, node: &Node, input: usize, origin: &Origin) -> bool {
    let reads_floats = |node: &Node| node.inputs.first().is_some_and(|first| is_float(net, *first));
    let value = node.inputs[input];
    let picks_a_value = || {
        let is_table = axes.sources[node.inputs[0]] == Source::NoRow;
        is_table && is_float(net, node.outputs[0]) || origin.node.is(&["ArgMax", "ArgMin"])
    };
    match node.op.as_str() {
        _ if ops::reads_only_shapes(node) => false,
        "Reshape" | "Squeeze" | "ExpandDims" => input == 0,
        "Switch" => true,
        "Case" | "If" | "StatelessCase" | "StatelessIf" if input == 0 => true,
        _ if ops::is_gather(node) && input == 1 && picks_a_value() => true,
        _ => {
            is_float(net, value)
                || net
                    .producer(value)
                    .is_some_and(|source| source.op != "Cast" && reads_floats(source))
                || ops::is_elementwise(node)
                || (origin.is_by_data && input == 0)
        }
    }
}
