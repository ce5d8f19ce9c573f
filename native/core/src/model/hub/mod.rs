//! A Hugging Face folder as it downloads: a frozen net made from its settings and its safetensors.
//!
//! The net is written as a compiled folder stores one, so it runs as that does.

mod config;
mod encoder;
mod modules;
mod pooling;
mod weights;
mod writer;

use std::collections::BTreeMap;

pub use self::config::{CONFIG, Config};
pub use self::modules::{
    EMBEDDING, MODULES, Mode, Modules, PROMPTS, SENTENCE_CONFIG, pooling_modes,
};
use self::weights::{Checkpoint, Stored};
pub use self::weights::{SAFETENSORS, SHARD_INDEX};
use self::writer::Writer;
use crate::base::storage::{LocalFiles, Storage, join};
use crate::base::tensor::{DType, Tensor};
use crate::codec::proto::MetaGraphDef;
use crate::compile::folder::Folder;
use crate::{Error, Result};

/// The output that has a vector for each token.
pub const TOKEN_VECTORS: &str = "last_hidden_state";
pub const MASK: &str = "attention_mask";

/// A net whose weights are still in their files.
pub struct Network {
    pub meta: MetaGraphDef,
    /// By the names of their nodes.
    weights: BTreeMap<String, Stored>,
    /// Every file that it was made from.
    pub files: Vec<String>,
}

impl Network {
    /// The whole model in the folder `root`.
    pub fn read(storage: &dyn Storage, root: &str) -> Result<Self> {
        let modules = Modules::read(storage, root)?;
        let home = modules.encoder_folder(root);
        let config = Config::read(storage, &home, modules.pools())??;
        let (checkpoint, net) = (Checkpoint::open(storage, &home)?, Writer::default());
        let (tokens, mask) = encoder::write(&net, &config, &checkpoint, !modules.pools())?;
        pooling::write(&net, &modules, tokens, mask)?;
        let files = [join(&home, CONFIG)].into_iter().chain(checkpoint.files);
        Ok(net.finish(files.chain(modules.files).collect()))
    }

    /// Only what its `modules` make of token vectors, whose size the model may not declare.
    pub fn after_tokens(modules: Modules, size: Option<usize>) -> Result<Self> {
        let (net, size) = (Writer::default(), size.or(modules.token_size));
        let tokens = net.input(TOKEN_VECTORS, DType::Float32, &[None, None, size], None);
        let mask = net.input(MASK, DType::Int64, &[None, None], None);
        pooling::write(&net, &modules, tokens, mask)?;
        Ok(net.finish(modules.files))
    }

    /// It, ready to run. Its files must be this machine's, and pass `verify` once they are read.
    pub fn into_folder(
        self,
        shown: &str,
        verify: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Folder {
        let read = move || {
            let one = |(name, stored): (&String, &Stored)| -> Result<(String, Tensor)> {
                Ok((name.clone(), stored.read(&LocalFiles).map_err(Error::io(&stored.file))?))
            };
            let weights = self.weights.iter().map(one).collect();
            verify().and(weights)
        };
        Folder::built(self.meta, shown, Box::new(read))
    }
}
