//! A pinned model's local files, as TensorFlow reads them.

use std::path::Path;
use std::sync::Arc;

use super::description::Description;
use super::local_copy::LocalCopy;
use super::{assets, read};
use crate::Result;
use crate::base::storage::{LocalFiles, join};
use crate::codec::proto::MetaGraphDef;
use crate::engine::tensorflow::{Export, Setup};
use crate::graph::{Graph, add_saver};

pub(super) struct LocalExport {
    pub name: String,
    pub description: Arc<Description>,
    pub files: LocalCopy,
}

impl Export for LocalExport {
    fn name(&self) -> &str {
        &self.name
    }

    fn outline(&self) -> &Graph {
        &self.description.graph
    }

    fn read(&self) -> Result<(MetaGraphDef, Setup)> {
        let (model, root) = (&self.description.model, &self.files.root);
        let meta = add_saver(read::pinned(&LocalFiles, model, root)?);
        // An asset that is not among the files keeps the path that the graph has for it.
        let moved = |(tensor, name): (String, String)| {
            let places = [format!("assets/{name}"), name];
            let path = places.iter().map(|at| join(root, at)).find(|at| Path::new(at).exists())?;
            Some((tensor, path))
        };
        let assets = assets::named_by(&meta, model.format).into_iter().filter_map(moved);
        let weights = model.weights.as_ref().map(|prefix| join(root, prefix));
        let setup = Setup::new(&meta, weights, assets);
        Ok((meta, setup))
    }

    fn verify(&self) -> Result<()> {
        match self.files.is_original {
            true => self.description.model.verify(&LocalFiles, &self.files.root, None),
            false => Ok(()),
        }
    }
}
