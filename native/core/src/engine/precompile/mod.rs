//! Freezes a model for a compiled folder, and tries each net against TensorFlow.

use std::time::{Duration, Instant};

use super::made_up;
use super::onnx::host_target;
use super::staged::{Hardware, Staged};
use super::tensorflow::{TensorFlow, freeze};
use super::verified::compare;
use super::{Backend, CallContext, Callable, Threads};
use crate::base::settings::Runtime;
use crate::base::tensor::Tensor;
use crate::codec::proto::NodeDef;
use crate::compile::folder::{Ends, Frozen, Sample};
use crate::compile::net::Net;
use crate::compile::{Plan, Precision};
use crate::graph::assumed::{self, Assumed};
use crate::graph::split;
use crate::{Error, Result};

/// Past so many combinations of ranks, the less likely go; at last, all inputs share one rank.
const MOST_COMBINATIONS: usize = 64;
/// The calls on which a net must agree with TensorFlow, if so many are taken. The first is stored.
const COMPARED_CALLS: usize = 2;

/// How long made-up rows are tried on a net that has taken none.
const MOST_SEARCH: Duration = Duration::from_secs(20);

/// Works on one model, between the tensors `feeds` and some fetches.
pub(crate) struct Precompiler<'a> {
    pub tensorflow: &'a TensorFlow,
    pub runtime: &'a Runtime,
    pub feeds: &'a [&'a str],
    /// Real calls, for a model that takes no made-up ones.
    pub examples: &'a [Vec<Tensor>],
}

