//! One call of a model, with all that the executor's tasks have learnt of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::evidence::Evidence;
use super::sizer::Sizer;
use super::tuner::Tuner;
use crate::base::sync::lock;
use crate::engine::{Callable, Engine};

const MOST_USES: usize = 64;

type Uses = Mutex<HashMap<String, Arc<Mutex<Learned>>>>;

/// What has been learnt of each callable, for as long as that lives.
static LEARNED: Mutex<Vec<(Weak<dyn Callable>, Arc<Uses>)>> = Mutex::new(Vec::new());

/// A list of feeds and one of fetches, ready to be called.
pub struct Prepared {
    /// What serves the calls.
    pub callable: Arc<dyn Callable>,
    uses: Arc<Uses>,
}

impl Prepared {
    /// With all that this process's tasks have learnt of `callable`.
    pub fn new(callable: Arc<dyn Callable>) -> Self {
        let (mut all, key) = (lock(&LEARNED), Arc::downgrade(&callable));
        all.retain(|(other, _)| other.strong_count() > 0);
        let known = all.iter().position(|(other, _)| other.ptr_eq(&key));
        let at = known.unwrap_or_else(|| {
            all.push((key, Arc::default()));
            all.len() - 1
        });
        Self { callable, uses: Arc::clone(&all[at].1) }
    }

    /// What is known of the calls of jobs that have the same `key`. They start at `tuner`, or at
    /// `sizer` if they are remote.
    pub(crate) fn learned(&self, key: String, tuner: Tuner, sizer: Sizer) -> Arc<Mutex<Learned>> {
        let mut uses = lock(&self.uses);
        if uses.len() >= MOST_USES {
            uses.retain(|_, learned| Arc::strong_count(learned) > 1);
        }
        let (engine, evidence) = (self.callable.status().engine, Evidence::default());
        let new = || Arc::new(Mutex::new(Learned { engine, tuner, sizer, evidence }));
        uses.entry(key).or_insert_with(new).clone()
    }
}

/// How best to make the calls of one kind of job.
pub(crate) struct Learned {
    engine: Engine,
    pub tuner: Tuner,
    pub sizer: Sizer,
    pub evidence: Evidence,
}

impl Learned {
    /// Another engine has its own best size, and must pass the checks itself.
    pub fn follow(&mut self, engine: Engine) {
        if std::mem::replace(&mut self.engine, engine) != engine {
            self.tuner.restart();
            self.evidence.checked = None;
        }
    }
}
