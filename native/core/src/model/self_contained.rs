//! Opens the local copy of a Hub folder or an ONNX model.
//!
//! Their weights have no checksums, so the files are verified each time that those have been read.

use std::sync::Arc;

use bytes::Bytes;

use super::hub::{MASK, Network, TOKEN_VECTORS};
use super::local_copy::LocalCopy;
use super::pin::ModelRef;
use super::{onnx, read};
use crate::Result;
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage};
use crate::compile::folder::Folder;
use crate::compile::imported::{Imported, Range, tensor_name};
use crate::engine::{ImportedBackend, OnnxFiles, Sequel};

#[derive(Clone)]
pub(super) struct Pinned {
    model: ModelRef,
    pub files: Arc<LocalCopy>,
}

impl Pinned {
    pub fn new(storage: &dyn Storage, model: &ModelRef, runtime: &Runtime) -> Result<Self> {
        let files = Arc::new(LocalCopy::of(storage, model, runtime)?);
        model.check_present(&LocalFiles, &files.root)?;
        Ok(Self { model: model.clone(), files })
    }

    pub fn hub(self) -> Result<Folder> {
        let network = Network::read(&LocalFiles, &self.files.root);
        let network = network.or_else(|error| self.verify().and(Err(error)))?;
        Ok(network.into_folder(&self.model.shown(), move || self.verify()))
    }

    pub fn onnx(self, runtime: Arc<Runtime>) -> Result<ImportedBackend> {
        let name = self.model.shown();
        let mut sequel = None;
        if self.model.names().any(|file| file == super::hub::MODULES)
            && let parsed = self.parse()?
            && let Some((network, tokens)) = onnx::sequel(&LocalFiles, &self.files.root, &parsed)?
        {
            let links = [(TOKEN_VECTORS, tokens.key.as_str()), (MASK, MASK)];
            let (links, same) =
                (links.map(|(a, b)| (tensor_name(a), tensor_name(b))), self.clone());
            sequel = Some(Sequel { net: network.into_folder(&name, move || same.verify()), links });
        }
        Ok(ImportedBackend { name, files: Box::new(self), sequel, runtime })
    }
}

impl OnnxFiles for Pinned {
    fn parse(&self) -> Result<Imported> {
        onnx::parse(&self.model, read::graph_file(&LocalFiles, &self.model, &self.files.root)?)
    }

    fn read(&self, range: &Range) -> Result<Bytes> {
        onnx::read_range(&onnx::main_file(&self.model, &self.files.root), range)
    }

    fn verify(&self) -> Result<()> {
        self.model.verify(&LocalFiles, &self.files.root, None)
    }
}
