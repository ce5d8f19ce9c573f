//! A model's local files, and the session that is opened on them as they were exported.

use std::sync::Arc;

use super::description::{Description, remember, remembered};
use super::graph::Graph;
use super::pin::ModelRef;
use super::restore::{self, Setup};
use super::stage::LocalCopy;
use super::{freeze, read};
use crate::proto::{GraphDef, MetaGraphDef};
use crate::runtime::Runtime;
use crate::storage::{LocalFiles, Storage};
use crate::tf::{Config, Failure, Library, Session};
use crate::{Error, Result};

/// All that it takes to open a session on a model, now or later.
pub(super) struct Source {
    pub library: &'static Library,
    pub description: Arc<Description>,
    pub files: LocalCopy,
    pub config: Config,
    pub setup: Setup,
}

/// The model as it was exported.
pub(super) struct Original {
    pub session: Arc<Session>,
    /// Why a table is empty. A checkpoint may have tables that the fetches never use.
    pub table_failure: Option<String>,
}

impl Source {
    /// Stages and verifies the model, loads the ops that it uses, and reads its graph.
    pub fn new(
        storage: &dyn Storage,
        model: &ModelRef,
        runtime: &Runtime,
        mut config: Config,
    ) -> Result<(Self, Graph)> {
        let library = Library::get(runtime)?;
        if runtime.op_libraries.is_empty() {
            let mut named = model.op_libraries.iter();
            named.try_for_each(|path| library.load_ops(LocalFiles::path_of(path)))?;
        }
        runtime.op_libraries.iter().try_for_each(|path| library.load_ops(path))?;
        let files = LocalCopy::of(storage, model, runtime)?;
        let meta = read::pinned(&LocalFiles, model, &files.root)?;
        let description = match remembered(model) {
            Some(description) => description,
            None => {
                remember(Description::new(&LocalFiles, &files.root, model.clone(), meta.clone())?)
            }
        };
        let graph = &description.graph;
        let ops = graph.ops(&graph.whole());
        library.require_ops(ops.iter().copied().collect())?;
        let mut top_level =
            ops.iter().filter(|op| graph.def.node.iter().any(|node| node.op == **op));
        config.places_pruned_graph = top_level.any(|op| !library.has_kernel(op));
        let setup = Setup::new(model, &meta, &files.root);
        let source = Self { library, description, files, config, setup };
        let graph = Graph::new(source.portable(meta));
        Ok((source, graph))
    }

    fn portable(&self, meta: MetaGraphDef) -> GraphDef {
        let mut def = meta.graph_def.unwrap_or_default();
        restore::make_portable(&mut def, &self.config);
        def
    }

    /// Restores the model. With `readable`, the values of its variables can be fetched.
    pub fn open(&self, mut def: GraphDef, readable: bool) -> Result<Original> {
        let model = &self.description.model;
        let failed = |step: &str, failure: Failure| {
            let (path, version) = (model.shown(), &self.library.version);
            Error::Model(format!("TensorFlow {version} cannot {step} of {path}: {failure}"))
        };
        if readable {
            freeze::add_readers(&mut def);
        }
        let session = restore::open(self.library, def, &self.config)
            .map_err(|failure| failed("import the graph", failure))?;
        let restored = self.setup.restore_variables(&session);
        let initialized = self.setup.initialize(&session);
        if self.files.is_original {
            // The files may have been replaced while TensorFlow read them.
            model.verify(&LocalFiles, &self.files.root, None)?;
        }
        restored.map_err(|failure| failed("restore the variables", failure))?;
        let table_failure = match initialized {
            Err(failure) if self.setup.is_declared => {
                return Err(failed("run the init op", failure));
            }
            other => other.err().map(|failure| failure.to_string()),
        };
        Ok(Original { session, table_failure })
    }

    /// Restores the model once more, from files that must not have changed.
    pub fn reopen(&self) -> Result<Original> {
        let meta = read::pinned(&LocalFiles, &self.description.model, &self.files.root)?;
        self.open(self.portable(meta), false)
    }
}
