//! A model that is ready to run, and the calls that have been prepared on it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use once_cell::sync::OnceCell;

use super::description::{Description, recall, remember, remembered};
use super::export::LocalExport;
use super::local_copy::LocalCopy;
use super::pin::ModelRef;
use super::{read, warmup};
use crate::Result;
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage};
use crate::base::sync::lock;
use crate::compile::Target;
use crate::engine::tensorflow::{self, Config, Library, TensorFlow};
use crate::engine::{Backend, Callable, LocalBackend, Translation};

/// A prepared call may hold its own copy of the weights, so few idle ones are kept.
const MOST_IDLE_CALLS: usize = 3;

/// The place of one call. Tasks that race for it wait on the cell, not on the whole model.
struct Slot {
    feeds: Vec<String>,
    fetches: Vec<String>,
    prepared: OnceCell<Arc<dyn Callable>>,
}

/// A loaded model. Any number of threads may use it at once.
pub struct Model {
    description: Arc<Description>,
    /// The most recently used first.
    slots: Mutex<Vec<Arc<Slot>>>,
    backend: Box<dyn Backend>,
    /// Its files, if they go with a Spark session.
    session_folder: Option<PathBuf>,
}

impl Model {
    pub(super) fn load(
        storage: &dyn Storage,
        model: &ModelRef,
        runtime: &Runtime,
        config: Config,
    ) -> Result<Self> {
        if let Some(served) = &model.served {
            let description = recall(storage, model)?;
            let backend = Box::new(served.backend(&description, runtime)?);
            return Ok(Self {
                description,
                slots: Mutex::default(),
                backend,
                session_folder: None,
            });
        }
        let started = Instant::now();
        let library = Library::get(runtime)?;
        if runtime.op_libraries.is_empty() {
            let mut named = model.op_libraries.iter();
            named.try_for_each(|path| library.load_ops(LocalFiles::path_of(path)))?;
        }
        runtime.op_libraries.iter().try_for_each(|path| library.load_ops(path))?;
        let files = LocalCopy::of(storage, model, runtime)?;
        let (root, is_original) = (files.root.clone(), files.is_original);
        let description = match remembered(model) {
            Some(description) => description,
            None => {
                let meta = read::pinned(&LocalFiles, model, &root)?;
                remember(Description::new(&LocalFiles, &root, model.clone(), meta)?)
            }
        };
        let export = LocalExport { name: model.shown(), description: description.clone(), files };
        let tensorflow = Arc::new(TensorFlow::open(library, config, Box::new(export))?);
        warmup::run(&*tensorflow, &description, &root, &runtime.limits()?);
        tensorflow::return_freed_memory();
        log::info!(
            "Loaded model {} ({}, fingerprint {}) in {:.2} s",
            model.shown(),
            model.format,
            model.fingerprint,
            started.elapsed().as_secs_f64()
        );
        let ModelRef { engine, precision, bytes, .. } = *model;
        let runtime = Arc::new(runtime.clone());
        Ok(Self {
            description,
            slots: Mutex::default(),
            backend: Box::new(LocalBackend { tensorflow, runtime, engine, precision, bytes }),
            session_folder: (!is_original).then(|| root.into()),
        })
    }

    /// Its signature and its graph.
    pub fn description(&self) -> &Arc<Description> {
        &self.description
    }

    /// The call that computes the tensors `fetches` from `feeds`, each named `op` or `op:index`.
    pub fn prepare(&self, feeds: &[&str], fetches: &[&str]) -> Result<Arc<dyn Callable>> {
        let prepare = || self.backend.prepare(feeds, fetches);
        self.slot(feeds, fetches).prepared.get_or_try_init(prepare).cloned()
    }

    /// What runs its signature, and why.
    pub(super) fn explain(&self) -> Result<String> {
        if self.description.model.served.is_some() {
            return self.backend.explain(&[], &[]);
        }
        let ports = [self.description.inputs()?, self.description.outputs()?];
        let [mut feeds, fetches] = ports
            .each_ref()
            .map(|all| all.iter().flat_map(|at| at.layout.tensors()).collect::<Vec<_>>());
        // Two keys may stand for one tensor.
        feeds.sort_unstable();
        feeds.dedup();
        self.backend.explain(&feeds, &fetches)
    }

    /// The bare translation of such a call, for tests and for profiling.
    pub fn translate(
        &self,
        feeds: &[&str],
        fetches: &[&str],
        target: Target,
        must_pay: bool,
    ) -> Result<Translation> {
        self.backend.translate(feeds, fetches, target, must_pay)
    }

    fn slot(&self, feeds: &[&str], fetches: &[&str]) -> Arc<Slot> {
        let mut slots = lock(&self.slots);
        let found = slots.iter().position(|slot| slot.feeds == feeds && slot.fetches == fetches);
        let slot = found.map(|index| slots.remove(index)).unwrap_or_else(|| {
            let [feeds, fetches] =
                [feeds, fetches].map(|names| names.iter().map(|name| (*name).to_owned()).collect());
            Arc::new(Slot { feeds, fetches, prepared: OnceCell::new() })
        });
        slots.insert(0, Arc::clone(&slot));
        let mut idle = 0;
        let is_surplus = |slot: &mut Arc<Slot>| {
            let is_idle = Arc::strong_count(slot) == 1
                && slot.prepared.get().is_none_or(|prepared| Arc::strong_count(prepared) == 1);
            idle += usize::from(is_idle);
            is_idle && idle > MOST_IDLE_CALLS
        };
        let surplus: Vec<_> = slots.extract_if(.., is_surplus).collect();
        drop((slots, surplus));
        slot
    }

    /// Whether its files went with a Spark session that has ended.
    pub(super) fn is_orphaned(&self) -> bool {
        self.session_folder.as_ref().is_some_and(|folder| !folder.exists())
    }
}
