//! A faster way to run a call, which is trusted only after it has matched the model on real rows.
//!
//! The lock is held only to look at the state or to change it. The task that builds the candidate
//! does so on its own time, while the others go on with the reference.

mod trial;

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use self::trial::compare;
use self::trial::{Trial, Verdict, is_clear_lead};
use super::{CallContext, Callable, Status};
use crate::base::sync::lock;
use crate::base::tensor::Tensor;
use crate::{Error, Result};

/// How often a task that cannot go on without the candidate looks whether it is built.
const POLL: Duration = Duration::from_millis(10);

/// The two ways to run one call.
pub trait Contenders: Send + Sync {
    /// The model as it was exported. It is asked for again if it is needed after a release.
    fn reference(&self) -> Result<Arc<dyn Callable>>;

    /// Builds the other way; an error says why there is none.
    fn candidate(&self, context: &CallContext) -> Result<Arc<dyn Callable>>;

    /// Whether the model has changed since the candidate took its weights.
    fn is_stale(&self) -> bool;

    /// Tells that the candidate has won, and that the reference is no longer held.
    fn release_reference(&self);
}

/// What the candidate must do to win.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// Agree, and be faster. It is built once the reference has worked for so long.
    Faster(Duration),
    /// Agree. It must exist.
    Equal,
}

#[derive(Clone)]
enum Phase {
    /// The reference has worked for so long, not counting calls begun before its first ended.
    Waiting {
        worked: Duration,
        warm_since: Option<Instant>,
    },
    Building,
    OnTrial(Arc<dyn Callable>),
    Won(Arc<dyn Callable>),
    Lost,
    /// The user asked for the candidate, and cannot have it.
    Refused(String),
}

struct State {
    phase: Phase,
    reference: Option<Arc<dyn Callable>>,
    trial: Trial,
}

/// A reference, and a candidate that may take its place.
pub struct Verified {
    /// The model, for messages.
    name: String,
    contenders: Box<dyn Contenders>,
    goal: Goal,
    reference_status: Status,
    state: Mutex<State>,
}

impl Verified {
    pub fn new(name: String, contenders: Box<dyn Contenders>, goal: Goal) -> Result<Self> {
        let reference = contenders.reference()?;
        let reference_status = reference.status();
        let state = Mutex::new(State {
            phase: Phase::Waiting { worked: Duration::ZERO, warm_since: None },
            reference: Some(reference),
            trial: Trial::default(),
        });
        Ok(Self { name, contenders, goal, reference_status, state })
    }

    fn is_required(&self) -> bool {
        !matches!(self.goal, Goal::Faster(_))
    }

    fn call_reference(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        let held = lock(&self.state).reference.clone();
        let reference = held.map_or_else(|| self.contenders.reference(), Ok)?;
        lock(&self.state).reference.get_or_insert_with(|| Arc::clone(&reference));
        reference.call(inputs, context)
    }

    /// The phase in which to serve a call, after building the candidate if that is due.
    fn phase(&self, context: &CallContext) -> Result<Phase> {
        let mut state = lock(&self.state);
        let is_due = match (&state.phase, self.goal) {
            (Phase::Waiting { worked, .. }, Goal::Faster(after)) => *worked >= after,
            (phase, _) => matches!(phase, Phase::Waiting { .. }),
        };
        if !is_due {
            return Ok(state.phase.clone());
        }
        let before = std::mem::replace(&mut state.phase, Phase::Building);
        drop(state);
        let build = std::panic::AssertUnwindSafe(|| self.contenders.candidate(context));
        let built = std::panic::catch_unwind(build)
            .unwrap_or_else(|_| Err(Error::Failed("its translation hit a bug".to_owned())));
        let phase = match built {
            Ok(candidate) => Phase::OnTrial(candidate),
            Err(Error::Cancelled) => {
                lock(&self.state).phase = before;
                return Err(Error::Cancelled);
            }
            Err(reason) if self.is_required() => Phase::Refused(format!(
                "{} cannot run on ONNX Runtime: {reason}. Leave engine at its default to \
                 run it on TensorFlow.",
                self.name
            )),
            Err(reason) => self.lost(&reason.to_string()),
        };
        lock(&self.state).phase = phase.clone();
        Ok(phase)
    }

