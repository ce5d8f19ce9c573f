//! What an audit knows a model by, whichever copy or export of it runs.

use serde::{Deserialize, Serialize};

use crate::base::names::{quoted, redact};
use crate::{Error, Result};

pub(super) const HUB_SCHEME: &str = "hf://";

/// The model that the user asked for.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Origin {
    /// As the user gave it, less any credentials.
    pub uri: String,
    /// Its number in a registry, or in a folder of versions.
    pub version: Option<u64>,
    /// That of its files. Two exports of one Keras file differ, so for those it is the file's.
    pub fingerprint: String,
    /// The MLflow folder or the Keras file through which it was found.
    pub source: Option<String>,
}

impl Origin {
    /// The keys and values for the metadata of a part file.
    pub fn footer(&self) -> Vec<(String, String)> {
        let facts = [
            ("uri", Some(self.uri.clone())),
            ("version", self.version.map(|version| version.to_string())),
            ("fingerprint", Some(self.fingerprint.clone())),
        ];
        let entry = |(name, value): (_, Option<_>)| Some((format!("tfscore.model_{name}"), value?));
        facts.into_iter().filter_map(entry).collect()
    }
}

/// What a caller that has downloaded, copied or exported a model knows of it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatedOrigin {
    /// What the user gave, where the path is that of a copy.
    pub uri: Option<String>,
    /// The version that the copy was made of.
    pub version: Option<u64>,
    /// The fingerprint of what was exported.
    pub fingerprint: Option<String>,
    /// The SavedModel that stands in for an [`Unexported`] model at the path.
    pub export: Option<String>,
}

impl StatedOrigin {
    /// Makes a message name what the user gave, and not its copy at `path`.
    pub(super) fn in_users_terms(&self, path: &str, error: Error) -> Error {
        match (&self.uri, error) {
            (Some(uri), Error::Usage(message)) if uri != path => {
                Error::Usage(message.replace(path, &redact(uri)))
            }
            (_, error) => error,
        }
    }
}

/// A model that only Python can make a SavedModel of, with a signature.
#[derive(Serialize)]
pub struct Unexported {
    /// Its file or its folder.
    pub path: String,
    /// That file, or every file below that folder.
    pub files: Vec<String>,
    /// What it is and why it needs Python, for a message.
    #[serde(skip)]
    pub(super) kind: &'static str,
}

impl Unexported {
    /// For a caller that has no Python, and was given `path`.
    pub(super) fn refusal(&self, path: &str) -> Error {
        needs_python(path, &format!("is {}", self.kind))
    }
}

/// Only their own clients can reach a registry, a run or the Hub.
pub(super) fn refuse_uri(path: &str) -> Result<()> {
    let keepers = [("models:/", "MLflow"), ("runs:/", "MLflow"), (HUB_SCHEME, "Hugging Face")];
    match keepers.iter().find(|(scheme, _)| path.starts_with(scheme)) {
        Some((_, by)) => {
            Err(needs_python(path, &format!("is kept by {by}, whose client is in Python")))
        }
        None => Ok(()),
    }
}

fn needs_python(path: &str, reason: &str) -> Error {
    let path = redact(path);
    Error::Usage(format!(
        "{path} {reason}. Run `tfscore export {} --output DIR`, and load DIR. Python's \
         tfscore.load and the tfscore script take it as it is.",
        quoted(&path)
    ))
}
