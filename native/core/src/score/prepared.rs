//! A task's use of a model, with all that the executor's tasks have learnt of such calls.

use std::cell::{Cell, OnceCell};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::evidence::Evidence;
use super::host::Host;
use super::tuning::{Setup, Tuning};
use crate::base::settings::Runtime;
use crate::base::sync::lock;
use crate::base::tensor::Tensor;
use crate::engine::{Callable, Capacity, Engine, Remote, Threads};
use crate::plan::Scoring;

/// The most kinds of job that are remembered for one callable, beside those that are running.
const MOST_KINDS: usize = 64;

/// What has been learnt of each kind of job, for as long as its callable lives.
static KINDS: Mutex<Vec<Kind>> = Mutex::new(Vec::new());

struct Kind {
    callable: Weak<dyn Callable>,
    /// The job's feeds, fetches and batch size.
    key: String,
    learned: Arc<Mutex<Learned>>,
}

/// How best to make the calls of one kind of job.
pub struct Learned {
    engine: Engine,
    pub tuning: Tuning,
    pub evidence: Evidence,
}

impl Learned {
    /// Another engine has its own best size, and must pass the checks itself.
    pub fn follow(&mut self, engine: Engine) {
        if std::mem::replace(&mut self.engine, engine) != engine {
            self.tuning.restart();
            self.evidence.checked = None;
        }
    }
}

/// A call that can be made again.
pub struct Recorded {
    pub inputs: Vec<Tensor>,
    pub threads: Threads,
    /// The tensors of each fetch.
    pub outputs: Vec<Vec<Tensor>>,
}

pub struct Prepared {
    pub callable: Arc<dyn Callable>,
    /// What the model prepared. It keeps that while a task holds it.
    _shared: Arc<dyn Callable>,
    pub host: Arc<dyn Host>,
    learned: Arc<Mutex<Learned>>,
    stated_rows: Option<usize>,
    /// As [`Scoring::stacks_rows`] says.
    pub stacks_rows: bool,
    /// The task's first call, if the model may be random.
    pub first_call: OnceCell<Recorded>,
    /// Whether the task has made a call of several rows.
    pub has_shared_a_call: Cell<bool>,
    /// Whether the task has warned that rows run apart.
    pub has_warned: Cell<bool>,
}

impl Prepared {
    pub fn new(
        callable: Arc<dyn Callable>,
        scoring: &Scoring,
        runtime: &Runtime,
        host: Arc<dyn Host>,
    ) -> Self {
        let Scoring { feeds, fetches, batch_size, .. } = scoring;
        let specs: Vec<_> = feeds.iter().map(|feed| &feed.spec).collect();
        let batched: Vec<_> = fetches.iter().map(|fetch| fetch.batched).collect();
        let setup = Setup {
            stated_rows: *batch_size,
            has_pool: runtime.executor_cores > 1,
            timeout: match callable.remote().map(Remote::capacity) {
                Some(Capacity::Server { timeout, .. }) => Some(timeout),
                _ => None,
            },
        };
        let learned = recall(&callable, format!("{specs:?} {batched:?} {batch_size:?}"), setup);
        let (first_call, has_shared_a_call, has_warned) = Default::default();
        Self {
            callable: callable.for_task().unwrap_or_else(|| Arc::clone(&callable)),
            _shared: callable,
            host,
            learned,
            stated_rows: *batch_size,
            stacks_rows: scoring.stacks_rows(),
            first_call,
            has_shared_a_call,
            has_warned,
        }
    }

    pub fn learned(&self) -> MutexGuard<'_, Learned> {
        lock(&self.learned)
    }

    /// The most rows of the next call, or of this task's share of the executor's calls in flight.
    pub fn rows_wanted(&self) -> usize {
        if let Some(rows) = self.gpu_rows() {
            return rows;
        }
        // Besides `KINDS`, only running tasks hold what has been learnt.
        let tasks = Arc::strong_count(&self.learned).saturating_sub(1).max(1);
        let calls = match self.callable.remote().map(Remote::capacity) {
            Some(Capacity::Server { calls_in_flight, .. }) => {
                calls_in_flight.div_ceil(tasks).max(2)
            }
            _ => 1,
        };
        self.learned().tuning.rows_wanted(calls)
    }

    /// The most rows of a call, if it goes to a GPU's thread. Those calls overlap, so none is timed.
    pub fn gpu_rows(&self) -> Option<usize> {
        match self.callable.remote()?.capacity() {
            Capacity::Gpu { call_rows } => Some(self.stated_rows.unwrap_or(call_rows)),
            Capacity::Server { .. } => None,
        }
    }
}

fn recall(callable: &Arc<dyn Callable>, key: String, setup: Setup) -> Arc<Mutex<Learned>> {
    let (engine, callable) = (callable.status().engine, Arc::downgrade(callable));
    let is_own = |kind: &Kind| kind.callable.ptr_eq(&callable);
    let mut kinds = lock(&KINDS);
    kinds.retain(|kind| kind.callable.strong_count() > 0);
    if let Some(known) = kinds.iter().find(|kind| is_own(kind) && kind.key == key) {
        return Arc::clone(&known.learned);
    }
    if kinds.iter().filter(|kind| is_own(kind)).count() >= MOST_KINDS {
        kinds.retain(|kind| !is_own(kind) || Arc::strong_count(&kind.learned) > 1);
    }
    let (tuning, evidence) = (Tuning::new(setup), Evidence::default());
    let learned = Arc::new(Mutex::new(Learned { engine, tuning, evidence }));
    kinds.push(Kind { callable, key, learned: Arc::clone(&learned) });
    learned
}