    fn lost(&self, reason: &str) -> Phase {
        let level = if self.is_required() { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "{} stays on {}: {reason}", self.name, self.reference_status.engine);
        Phase::Lost
    }

    fn count_work(&self, start: Instant) {
        if let Phase::Waiting { worked, warm_since } = &mut lock(&self.state).phase
            && start >= *warm_since.get_or_insert_with(Instant::now)
        {
            *worked += start.elapsed();
        }
    }

    fn call_both(
        &self,
        candidate: &Arc<dyn Callable>,
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Vec<Tensor>> {
        let start = Instant::now();
        let expected = self.call_reference(inputs, context)?;
        let middle = Instant::now();
        let found = match candidate.call(inputs, context) {
            Err(error @ (Error::Rejected(_) | Error::Cancelled)) => return Err(error),
            found => found,
        };
        let mut times = (middle - start, middle.elapsed());
        // The reference has long had its buffers, while the candidate may just have faulted its in.
        if matches!(self.goal, Goal::Faster(_)) && found.is_ok() && !is_clear_lead(times) {
            let again = Instant::now();
            if candidate.call(inputs, context).is_ok() {
                times.1 = times.1.min(again.elapsed());
            }
        }
        let verdict = match found {
            Err(error) => lock(&self.state).trial.add_failure(&error),
            Ok(found) => {
                let agreement = compare(&expected, &found);
                lock(&self.state).trial.add(agreement, times, self.goal != Goal::Equal)
            }
        };
        verdict.into_iter().for_each(|verdict| self.settle(verdict, candidate));
        Ok(expected)
    }

    /// Ends the trial and drops the loser, unless another task has.
    fn settle(&self, verdict: Verdict, candidate: &Arc<dyn Callable>) {
        let mut state = lock(&self.state);
        if !matches!(state.phase, Phase::OnTrial(_)) {
            return;
        }
        let mut loser = None;
        state.phase = match verdict {
            Ok(evidence) => {
                log::info!("{} runs on {}: {evidence}", self.name, candidate.status().engine);
                loser = state.reference.take();
                Phase::Won(Arc::clone(candidate))
            }
            Err(reason) => self.lost(&reason),
        };
        drop(state);
        if loser.map(drop).is_some() {
            self.contenders.release_reference();
        }
    }
}

impl Callable for Verified {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        if self.contenders.is_stale() {
            lock(&self.state).phase = Phase::Lost;
        }
        loop {
            return match self.phase(context)? {
                Phase::Building if self.is_required() => {
                    context.check_cancelled()?;
                    std::thread::sleep(POLL);
                    continue;
                }
                Phase::Waiting { .. } => {
                    let start = Instant::now();
                    self.call_reference(inputs, context).inspect(|_| self.count_work(start))
                }
                Phase::Building | Phase::Lost => self.call_reference(inputs, context),
                Phase::OnTrial(candidate) => self.call_both(&candidate, inputs, context),
                Phase::Won(candidate) => match candidate.call(inputs, context) {
                    Err(error) if !matches!(error, Error::Rejected(_) | Error::Cancelled) => {
                        log::debug!("The reference decides a call that failed: {error}");
                        self.call_reference(inputs, context)
                    }
                    result => result,
                },
                Phase::Refused(message) => Err(Error::Model(message)),
            };
        }
    }

    fn status(&self) -> Status {
        match &lock(&self.state).phase {
            Phase::Won(candidate) => candidate.status(),
            Phase::OnTrial(candidate) if self.is_required() => {
                Status { is_on_trial: true, ..candidate.status() }
            }
            Phase::OnTrial(_) => Status { is_on_trial: true, ..self.reference_status },
            _ => self.reference_status,
        }
    }
}
