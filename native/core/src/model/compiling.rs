//! Writes a model's compiled folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::description::Description;
use super::open::in_tensorflow;
use super::pin::{Format, ModelRef};
use super::warmup;
use crate::base::memory;
use crate::base::names::listed;
use crate::base::settings::Runtime;
use crate::base::storage::{Storage, copy_file};
use crate::base::tensor::{Port, tensors_of};
use crate::codec::proto::SignatureDef;
use crate::compile::folder::{self, Folder, Manifest};
use crate::engine::tensorflow::{self, Config, TensorFlow};
use crate::engine::{CompiledBackend, EngineChoice, Precompiler};
use crate::graph::signature;
use crate::{Error, Result, usage};

/// Compiles `outputs`, or else the whole signature, into the empty local folder `root`.
pub fn compile(
    storage: &dyn Storage,
    description: &Description,
    outputs: Option<Vec<Port>>,
    root: &Path,
    runtime: &Runtime,
) -> Result<()> {
    let (model, name) = (&description.model, description.model.shown());
    match model.format {
        Format::Served => return Err(usage!("{name} is on a server; compile the model's files.")),
        Format::Compiled => return Err(usage!("{name} is compiled already; load it as it is.")),
        Format::Hub | Format::Onnx => {
            return Err(usage!("{name} needs no TensorFlow as it is; load it without compiling."));
        }
        _ => {}
    }
    let mut inputs = description.inputs()?;
    if let Some(outputs) = &outputs
        && let Some(reach) =
            description.reach_through_functions(&tensors_of(&inputs), &tensors_of(outputs))
    {
        inputs.retain(|port| {
            port.layout.tensors().iter().any(|at| reach.used_feeds.iter().any(|used| used == at))
        });
    }
    let outputs = outputs.map_or_else(|| description.outputs(), Ok)?;
    let compilation = Compilation::start(storage, description, inputs, runtime)?;
    let written = compilation.write(&outputs, root, &model.companions);
    if let Err(Error::Model(reason)) = written {
        let others = Some(compilation.translated(&outputs))
            .filter(|all| (1..outputs.len()).contains(&all.len()));
        let narrower = others.map(|all| {
            format!(
                "Set fetch to the outputs that can be ({}), or",
                listed(all.iter().map(|port| &port.key))
            )
        });
        return Err(usage!(
            "{name} cannot be compiled: {}. {} it as it is, with TensorFlow on the executors.",
            reason.trim_end_matches('.'),
            narrower.map_or("Score with".to_owned(), |start| format!("{start} score with"))
        ));
    }
    drop(compilation);
    written.and_then(|()| check(model, root, runtime))
}

/// Compiles those outputs of a cluster's model that can be, if that is safe with `room` bytes.
///
/// A job runs without it, so a failure is only logged. The result says whether `root` was filled.
pub fn compile_for_executors(
    storage: &dyn Storage,
    description: &Description,
    root: &Path,
    room: Option<u64>,
    runtime: &Runtime,
) -> Result<bool> {
    let model = &description.model;
    let is_exported = model.format != Format::Served && !model.format.is_self_contained();
    if !is_exported || model.engine == EngineChoice::TensorFlow {
        return Ok(false);
    }
    let limit = runtime.size(memory::MOST_BYTES_SETTING, memory::most_compiled_bytes(room))?;
    // With no TensorFlow anywhere the job could not run at all, so the driver looks for its own.
    let runtime = tensorflow::turned_on(runtime);
    let attempt = || {
        if model.bytes > limit {
            return Err(Error::Model(format!(
                "its files take {} bytes; raise spark.driver.memoryOverhead or {}",
                model.bytes,
                memory::MOST_BYTES_SETTING
            )));
        }
        let (inputs, outputs) = (description.inputs()?, description.outputs()?);
        let compilation = Compilation::start(storage, description, inputs, &runtime)?;
        let write = |outputs: &[Port]| compilation.write(outputs, root, &BTreeMap::new());
        write(&outputs).or_else(|error| {
            let some =
                if outputs.len() > 1 { compilation.translated(&outputs) } else { Vec::new() };
            if (1..outputs.len()).contains(&some.len()) { write(&some) } else { Err(error) }
        })?;
        drop(compilation);
        check(model, root, &runtime)
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt))
        .unwrap_or_else(|_| Err(Error::Failed("its translation hit a bug".to_owned())));
    tensorflow::return_freed_memory();
    match &outcome {
        Ok(()) => log::info!("Compiled {} for the executors", model.shown()),
        Err(reason) => {
            log::info!("{} is not compiled, so executors need TensorFlow: {reason}", model.shown())
        }
    }
    Ok(outcome.is_ok())
}

