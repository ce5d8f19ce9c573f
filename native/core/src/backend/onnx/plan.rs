//! Decides what runs where, and builds the stages.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::builder::{Builder, Covered};
use super::stage::OnnxStage;
use super::{fold, ops};
use crate::backend::staged::{Stage, Staged};
use crate::backend::tensorflow::TensorFlow;
use crate::backend::{CallContext, Callable};
use crate::base::settings::Runtime;
use crate::graph::net::{Fragment, Id, Net, Readers};
use crate::graph::passes::{self, partition::Stages};
use crate::{Error, Result};

/// How to translate.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether a region stays in TensorFlow if it does too little to pay for its edges.
    pub must_pay: bool,
    /// Whether to use the blocked layout, where the processor has one.
    pub is_blocked: bool,
    /// Whether products with constant weights are made in 8-bit integers.
    pub is_int8: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { must_pay: true, is_blocked: true, is_int8: false }
    }
}

/// A call, cut into stages.
pub struct Plan {
    tensorflow: Arc<TensorFlow>,
    runtime: Arc<Runtime>,
    options: Options,
    /// As TensorFlow knows it. Its nodes and values have the same positions as those of `fused`.
    unfused: Net,
    pub(super) fused: Net,
    pub(super) stages: Stages,
    /// Why a node is not covered, by its position.
    pub(super) declined: BTreeMap<usize, &'static str>,
}

impl Plan {
    /// Reads the graph and the variables. ONNX Runtime is not needed yet.
    pub(crate) fn new(
        tensorflow: Arc<TensorFlow>,
        runtime: Arc<Runtime>,
        feeds: &[&str],
        fetches: &[&str],
        options: Options,
    ) -> Result<Self> {
        let unfused = fold::folded(&tensorflow, feeds, fetches)?;
        let mut fused = unfused.clone();
        passes::fuse(&mut fused);
        let readers = fused.readers();
        let tried = fused.live().into_iter().map(|at| (at, try_node(&fused, &readers, at)));
        let declined: BTreeMap<_, _> =
            tried.filter_map(|(at, tried)| Some((at, tried.err()?))).collect();
        let stages = Stages::new(&fused, |at| !declined.contains_key(&at), options.must_pay);
        Ok(Self { tensorflow, runtime, options, unfused, fused, stages, declined })
    }

    /// The positions of the nodes of each stage that has any.
    pub(super) fn members(&self) -> BTreeMap<usize, Vec<usize>> {
        let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        self.stages
            .0
            .iter()
            .for_each(|(node, stage)| members.entry(*stage).or_default().push(*node));
        members
    }

    /// The size of the constants that ONNX Runtime is given.
    pub fn weight_bytes(&self) -> u64 {
        let taken = self.stages.0.iter().filter(|(_, stage)| *stage % 2 == 1);
        let inputs: BTreeSet<Id> =
            taken.flat_map(|(at, _)| self.fused.nodes[*at].inputs.clone()).collect();
        inputs
            .into_iter()
            .filter_map(|id| self.fused.constant(id))
            .map(|at| at.bytes() as u64)
            .sum()
    }

    /// Opens the stages. They hold no more of the plan, or of TensorFlow, than they use.
    pub fn build(self, context: &CallContext) -> Result<Arc<dyn Callable>> {
        if let Some(reason) = self.why_nothing_moves() {
            return Err(Error::Model(reason));
        }
        let (net, tensorflow, runtime) = (&self.fused, &self.tensorflow, &self.runtime);
        let block = if self.options.is_blocked { OnnxStage::block(runtime) } else { 1 };
        let (mut needed, mut stages): (BTreeSet<Id>, _) =
            (net.fetches.iter().copied().collect(), Vec::new());
        // From the last to the first, since each stage finds out what it needs of the earlier ones.
        for (stage, nodes) in self.members().into_iter().rev() {
            context.check_cancelled()?;
            let is_own = |value: &Id| self.stages.of(net, *value) == Some(stage);
            let outputs: Vec<Id> = needed.iter().copied().filter(is_own).collect();
            if outputs.is_empty() && !net.checks.iter().any(|check| nodes.contains(check)) {
                continue;
            }
            let (callable, inputs): (Arc<dyn Callable>, Vec<Id>) = if stage % 2 == 1 {
                let mut builder = Builder::new(net, block);
                builder.is_int8 = self.options.is_int8;
                let (callable, inputs) = OnnxStage::new(builder, &nodes, &outputs, runtime)?;
                (Arc::new(callable), inputs)
            } else {
                let fragment = self.fragment(stage, &nodes, &outputs);
                let inputs = fragment.feeds.iter().map(|(value, _)| *value).collect();
                (fold::prepare(tensorflow, fragment)?, inputs)
            };
            needed.extend(&inputs);
            stages.push(Stage { callable, inputs, outputs });
        }
        needed.extend(&net.feeds);
        let slots: HashMap<Id, usize> = needed.iter().copied().zip(0..).collect();
        let slots_of = |values: &[Id]| values.iter().map(|value| slots[value]).collect();
        let stages = stages.into_iter().rev().map(|Stage { callable, inputs, outputs }| Stage {
            callable,
            inputs: slots_of(&inputs),
            outputs: slots_of(&outputs),
        });
        Ok(Arc::new(Staged {
            feeds: net.feeds.iter().map(|id| (slots[id], net.values[*id].shape.clone())).collect(),
            slots: needed.iter().map(|value| net.constant(*value).cloned()).collect(),
            stages: stages.collect(),
            fetches: slots_of(&net.fetches),
        }))
    }

    /// A stage of TensorFlow's. It computes again whatever cannot cross from an earlier one.
    fn fragment(&self, stage: usize, nodes: &[usize], outputs: &[Id]) -> Fragment {
        let net = &self.fused;
        let checks: Vec<usize> =
            net.checks.iter().copied().filter(|at| nodes.contains(at)).collect();
        let is_earlier = |value: Id| self.stages.of(net, value).is_some_and(|other| other < stage);
        self.unfused.fragment(outputs, &checks, |value| net.can_cross(value) && is_earlier(value))
    }
}

/// Translates a node on its own, and throws the result away.
fn try_node(net: &Net, readers: &Readers, position: usize) -> Covered {
    let (mut b, node) = (Builder::new(net, 1), &net.nodes[position]);
    b.is_trial = true;
    ops::translate(&mut b, node)?;
    let is_whole = node
        .outputs
        .iter()
        .all(|id| b.has(*id) || !readers.any(*id) || net.constant(*id).is_some());
    if is_whole { Ok(()) } else { Err("an output of it is not covered") }
}
