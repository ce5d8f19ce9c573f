//! One call of a model, with all that the executor's tasks have learnt of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::evidence::Evidence;
use super::sizer::Sizer;
use super::tuner::Tuner;
use crate::backend::{Callable, Engine};
use crate::base::sync::lock;

const MOST_USES: usize = 64;

/// A list of feeds and one of fetches, ready to be called.
pub struct Prepared {
    /// What serves the calls.
    pub callable: Arc<dyn Callable>,
    uses: Mutex<HashMap<String, Arc<Mutex<Learned>>>>,
}

impl Prepared {
    /// With nothing learnt.
    pub fn new(callable: Arc<dyn Callable>) -> Self {
        Self { callable, uses: Mutex::default() }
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
