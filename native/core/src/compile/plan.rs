//! Decides what runs where, and writes the program.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::net::{Id, Net};
use super::partition::{Runner, Stages, Turn};
use super::{Code, Lowering, Precision, Program, Stage, Target, kernels, onnx, passes};
use crate::base::widening::Widening;
use crate::{Error, Result};

/// A call, cut into stages.
#[derive(Clone)]
pub struct Plan {
    /// As TensorFlow knows it. Its values have the same ids in `fused`.
    pub(super) unfused: Net,
    pub(super) must_pay: bool,
    pub(super) fused: Net,
    pub(super) stages: Stages,
    /// Why a node is not covered, by its position.
    pub(super) declined: BTreeMap<usize, &'static str>,
    pub(super) lowering: Option<Lowering>,
}

impl Plan {
    /// If `must_pay`, a region stays in TensorFlow if it does too little to pay for its edges.
    pub(crate) fn new(unfused: Net, must_pay: bool) -> Self {
        Self::fused_for(Target::PORTABLE, unfused, must_pay)
    }

    fn fused_for(target: Target, unfused: Net, must_pay: bool) -> Self {
        let mut fused = unfused.clone();
        passes::fuse(&mut fused, target);
        kernels::drop_messages(&mut fused);
        let (readers, mut declined, mut runners) =
            (fused.readers(), BTreeMap::new(), BTreeMap::new());
        for position in fused.live() {
            let node = &fused.nodes[position];
            let runner = match onnx::covers(&fused, &readers, node) {
                Ok(()) => Runner::OnnxRuntime,
                Err(_) if kernels::covers(&fused, node) => Runner::Kernels,
                Err(reason) => {
                    declined.insert(position, reason);
                    Runner::TensorFlow
                }
            };
            runners.insert(position, runner);
        }
        if runners.values().all(|runner| *runner == Runner::OnnxRuntime)
            && passes::narrow(&mut fused)
        {
            runners = fused.live().into_iter().map(|at| (at, Runner::OnnxRuntime)).collect();
        } else if must_pay && !declined.is_empty() {
            // TensorFlow runs anyway, and our ops multiply nothing that would pay for an edge.
            let own = runners.values_mut().filter(|runner| **runner == Runner::Kernels);
            own.for_each(|runner| *runner = Runner::TensorFlow);
        } else if runners.values().any(|runner| *runner == Runner::Kernels) {
            kernels::extend(&fused, &mut runners);
        }
        let mut stages = Stages::new(&fused, runners, must_pay);
        if target != Target::Cuda {
            let runner =
                |at: usize| stages.0.get(&at).map_or(Runner::OnnxRuntime, |turn| turn.runner);
            passes::skip_padding(&mut fused, &|at| runner(at) == Runner::OnnxRuntime);
            stages = Stages::new(
                &fused,
                fused.live().into_iter().map(|at| (at, runner(at))).collect(),
                false,
            );
        }
        Self { unfused, must_pay, fused, stages, declined, lowering: None }
    }

    /// Whether ONNX Runtime runs all of it.
    pub(crate) fn is_one_graph(&self) -> bool {
        self.stages.0.values().all(|turn| turn.runner == Runner::OnnxRuntime)
    }

    /// The same call with a GPU's fusions. If it is one graph, its feeds may be `widened` there.
    pub(crate) fn for_cuda(self, widened: &[Option<Widening>]) -> Self {
        let mut net = self.unfused;
        for (feed, widening) in widened.iter().enumerate() {
            widening.iter().for_each(|widening| net.take_bytes(feed, widening));
        }
        Self::fused_for(Target::Cuda, net, self.must_pay)
    }

    /// The size of the constants and the tables that the translated stages hold.
    pub(crate) fn weight_bytes(&self) -> u64 {
        let net = &self.fused;
        let inputs: BTreeSet<Id> =
            self.stages.translated().flat_map(|at| net.nodes[at].inputs.clone()).collect();
        let tables = inputs.iter().filter_map(|id| net.tables.get(id));
        let constants = inputs.iter().filter_map(|id| net.constant(*id));
        let all = tables.flat_map(|table| [&table.keys, &table.values]).chain(constants);
        all.map(|tensor| tensor.bytes() as u64).sum()
    }

    /// Lays the stages out for `target`. The program holds no more of the net than it uses.
    pub(crate) fn program(self, target: Target, precision: Precision) -> Result<Program> {
        if let Some(reason) = self.why_nothing_moves() {
            return Err(Error::Model(reason));
        }
        self.laid_out(target, precision)
    }

    pub(super) fn laid_out(self, target: Target, precision: Precision) -> Result<Program> {
        let net = &self.fused;
        let (mut needed, mut stages) =
            (BTreeSet::from_iter(net.fetches.iter().copied()), Vec::new());
        // From the last to the first, since each stage finds out what it needs of the earlier ones.
        for (turn, nodes) in self.stages.members().into_iter().rev() {
            let is_own = |value: &Id| self.stages.of(net, *value) == Some(turn);
            let outputs: Vec<Id> = needed.iter().copied().filter(is_own).collect();
            if outputs.is_empty() && !net.checks.iter().any(|check| nodes.contains(check)) {
                continue;
            }
            let (code, inputs) = match turn.runner {
                Runner::OnnxRuntime => {
                    let (graph, inputs) = onnx::stage(
                        net,
                        &nodes,
                        &outputs,
                        (target, precision),
                        self.lowering.as_ref(),
                    )?;
                    (Code::Onnx(graph), inputs)
                }
                Runner::Kernels => {
                    let (routine, inputs) = kernels::stage(net, &nodes, &outputs)?;
                    (Code::Kernels(routine), inputs)
                }
                Runner::TensorFlow => self.fragment(turn, &nodes, &outputs),
            };
            needed.extend(&inputs);
            stages.push(Stage { code, inputs, outputs });
        }
        needed.extend(&net.feeds);
        let slots: HashMap<Id, usize> = needed.iter().copied().zip(0..).collect();
        let slots_of = |values: &[Id]| values.iter().map(|value| slots[value]).collect();
        let stages = stages.into_iter().rev().map(|Stage { code, inputs, outputs }| Stage {
            code,
            inputs: slots_of(&inputs),
            outputs: slots_of(&outputs),
        });
        Ok(Program {
            feeds: net.feeds.iter().map(|id| (slots[id], net.values[*id].shape.clone())).collect(),
            slots: needed.iter().map(|value| net.constant(*value).cloned()).collect(),
            stages: stages.collect(),
            fetches: slots_of(&net.fetches),
        })
    }

    /// A stage of TensorFlow's. It computes again whatever cannot cross from an earlier one.
    fn fragment(&self, turn: Turn, nodes: &[usize], outputs: &[Id]) -> (Code, Vec<Id>) {
        let net = &self.fused;
        let checks: Vec<usize> =
            net.checks.iter().copied().filter(|at| nodes.contains(at)).collect();
        let is_earlier = |value: Id| self.stages.of(net, value).is_some_and(|other| other < turn);
        let is_given = |value| net.can_cross(value) && is_earlier(value);
        let fragment = self.unfused.fragment(outputs, &checks, is_given);
        let inputs = fragment.feeds.iter().map(|(value, _)| *value).collect();
        (Code::TensorFlow(fragment), inputs)
    }
}