impl Precompiler<'_> {
    /// A net for each set of assumptions that works. If none does, the likeliest one's failure.
    pub fn nets(&self, fetches: &[&str]) -> Result<(Ends, Vec<(Frozen, Sample)>)> {
        let (mut nets, mut failures) = (Vec::new(), Vec::new());
        for assumed in self.combinations(fetches) {
            match self.net(fetches, assumed) {
                Ok(net) => nets.push(net),
                Err(error) => failures.push(error),
            }
        }
        if nets.is_empty() && !failures.is_empty() {
            return Err(failures.remove(0));
        }
        let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
        let defaults = self.feeds.iter().map(|feed| self.default(feed)).collect::<Result<_>>()?;
        Ok((Ends { feeds: owned(self.feeds), defaults, fetches: owned(fetches) }, nets))
    }

    /// For each fetch, whether it can do without TensorFlow.
    pub fn translated_fetches(&self, fetches: &[&str]) -> Vec<bool> {
        let mut all = self.combinations(fetches).into_iter();
        let net = all.find_map(|assumed| self.freeze(fetches, &assumed).ok());
        net.map_or(vec![false; fetches.len()], |net| Plan::new(net, false).translated_fetches())
    }

    fn combinations(&self, fetches: &[&str]) -> Vec<Vec<Assumed>> {
        let mut choices = assumed::choices(self.tensorflow.outline(), self.feeds, fetches);
        let count = |choices: &[Vec<Assumed>], most: usize| {
            choices.iter().map(|all| all.len().min(most)).fold(1, usize::saturating_mul)
        };
        let longest = choices.iter().map(Vec::len).max().unwrap_or(1);
        let Some(most) = (2..=longest).rfind(|most| count(&choices, *most) <= MOST_COMBINATIONS)
        else {
            let nth =
                |round: usize| choices.iter().map(move |all| all[round.min(all.len() - 1)].clone());
            return (0..longest).map(|round| nth(round).collect()).collect();
        };
        choices.iter_mut().for_each(|all| all.truncate(most));
        choices.iter().fold(vec![Vec::new()], |starts, all| {
            let extended = |start: Vec<Assumed>| {
                all.iter().map(move |one| [&start[..], std::slice::from_ref(one)].concat())
            };
            starts.into_iter().flat_map(extended).collect()
        })
    }

    fn freeze(&self, fetches: &[&str], assumed: &[Assumed]) -> Result<Net> {
        freeze(self.tensorflow, self.feeds, fetches, assumed, usize::MAX)
    }

    fn net(&self, fetches: &[&str], assumed: Vec<Assumed>) -> Result<(Frozen, Sample)> {
        let net = self.freeze(fetches, &assumed)?;
        let plan = Plan::new(net.clone(), false);
        if let Some(ops) = plan.untranslated() {
            return Err(Error::Model(format!("only TensorFlow can run {ops}")));
        }
        let sample = self.sample(&net, plan, fetches, &assumed)?;
        let checks = fetches.iter().map(|fetch| self.checks_for(&net, fetch)).collect();
        Ok((Frozen { net, assumed, checks }, sample))
    }

    fn sample(
        &self,
        net: &Net,
        plan: Plan,
        fetches: &[&str],
        assumed: &[Assumed],
    ) -> Result<Sample> {
        let context = CallContext::detached(Threads::Caller);
        let program = plan.program(host_target(self.runtime), Precision::Float32)?;
        let program = Staged::open(program, None, Hardware::Cpu(self.runtime), &context)?;
        let reference = self.tensorflow.prepare(self.feeds, fetches)?;
        let fits = |call: &&Vec<Tensor>| Assumed::all_hold(assumed, call);
        let (mut samples, mut refusal) = (Vec::new(), None);
        let started = Instant::now();
        let made_up = made_up::calls(net, assumed).take_while(|_| started.elapsed() < MOST_SEARCH);
        for calls in made_up.chain([self.examples.iter().filter(fits).cloned().collect()]) {
            for inputs in calls {
                let both = program
                    .call(&inputs, &context)
                    .and_then(|found| Ok((found, reference.call(&inputs, &context)?)));
                match both {
                    Err(Error::Failed(reason) | Error::Rejected(reason)) => {
                        refusal.get_or_insert(reason);
                    }
                    Err(other) => return Err(other),
                    Ok((found, outputs)) if compare(&outputs, &found).map_err(Error::Model)? => {
                        samples.push(Sample { inputs, outputs });
                    }
                    Ok(_) => {}
                }
                if samples.len() == COMPARED_CALLS {
                    break;
                }
            }
            if !samples.is_empty() {
                return Ok(samples.remove(0));
            }
        }
        Err(Error::Model(format!(
            "it takes none of the rows that were made up to check it ({}), and has no real ones in \
             assets.extra/tf_serving_warmup_requests",
            refusal.as_deref().unwrap_or("an output is empty")
        )))
    }

    /// A check inside a function runs whenever the function does.
    fn checks_for(&self, net: &Net, fetch: &str) -> Vec<usize> {
        let run = self.tensorflow.outline().walk(self.feeds, &[fetch]).nodes;
        let is_run = |check: &usize| {
            let outermost = net.nodes[*check].name.split('>').next();
            run.iter().any(|node| Some(node.name.as_str()) == outermost)
        };
        net.checks.iter().copied().filter(is_run).collect()
    }

    fn default(&self, feed: &str) -> Result<Option<Tensor>> {
        let node = self.tensorflow.outline().node(split(feed).0);
        if node.is_none_or(|node| node.op != "PlaceholderWithDefault") {
            return Ok(None);
        }
        let walk = self.tensorflow.outline().walk(&[], &[feed]);
        let is_other_input = |node: &NodeDef| {
            let is_fed = self.feeds.iter().any(|at| *at != feed && split(at).0 == node.name);
            is_fed || node.op == "Placeholder"
        };
        if walk.effect().is_some() || walk.nodes.iter().any(|node| is_other_input(node)) {
            return Err(Error::Model(format!("the default of its input '{feed}' is not constant")));
        }
        let context = CallContext::detached(Threads::Caller);
        Ok(self.tensorflow.prepare(&[], &[feed])?.call(&[], &context)?.pop())
    }
}
