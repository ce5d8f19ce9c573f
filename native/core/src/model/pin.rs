//! What pins a job to one model: its files, and a fingerprint of their content.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::origin::{HUB_SCHEME, Origin, StatedOrigin};
use super::tokenizer::TokenizerRef;
use crate::base::digest::short_hex;
use crate::base::names::redact;
use crate::base::storage::{Storage, copy_file, join, relative};
use crate::compile::Precision;
use crate::compile::folder::WEIGHTS;
use crate::engine::EngineChoice;
use crate::engine::serving::Address;
use crate::{Error, Result, usage};

/// The options of `load`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoadOptions {
    /// The signature; by default `serving_default`, or the only one.
    pub signature: Option<String>,
    /// The tag set; by default `serve`, or the only one.
    pub tags: Option<Vec<String>>,
    /// The version in a folder of numbered ones; by default the highest.
    pub version: Option<u64>,
    /// The label of a served version, in place of `version`.
    pub version_label: Option<String>,
    /// Libraries of custom ops.
    pub op_libraries: Vec<String>,
    /// What may run the graph; by default `auto`.
    pub engine: Option<EngineChoice>,
    /// By default `float32`.
    pub precision: Option<Precision>,
    /// A `tokenizer.json` or its folder; by default the one beside the model.
    pub tokenizer: Option<String>,
    /// Whether to score with a model whose results change from call to call.
    pub allow_random: bool,
    /// Not for users: what tfscore's own callers know of the model.
    pub origin: StatedOrigin,
}

impl LoadOptions {
    /// The engine and the precision that these options come to.
    pub(super) fn engine_for(&self, format: Format) -> Result<(EngineChoice, Precision)> {
        let precision = self.precision.unwrap_or(Precision::Float32);
        let engine = self.engine.unwrap_or(EngineChoice::Auto);
        if engine == EngineChoice::TensorFlow && precision.in_effect(false) != Precision::Float32 {
            return Err(usage!(
                "precision={precision} needs ONNX Runtime; leave engine at its default."
            ));
        }
        match (format, engine) {
            (Format::Onnx, EngineChoice::TensorFlow) => {
                Err(usage!("TensorFlow cannot run an ONNX model; leave engine at its default."))
            }
            // The file's own types are kept.
            (Format::Onnx, _) => Ok((EngineChoice::OnnxRuntime, Precision::Float32)),
            _ => Ok((engine, precision)),
        }
    }
}

/// How a model is stored.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    /// A folder with `saved_model.pb` or `saved_model.pbtxt`.
    SavedModel,
    /// One `GraphDef` file whose weights are constants.
    FrozenGraph,
    /// A frozen graph beside a `graph_meta.json` that names its inputs and outputs.
    AnalyticsZoo,
    /// A TensorFlow 1 checkpoint with its `.meta` file.
    Checkpoint,
    /// A folder that `compile` has written.
    Compiled,
    /// A Hugging Face folder, with `config.json` and safetensors.
    Hub,
    /// An `.onnx` file, with any external data.
    Onnx,
    /// On a server, which has the files.
    Served,
}

impl Format {
    /// Whether it runs with no TensorFlow as it is.
    pub(super) fn is_self_contained(self) -> bool {
        matches!(self, Self::Compiled | Self::Hub | Self::Onnx)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SavedModel => "SavedModel",
            Self::FrozenGraph => "frozen GraphDef",
            Self::AnalyticsZoo => "Analytics Zoo export",
            Self::Checkpoint => "TF1 checkpoint",
            Self::Compiled => "compiled",
            Self::Hub => "Hugging Face folder",
            Self::Onnx => "ONNX",
            Self::Served => "TensorFlow Serving",
        })
    }
}

/// What every process needs of a served model. Nothing in it is secret.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Served {
    pub(super) address: Address,
    /// The certificates to trust in place of the system's.
    pub(super) roots: Option<String>,
    /// Its `SignatureDefMap` in Base64, so that planning needs no server.
    pub(super) signatures: String,
}

/// A model as the driver found it, with every choice made.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelRef {
    /// The folder of the chosen version or of a checkpoint, or a frozen graph's file.
    pub path: String,
    /// How it is stored.
    pub format: Format,
    /// The folder that holds `files`.
    pub root: String,
    /// Every file that loading needs, the graph first.
    pub files: Vec<String>,
    /// What the variables are restored from, relative to `root`.
    pub weights: Option<String>,
    /// The size of `files`.
    pub bytes: u64,
    /// A digest of the content, wherever it lies.
    pub fingerprint: String,
    /// The number of its version folder.
    pub version: Option<u64>,
    /// The chosen signature; `None` if there is none, or no evident one.
    pub signature: Option<String>,
    /// The chosen tag set, sorted.
    pub tags: Vec<String>,
    /// Libraries of custom ops, as they were named.
    pub op_libraries: Vec<String>,
    /// What may run the graph.
    pub engine: EngineChoice,
    /// The type of its matrix products.
    pub precision: Precision,
    /// Whether its results may change from call to call.
    #[serde(default)]
    pub allow_random: bool,
    /// The names of its classes, if its own file has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// The paths of the tokenizer's and the configuration's files, by their usual names.
    #[serde(default)]
    pub companions: BTreeMap<String, String>,
    /// Its tokenizer, which has a fingerprint of its own since few jobs depend on it.
    pub tokenizer: Option<TokenizerRef>,
    /// The text of the `preprocessor_config.json` beside it.
    pub preprocessor: Option<String>,
    /// What the user asked for.
    pub origin: Origin,
    /// Its server, if it has one. `path` is then its address, and it has no files.
    pub served: Option<Served>,
}

