//! Whether a call can do without TensorFlow.

use std::collections::HashSet;

use super::Plan;
use super::net::Id;
use crate::base::names::listed;

impl Plan {
    /// The ops that only TensorFlow runs, each with the reason, if there are any.
    pub(crate) fn untranslated(&self) -> Option<String> {
        let mut seen = HashSet::new();
        let nodes = self.declined.iter().map(|(at, reason)| (&self.fused.nodes[*at], *reason));
        let firsts = nodes.filter(|(node, reason)| seen.insert((node.op.as_str(), *reason)));
        let ops: Vec<_> = firsts.map(|(node, why)| format!("{} ({why})", node.shown())).collect();
        (!ops.is_empty()).then(|| listed(ops))
    }

    /// For each fetch, whether every op on the way to it is translated.
    pub(crate) fn translated_fetches(&self) -> Vec<bool> {
        let mut tainted: HashSet<Id> = HashSet::new();
        for position in self.fused.live() {
            let node = &self.fused.nodes[position];
            if self.declined.contains_key(&position)
                || node.inputs.iter().any(|input| tainted.contains(input))
            {
                tainted.extend(&node.outputs);
            }
        }
        self.fused.fetches.iter().map(|fetch| !tainted.contains(fetch)).collect()
    }
}
