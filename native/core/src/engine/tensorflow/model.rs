//! A model in TensorFlow, as it was exported: the reference for every other engine.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::callable::SessionCallable;
use super::setup::{self, Setup};
use super::{Config, Failure, Library, Session};
use crate::base::sync::lock;
use crate::codec::proto::{GraphDef, MetaGraphDef, OpDef};
use crate::engine::{Backend, Callable, Engine, Explanation, Names};
use crate::graph::assumed::Assumed;
use crate::graph::purity::is_placeholder;
use crate::graph::{FlatGraph, flatten};
use crate::graph::{Graph, Walk, drop_compilation, has_needless_ops, split};
use crate::{Error, Result};

/// A model's files on this machine.
pub(crate) trait Export: Send + Sync {
    /// The model, for messages.
    fn name(&self) -> &str;

    /// Its graph, less the values of large constants.
    fn outline(&self) -> &Graph;

    /// Reads its whole graph, and what brings a session on it to life.
    fn read(&self) -> Result<(MetaGraphDef, Setup)>;

    /// Fails if the files are no longer the model's.
    fn verify(&self) -> Result<()>;
}

/// The session that holds the model's variables and tables.
struct Restored {
    /// Callables keep it alive after a release.
    session: Weak<Session>,
    held: Option<Arc<Session>>,
    table_failure: Option<String>,
}

/// The backend that runs a graph in TensorFlow.
pub(crate) struct TensorFlow {
    pub library: &'static Library,
    pub config: Config,
    export: Box<dyn Export>,
    restored: Mutex<Restored>,
    has_changed_state: AtomicBool,
}

impl TensorFlow {
    /// Loads the ops that the model uses, and restores it.
    pub fn open(
        library: &'static Library,
        mut config: Config,
        export: Box<dyn Export>,
    ) -> Result<Self> {
        let graph = export.outline();
        let ops = graph.ops(&graph.whole());
        library.require_ops(ops.iter().copied().collect())?;
        let mut top_level = ops.iter().filter(|op| graph.def.node.iter().any(|at| at.op == **op));
        config.places_pruned_graph = top_level.any(|op| !library.has_kernel(op));
        config.may_grow = graph
            .whole()
            .all_nodes()
            .any(|node| node.input.is_empty() && library.is_stateful(&node.op));
        let restored = Restored { session: Weak::new(), held: None, table_failure: None };
        let (restored, has_changed_state) = (Mutex::new(restored), AtomicBool::new(false));
        let opened = Self { library, config, export, restored, has_changed_state };
        opened.session()?;
        Ok(opened)
    }

    pub fn name(&self) -> &str {
        self.export.name()
    }

    /// The graph, less the values of large constants.
    pub fn outline(&self) -> &Graph {
        self.export.outline()
    }

    /// Whether a call that writes to the model's variables or tables has been prepared.
    pub fn has_changed_state(&self) -> bool {
        self.has_changed_state.load(Ordering::Relaxed)
    }

    /// Frees the session once no callable uses it. It is restored again if it is needed.
    pub fn release(&self) {
        let held = lock(&self.restored).held.take_if(|_| !self.has_changed_state());
        drop(held);
    }

    /// What a call runs, with its functions inlined and its constants whole.
    pub fn flat_graph(&self, feeds: &[&str], fetches: &[&str]) -> Result<FlatGraph> {
        self.flatten(self.export.read()?.0.graph_def.unwrap_or_default(), feeds, fetches)
    }

    /// The same for inputs as `assumed`, less the branches that are then never taken. The functions
    /// that ask for XLA are inlined too; Keras has it compile each grouped convolution.
    pub fn specialised_graph(
        &self,
        feeds: &[&str],
        fetches: &[&str],
        assumed: &[Assumed],
    ) -> Result<FlatGraph> {
        let mut def = self.export.read()?.0.graph_def.unwrap_or_default();
        drop_compilation(&mut def);
        let (mut flat, ops) = (self.flatten(def, feeds, fetches)?, self.ops(feeds, fetches));
        flat.assume(assumed);
        while flat.take_certain_branches() {
            let FlatGraph { def, feeds, fetches, checks } = flat;
            let fed: Vec<&str> = feeds.iter().map(String::as_str).collect();
            let roots: Vec<&str> = fetches.iter().chain(&checks).map(String::as_str).collect();
            flat =
                flatten(&Graph::new(def), &|op| ops.iter().find(|at| at.name == op), &fed, &roots)?;
            flat.fetches.truncate(fetches.len());
        }
        Ok(flat)
    }

    fn flatten(&self, mut def: GraphDef, feeds: &[&str], fetches: &[&str]) -> Result<FlatGraph> {
        setup::make_portable(&mut def, &self.config);
        let graph = Graph::new(def);
        let ops = self.ops(feeds, fetches);
        flatten(&graph, &|op| ops.iter().find(|known| known.name == op), feeds, fetches)
    }