impl ModelRef {
    /// Its tokenizer, or the error for a job that needs one.
    pub fn tokenizer(&self) -> Result<&TokenizerRef> {
        self.tokenizer.as_ref().ok_or_else(|| {
            usage!(
                "There is no tokenizer.json beside the model {}. Save one there with \
                 AutoTokenizer.from_pretrained(name).save_pretrained(folder), or name one with the \
                 option tokenizer of load.",
                self.shown()
            )
        })
    }

    /// `files`, relative to `root`.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let root = self.root.as_str();
        self.files.iter().map(move |file| relative(root, file))
    }

    /// Adds to `files` the one at `path` in the copy under `root`.
    pub(super) fn add_file(&mut self, storage: &dyn Storage, root: &str, path: &str) -> Result<()> {
        let own = join(&self.root, relative(root, path));
        if !self.files.contains(&own)
            && let Some(file) = storage.status(path).map_err(Error::io(path))?
            && !file.is_directory
        {
            self.bytes += file.length;
            self.files.push(own);
        }
        Ok(())
    }

    /// The path as messages show it.
    pub(super) fn shown(&self) -> String {
        match self.origin.source.is_some() || self.origin.uri.starts_with(HUB_SCHEME) {
            true => self.origin.uri.clone(),
            false => redact(&self.path).into_owned(),
        }
    }

    /// Whether the two are one model, however the user named it.
    pub(super) fn runs_as(&self, other: &Self) -> bool {
        Self { origin: other.origin.clone(), ..self.clone() } == *other
    }

    /// The tags that were asked for, or else those that the model's folder names.
    pub(super) fn wanted_tags<'a>(&'a self, options: &'a LoadOptions) -> Option<&'a [String]> {
        options.tags.as_deref().or(Some(&self.tags[..]).filter(|tags| !tags.is_empty()))
    }

    /// The fingerprint of a copy under `root`; `graph` is its first file, if that is read already.
    ///
    /// Weights are not read: their index or the manifest holds their checksums, which are verified
    /// as they are loaded.
    pub(super) fn fingerprint_at(
        &self,
        storage: &dyn Storage,
        root: &str,
        graph: Option<&[u8]>,
    ) -> Result<String> {
        let shards = match self.format {
            Format::Compiled => Some(WEIGHTS.to_owned()),
            _ => self.weights.as_ref().map(|prefix| format!("{prefix}.data-")),
        };
        let mut whole = Sha256::new_with_prefix("tfscore model 1");
        for (index, name) in self.names().enumerate() {
            let mut content = Sha256::new();
            match graph.filter(|_| index == 0) {
                Some(graph) => content.update(graph),
                None if shards.as_ref().is_some_and(|shards| name.starts_with(shards)) => {}
                None => copy_file(storage, &join(root, name), &mut content)?,
            }
            whole.update(Sha256::digest(name));
            whole.update(content.finalize());
        }
        Ok(short_hex(&whole.finalize()))
    }

    /// Fails unless all the files are under `root`.
    pub(super) fn check_present(&self, storage: &dyn Storage, root: &str) -> Result<()> {
        for path in self.names().map(|name| join(root, name)) {
            if storage.status(&path).map_err(Error::io(&path))?.is_none() {
                return Err(Error::Model(format!(
                    "The model's file {} is gone, or cannot be seen from this machine. Keep a \
                     model in place while it is in use, on a file system that all executors read.",
                    redact(&path)
                )));
            }
        }
        Ok(())
    }

    /// Fails unless the copy under `root` is the model that was pinned.
    pub(super) fn verify(
        &self,
        storage: &dyn Storage,
        root: &str,
        graph: Option<&[u8]>,
    ) -> Result<()> {
        let found = self.fingerprint_at(storage, root, graph)?;
        if found == self.fingerprint {
            return Ok(());
        }
        Err(Error::Model(format!(
            "The model at {} has changed since it was loaded: its fingerprint is {found}, not {}. \
             Load it again, and export new versions to new folders.",
            self.shown(),
            self.fingerprint
        )))
    }
}
