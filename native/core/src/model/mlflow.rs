//! The files in which MLflow describes a model.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_norway::Value;

use crate::base::names::{listed, redact};
use crate::base::storage::{Storage, read_all, without_bom};
use crate::{Result, usage};

pub(super) const MLMODEL: &str = "MLmodel";
/// A download from a registry has this, from MLflow 2 or from us.
pub(super) const REGISTRATION: &str = "registered_model_meta";
const PYFUNC: &str = "python_function";
const FLAVORS: [&str; 3] = ["keras", "onnx", "tensorflow"];

#[derive(Deserialize)]
struct MlModel {
    flavors: BTreeMap<String, Option<Flavor>>,
}

/// How one library loads the model.
#[derive(Default, Deserialize)]
pub(super) struct Flavor {
    loader_module: Option<String>,
    model_type: Option<String>,
    saved_model_dir: Option<String>,
    data: Option<String>,
    /// MLflow 1 chooses a graph and a signature of a SavedModel.
    pub meta_graph_tags: Option<Vec<String>>,
    pub signature_def_key: Option<String>,
}

impl Flavor {
    /// The `tensorflow`, `keras` or `onnx` flavour of the `MLmodel` file at `path`, in `folder`.
    pub fn read(storage: &dyn Storage, folder: &str, path: &str) -> Result<Self> {
        let MlModel { mut flavors } = parse(storage, path)?;
        let names = listed(flavors.keys().filter(|name| *name != PYFUNC));
        let loader = flavors.remove(PYFUNC).flatten().and_then(|pyfunc| pyfunc.loader_module);
        let is_ours = |module: &String| {
            let flavor = module.strip_prefix("mlflow.").and_then(|rest| rest.split('.').next());
            flavor.is_some_and(|flavor| FLAVORS.contains(&flavor))
        };
        let own = FLAVORS.iter().find_map(|name| flavors.remove(*name));
        match (own, loader.filter(|module| !is_ours(module))) {
            (Some(flavor), None) => Ok(flavor.unwrap_or_default()),
            (own, Some(module)) if own.is_some() || flavors.is_empty() => Err(usage!(
                "{} is an MLflow pyfunc that wraps Python code ({module}). tfscore runs no Python, \
                 and the network alone would give other results. Log the network with \
                 mlflow.tensorflow.log_model, and move the code to feeds, fetches or Spark.",
                redact(folder)
            )),
            _ => Err(usage!(
                "{} is an MLflow model of the flavour {names}. tfscore takes the flavours \
                 tensorflow, keras and onnx; score others with mlflow.pyfunc.spark_udf.",
                redact(folder)
            )),
        }
    }

    /// Where the model may be, relative to the folder, in the order in which MLflow looks.
    pub fn places(&self) -> Vec<String> {
        if let Some(folder) = &self.saved_model_dir {
            return vec![folder.clone()];
        }
        let data = self.data.as_deref().unwrap_or("model.h5");
        let inside = ["model.keras", "model.h5", "model"].map(|name| format!("{data}/{name}"));
        inside.into_iter().chain([data.to_owned()]).collect()
    }

    /// Whether MLflow calls the saved object itself, a module or a Keras model, and no signature.
    pub fn calls_the_object(&self) -> bool {
        self.model_type.as_deref() == Some("tf2-module") || self.data.is_some()
    }
}

/// The version in the [`REGISTRATION`] file at `path`.
pub(super) fn registered_version(storage: &dyn Storage, path: &str) -> Result<Option<u64>> {
    let version = &parse::<Value>(storage, path)?["model_version"];
    Ok(version.as_u64().or_else(|| version.as_str()?.parse().ok()))
}

fn parse<T: DeserializeOwned>(storage: &dyn Storage, path: &str) -> Result<T> {
    serde_norway::from_slice(without_bom(&read_all(storage, path)?)).map_err(|error| {
        usage!("{} is not as MLflow writes it: {error}. Copy the model again.", redact(path))
    })
}
