//! Which branches of conditionals lie around each value, and whether a job can take them.

use crate::compile::net::{Id, Net};
use crate::graph::COPIES;

/// One side of a conditional.
#[derive(Clone, Copy)]
pub struct Branch {
    pub condition: Id,
    /// The value of the condition that takes it.
    side: bool,
}

pub struct Branches {
    /// For each value, from the outermost.
    around: Vec<Vec<Branch>>,
    /// Whether each value follows from the rows, if only from their number.
    varies: Vec<bool>,
}

impl Branches {
    /// `batched` tells for each feed whether its first axis is the rows.
    pub fn of(net: &Net, batched: &[bool]) -> Self {
        let count = net.values.len();
        let (mut around, mut varies) = (vec![Vec::new(); count], vec![false; count]);
        net.feeds.iter().zip(batched).for_each(|(feed, is_batched)| varies[*feed] = *is_batched);
        for node in net.live().into_iter().map(|position| &net.nodes[position]) {
            let awaited = node.after.iter().flat_map(|at| net.nodes[*at].outputs.first());
            let deepest = node.inputs.iter().chain(awaited).max_by_key(|id| around[**id].len());
            let mut outer = deepest.map(|id| around[*id].clone()).unwrap_or_default();
            if net.ends_branches(node) {
                outer.pop();
            }
            for (output, &value) in node.outputs.iter().enumerate() {
                let own =
                    net.condition(node).map(|condition| Branch { condition, side: output > 0 });
                around[value] = outer.iter().copied().chain(own).collect();
                varies[value] = node.inputs.iter().any(|input| varies[*input]);
            }
        }
        Self { around, varies }
    }

    pub fn around(&self, value: Id) -> &[Branch] {
        &self.around[value]
    }

    /// Not so if a setting such as `training` decides, whose value the graph does not give.
    pub fn can_take(&self, net: &Net, Branch { condition, side }: Branch) -> bool {
        let copied = |id: &Id| net.made_by(*id, &COPIES)?.inputs.first().copied();
        let mut sources = std::iter::successors(Some(condition), copied);
        self.varies[condition] || sources.find_map(|id| net.constant(id)?.flag()) == Some(side)
    }
}