    /// The definitions of the ops that a call uses.
    fn ops(&self, feeds: &[&str], fetches: &[&str]) -> Vec<OpDef> {
        let graph = self.outline();
        let used = graph.ops(&graph.walk(feeds, fetches)).into_iter();
        let fed = feeds.iter().filter_map(|feed| Some(graph.node(split(feed).0)?.op.as_str()));
        used.chain(fed).filter_map(|op| self.library.op(op)).collect()
    }

    /// A function wants all its inputs, and runs ops that nothing fetched depends on. Those must
    /// not make a row bad, since no other engine runs them.
    fn must_be_pruned(&self, walk: &Walk, feeds: &[&str], fetches: &[&str]) -> bool {
        let ops = self.ops(feeds, fetches);
        walk.nodes.iter().any(|node| is_placeholder(&node.op))
            || has_needless_ops(
                self.outline(),
                &|op| ops.iter().find(|at| at.name == op),
                feeds,
                fetches,
            )
    }

    /// The restored session, and why one of its tables is empty.
    pub(super) fn session(&self) -> Result<(Arc<Session>, Option<String>)> {
        let mut restored = lock(&self.restored);
        let session = match restored.session.upgrade() {
            Some(session) => session,
            None => {
                let (session, table_failure) = self.restore()?;
                *restored =
                    Restored { session: Arc::downgrade(&session), held: None, table_failure };
                session
            }
        };
        restored.held = Some(Arc::clone(&session));
        Ok((session, restored.table_failure.clone()))
    }

    fn restore(&self) -> Result<(Arc<Session>, Option<String>)> {
        let failed = |step: &str, failure: Failure| {
            let (name, version) = (self.name(), &self.library.version);
            Error::Model(format!("TensorFlow {version} cannot {step} of {name}: {failure}"))
        };
        let (meta, setup) = self.export.read()?;
        let mut def = meta.graph_def.unwrap_or_default();
        setup::make_portable(&mut def, &self.config);
        let session = setup::open(self.library, def, &self.config)
            .map_err(|failure| failed("import the graph", failure))?;
        let restored = setup.restore_variables(&session);
        let initialized = setup.initialize(&session);
        // The files may have been replaced while TensorFlow read them.
        self.export.verify()?;
        restored.map_err(|failure| failed("restore the variables", failure))?;
        match initialized {
            Err(failure) if setup.is_declared => Err(failed("run the init op", failure)),
            other => Ok((session, other.err().map(|failure| failure.to_string()))),
        }
    }

    /// A callable on `session`, whose nodes for it are `walk`.
    pub(super) fn callable(
        &self,
        (session, table_failure): (Arc<Session>, Option<String>),
        walk: &Walk,
        [feeds, fetches, targets]: [&[&str]; 3],
    ) -> Result<Arc<dyn Callable>> {
        let [feeds, fetches] =
            [feeds, fetches].map(|names| names.iter().map(|name| split(name)).collect::<Vec<_>>());
        let subject =
            format!("{} cannot be run by TensorFlow {}", self.name(), self.library.version);
        let call = session.call(&feeds, &fetches, targets);
        let call = call.map_err(|failure| Error::Model(format!("{subject}: {failure}")))?;
        Ok(Arc::new(SessionCallable::new(
            call,
            walk,
            subject,
            table_failure,
            self.config.has_gpu(),
        )))
    }
}

impl Backend for TensorFlow {
    fn explain(&self, _: &[&str], _: &[&str]) -> Result<Explanation> {
        Ok(Engine::TensorFlow.because("TensorFlow runs the whole graph, as it was exported."))
    }

    fn prepare_named(&self, names: &Names) -> Result<Arc<dyn Callable>> {
        let [feeds, fetches] = &names.both();
        let walk = self.outline().walk(feeds, fetches);
        if let Some(queue) = walk.all_nodes().find(|node| node.op.starts_with("QueueDequeue")) {
            return Err(Error::Model(format!(
                "{} would wait for ever on its input queue; feed the outputs of '{}'.",
                self.name(),
                queue.name
            )));
        }
        if walk.effect().is_some_and(|effect| effect.changes_state()) {
            self.has_changed_state.store(true, Ordering::Relaxed);
        } else if self.must_be_pruned(&walk, feeds, fetches) {
            let FlatGraph { def, feeds, fetches, checks } = self.flat_graph(feeds, fetches)?;
            if def.node.iter().filter(|node| is_placeholder(&node.op)).count() == feeds.len() {
                return self.prepare_fragment(def, &feeds, &fetches, &checks);
            }
        }
        self.callable(self.session()?, &walk, [feeds, fetches, &[]])
    }
}