/// Opens the folder as an executor will.
fn check(model: &ModelRef, root: &Path, runtime: &Runtime) -> Result<()> {
    let backend = CompiledBackend {
        folder: Arc::new(Folder::open(&root.to_string_lossy(), &model.shown())?),
        runtime: Arc::new(runtime.clone()),
        config: Config::on_cpu(runtime),
        engine: EngineChoice::OnnxRuntime,
    };
    backend
        .check()
        .map_err(|error| Error::Model(format!("{} cannot be compiled: {error}.", model.shown())))
}

struct Compilation<'a> {
    storage: &'a dyn Storage,
    description: &'a Description,
    inputs: Vec<Port>,
    runtime: &'a Runtime,
    tensorflow: TensorFlow,
}

impl<'a> Compilation<'a> {
    fn start(
        storage: &'a dyn Storage,
        description: &'a Description,
        inputs: Vec<Port>,
        runtime: &'a Runtime,
    ) -> Result<Self> {
        let config = Config::on_cpu(runtime);
        let (tensorflow, _) = in_tensorflow(storage, &description.model, runtime, config, false)?;
        Ok(Self { storage, description, inputs, runtime, tensorflow })
    }

    /// Those of `outputs` that can do without TensorFlow.
    fn translated(&self, outputs: &[Port]) -> Vec<Port> {
        let (feeds, fetches) = (tensors_of(&self.inputs), tensors_of(outputs));
        let (tensorflow, runtime) = (&self.tensorflow, self.runtime);
        let flags = Precompiler { tensorflow, runtime, feeds: &feeds, examples: &[] }
            .translated_fetches(&fetches);
        let is_whole =
            |tensor: &&str| fetches.iter().zip(&flags).any(|(at, flag)| at == tensor && *flag);
        outputs.iter().filter(|port| port.layout.tensors().iter().all(is_whole)).cloned().collect()
    }

    fn write(
        &self,
        outputs: &[Port],
        root: &Path,
        companions: &BTreeMap<String, String>,
    ) -> Result<()> {
        let (feeds, model) = (tensors_of(&self.inputs), &self.description.model);
        let examples =
            warmup::examples(self.storage, self.description, &feeds, &self.runtime.limits()?);
        let (tensorflow, runtime) = (&self.tensorflow, self.runtime);
        let (ends, nets) = Precompiler { tensorflow, runtime, feeds: &feeds, examples: &examples }
            .nets(&tensors_of(outputs))?;
        for (name, path) in companions {
            let (copy, place) = (root.join(name), root.to_string_lossy());
            fs::create_dir_all(copy.parent().unwrap_or(root)).map_err(Error::io(&place))?;
            copy_file(self.storage, path, &mut File::create(copy).map_err(Error::io(&place))?)?;
        }
        let made_from = json!({
            "model": model.origin.uri,
            "version": model.origin.version,
            "fingerprint": model.origin.fingerprint,
            "tfscore": env!("CARGO_PKG_VERSION"),
            "tensorflow": tensorflow.library.version,
        });
        let manifest = Manifest {
            made_from,
            companions: companions.keys().cloned().collect(),
            ..Manifest::default()
        };
        let key = model.signature.as_deref().unwrap_or(signature::DEFAULT).to_owned();
        folder::write(root, &ends, nets, (key, self.signature(outputs)?), manifest)
    }

    /// The model's signature, with only the inputs and the outputs that are compiled.
    fn signature(&self, outputs: &[Port]) -> Result<SignatureDef> {
        let mut narrowed = self.description.signature()?.clone();
        narrowed.inputs.retain(|key, _| self.inputs.iter().any(|port| port.key == *key));
        let info = |port: &Port| {
            narrowed.outputs.get(&port.key).cloned().unwrap_or_else(|| signature::info(port))
        };
        narrowed.outputs = outputs.iter().map(|port| (port.key.clone(), info(port))).collect();
        Ok(narrowed)
    }
}
