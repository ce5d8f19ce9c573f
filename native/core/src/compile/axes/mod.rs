//! Names for the axes whose sizes only a call gives, followed from the feeds through a net.
//!
//! A name is given only where it is sure, so an axis with no name may still run over the rows.

mod branches;
mod mixing;
mod ops;

pub use mixing::combined_by;

use self::ops::{Fate, Holds, Op};
use super::net::{Id, Net, Node};

/// What an axis runs over.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Name {
    /// The rows of the call.
    Batch,
    /// Items from all rows, any number from each: the rows that a mask selects, or all their words.
    Entries,
    /// Another open axis of a feed, such as its tokens.
    Fed(Id, usize),
}

impl Name {
    /// Whether it runs over more than one row.
    pub fn spans_rows(self) -> bool {
        matches!(self, Self::Batch | Self::Entries)
    }
}

/// What the elements of a value follow from. A result has the last of its inputs' sources.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Source {
    /// Constants and sizes.
    #[default]
    NoRow,
    /// The data of one row each, wherever in the call that row is.
    OwnRow,
    Unknown,
    /// Places in the call, such as the row numbers of a sparse tensor.
    Positions,
}

/// The named axes and the source of each value of a net.
pub struct Axes {
    names: Vec<Vec<(usize, Name)>>,
    sources: Vec<Source>,
}

impl Axes {
    /// `batched` tells for each feed whether its first axis is the rows.
    pub fn of(net: &Net, batched: &[bool]) -> Self {
        let count = net.values.len();
        let mut axes = Self { names: vec![Vec::new(); count], sources: vec![Source::NoRow; count] };
        for (&feed, &is_batched) in net.feeds.iter().zip(batched) {
            let sizes = net.shape(feed).unwrap_or_default();
            let open = (usize::from(is_batched)..sizes.len()).filter(|axis| sizes[*axis].is_none());
            let batch = is_batched.then_some((0, Name::Batch));
            axes.names[feed]
                .extend(batch.into_iter().chain(open.map(|at| (at, Name::Fed(feed, at)))));
            axes.sources[feed] = if is_batched { Source::OwnRow } else { Source::Unknown };
        }
        for node in net.live().into_iter().map(|position| &net.nodes[position]) {
            for (output, &value) in node.outputs.iter().enumerate() {
                axes.names[value] = axes.output_names(net, node, output);
                axes.sources[value] = axes.output_source(net, node, output);
            }
        }
        axes
    }

    pub fn name(&self, value: Id, axis: usize) -> Option<Name> {
        self.names[value].iter().find(|(at, _)| *at == axis).map(|(_, name)| *name)
    }

    /// Whether some axis of a value runs over more than one row.
    fn spans_rows(&self, value: Id) -> bool {
        self.names[value].iter().any(|(_, name)| name.spans_rows())
    }

    /// Whether the graph gives the number of rows, and so may take each out by its place.
    fn has_fixed_batch(&self, net: &Net) -> bool {
        let rows = |feed: &Id| *net.shape(*feed)?.first()?;
        net.feeds.iter().any(|feed| self.spans_rows(*feed) && rows(feed).is_some())
    }

    /// What becomes of each named axis of a node's inputs, in one of its outputs.
    fn fates(&self, net: &Net, node: &Node, output: usize) -> Vec<(Name, Fate)> {
        let Some(op) = Op::of(net, node, output) else { return Vec::new() };
        let named = node.inputs.iter().enumerate().flat_map(|(input, value)| {
            self.names[*value].iter().map(move |(axis, name)| (input, *axis, *name))
        });
        named.filter_map(|(input, axis, name)| Some((name, op.fate(input, axis)?))).collect()
    }

    fn output_names(&self, net: &Net, node: &Node, output: usize) -> Vec<(usize, Name)> {
        let named = |(name, fate): (Name, Fate)| match fate {
            Fate::Kept(axis) => Some((axis, name)),
            Fate::Spread(axis)
            | Fate::Moved(Some(axis))
            | Fate::Addressed { into: Some(axis), .. } => {
                name.spans_rows().then_some((axis, Name::Entries))
            }
            Fate::Combined | Fate::Picked | Fate::Moved(None) | Fate::Addressed { .. } => None,
        };
        let mut names: Vec<_> =
            self.fates(net, node, output).into_iter().filter_map(named).collect();
        if ops::makes_rows(node) && self.input_source(node) != Source::NoRow {
            names = vec![(0, Name::Batch)];
        }
        let sizes = net.shape(node.outputs[output]);
        names.retain(|(axis, _)| sizes.is_none_or(|sizes| sizes.get(*axis) == Some(&None)));
        names.sort_by_key(|(axis, name)| (*axis, !name.spans_rows()));
        names.dedup_by_key(|(axis, _)| *axis);
        names
    }

    fn input_source(&self, node: &Node) -> Source {
        node.inputs.iter().map(|input| self.sources[*input]).max().unwrap_or_default()
    }

    fn output_source(&self, net: &Net, node: &Node, output: usize) -> Source {
        let (all, fates) = (self.input_source(node), self.fates(net, node, output));
        let combines =
            fates.iter().any(|(name, fate)| name.spans_rows() && *fate == Fate::Combined);
        match Op::of(net, node, output).map(|op| op.holds()) {
            Some(Holds::Other(source)) => source,
            // These count, perhaps up to the size of the call.
            _ if node.is(&["Range", "Cumsum"]) && all == Source::NoRow => Source::Unknown,
            _ if all == Source::NoRow => all,
            None => all.max(Source::Unknown),
            _ if combines => all.max(Source::Unknown),
            Some(Holds::Results) => all,
            Some(Holds::ItemsOf(input)) => match node.inputs.get(input).map(|id| self.sources[*id])
            {
                None | Some(Source::NoRow) => all,
                Some(source) => source,
            },
        }
    }
}
