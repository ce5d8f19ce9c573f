//! Finds a node that combines the rows of a call, on the way to a fetch.
//!
//! A finding makes every row run alone, so it must be sure. Silence proves nothing: running some
//! rows alone catches the rest.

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
}

/// The node, as `name (op)`. `batched` tells for each feed whether its first axis is the rows.
pub fn combined_by(net: &Net, batched: &[bool]) -> Option<String> {
    let (axes, mut origins) = (Axes::of(net, batched), vec![None; net.values.len()]);
    for node in net.live().into_iter().map(|position| &net.nodes[position]) {
        let mut inputs = node.inputs.iter().enumerate();
        let carried =
            inputs.find_map(|(input, id)| origins[*id].filter(|at| carries(net, node, input, at)));
        for (output, value) in node.outputs.iter().enumerate() {
            origins[*value] = carried.or_else(|| origin(net, &axes, node, output));
        }
    }
    let Origin { node, .. } = net.fetches.iter().find_map(|fetch| origins[*fetch])?;
    Some(format!("{} ({})", node.shown_name(), node.op))
}

fn origin<'a>(net: &Net, axes: &Axes, node: &'a Node, output: usize) -> Option<Origin<'a>> {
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
    (is_by_data || combines || counts_entries(net, axes, node))
        .then_some(Origin { node, is_by_data })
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
/// longest length or the rows' offsets, so as a size or an index they go no further.
fn carries(net: &Net, node: &Node, input: usize, origin: &Origin) -> bool {
    let reads_floats = |node: &Node| node.inputs.first().is_some_and(|first| is_float(net, *first));
    let value = node.inputs[input];
    match node.op.as_str() {
        _ if ops::reads_only_shapes(node) => false,
        "Reshape" | "Squeeze" | "ExpandDims" => input == 0,
        "If" | "StatelessIf" if input == 0 => true,
        "Switch" if input == 1 => true,
        "If" | "StatelessIf" | "Switch" if reads_floats(origin.node) => true,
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
