//! Chooses what runs a model in this process, and loads it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::describe::{described_at, recall};
use super::export::LocalExport;
use super::loaded::Model;
use super::local_copy::LocalCopy;
use super::pin::{Format, ModelRef};
use super::self_contained::Pinned;
use super::warmup;
use crate::Result;
use crate::base::memory;
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage};
use crate::compile::Precision;
use crate::compile::folder::Folder;
use crate::engine::gpu::{Device, GpuModel};
use crate::engine::serving::Settings;
use crate::engine::tensorflow::{self, Config, Library, TensorFlow};
use crate::engine::{CompiledBackend, ExportedBackend, LoweredBackend};

/// What decides how a model is run, besides the model. Tasks share a model only if theirs is equal.
#[derive(Clone, PartialEq)]
pub(super) enum Access {
    /// A job with a new token must not get the old one.
    Server(Settings),
    Files {
        device: Device,
        may_use_tensorflow: bool,
    },
}

impl Access {
    /// If the task asks for a GPU, this tries it.
    pub fn new(model: &ModelRef, runtime: &Runtime) -> Result<Self> {
        if model.format == Format::Served {
            return Ok(Self::Server(Settings::new(runtime)?));
        }
        let is_compiled = model.format.is_self_contained() || runtime.compiled_model.is_some();
        let device = Device::choose(runtime, model.engine, is_compiled)?;
        Ok(Self::Files { device, may_use_tensorflow: !tensorflow::is_turned_off(runtime) })
    }
}

pub(super) fn open(
    storage: &dyn Storage,
    model: &ModelRef,
    runtime: &Runtime,
    access: Access,
) -> Result<Model> {
    let device = match access {
        Access::Server(settings) => {
            return Ok(Model::new(recall(storage, model)?.server(settings, runtime)?, None));
        }
        Access::Files { device, .. } => device,
    };
    let started = Instant::now();
    let (card, runtime) = (device.card, Arc::new(runtime.clone()));
    let (has_gpu, on_cpu) = (device.config.has_gpu(), model.precision.in_effect(false));
    let mut opened = open_files(storage, model, Arc::clone(&runtime), device)?;
    if let Some(card) = card {
        let (backend, precision) = (Arc::clone(&opened.backend), model.precision.in_effect(true));
        opened = opened.on_gpu(GpuModel { name: model.shown(), backend, card, precision, runtime });
    } else if !has_gpu && on_cpu != Precision::Float32 {
        let (name, floats) = (model.shown(), opened.backend);
        opened.backend = Arc::new(LoweredBackend { name, floats, precision: on_cpu, runtime });
    }
    log::info!(
        "Loaded model {} ({}, fingerprint {}) in {:.2} s",
        model.shown(),
        model.format,
        model.fingerprint,
        started.elapsed().as_secs_f64()
    );
    Ok(opened)
}

fn open_files(
    storage: &dyn Storage,
    model: &ModelRef,
    runtime: Arc<Runtime>,
    Device { card, config }: Device,
) -> Result<Model> {
    let ModelRef { engine, bytes, .. } = *model;
    let open_folder = |root: &Path| Folder::open(&root.to_string_lossy(), &model.shown());
    let compiled = |folder: Folder, session_folder| {
        let (folder, runtime, config) = (Arc::new(folder), Arc::clone(&runtime), config.clone());
        Model::new(CompiledBackend { folder, runtime, config, engine }, session_folder)
    };
    if model.format == Format::Compiled {
        let files = LocalCopy::of(storage, model, &runtime)?;
        model.check_present(&LocalFiles, &files.root)?;
        model.verify(&LocalFiles, &files.root, None)?;
        let (folder, session_folder) = (open_folder(files.root.as_ref())?, files.session_folder());
        return Ok(compiled(folder.keeping(files), session_folder));
    }
    if model.format.is_self_contained() {
        let pinned = Pinned::new(storage, model, &runtime)?;
        let session_folder = pinned.files.session_folder();
        return Ok(match model.format {
            Format::Hub => compiled(pinned.hub()?, session_folder),
            _ => Model::new(pinned.onnx(runtime)?, session_folder),
        });
    }
    let shipped = runtime.compiled_model.as_deref().map(open_folder).transpose()?;
    let shipped = match shipped {
        Some(folder)
            if card.is_some() && !folder.has_assumptions()
                || !prefers_tensorflow(&folder, &runtime, &config) =>
        {
            return Ok(compiled(folder, runtime.compiled_model.clone()));
        }
        other => other.filter(|folder| !folder.has_assumptions()),
    };
    let (tensorflow, session_folder) = in_tensorflow(storage, model, &runtime, config, true)?;
    let (tensorflow, compiled) = (Arc::new(tensorflow), shipped.map(Arc::new));
    let backend = ExportedBackend { tensorflow, compiled, runtime, engine, bytes };
    Ok(Model::new(backend, session_folder))
}

/// Whether to load the original too, though the driver has compiled it.
fn prefers_tensorflow(folder: &Folder, runtime: &Runtime, config: &Config) -> bool {
    let bytes = folder.manifest().weight_bytes();
    let has_room = runtime.overhead_bytes.is_none_or(|room| room >= memory::peak_bytes(bytes));
    let takes_less = memory::compiled_peak_bytes(bytes) > memory::tensorflow_bytes(bytes);
    // The original takes inputs of any rank, and the folder only those that the driver found.
    (config.has_gpu() || has_room || takes_less || folder.has_assumptions())
        && Library::get(runtime).is_ok()
}

/// The exported model, restored; and its files, if they go with a Spark session.
pub(super) fn in_tensorflow(
    storage: &dyn Storage,
    model: &ModelRef,
    runtime: &Runtime,
    config: Config,
    warms_up: bool,
) -> Result<(TensorFlow, Option<PathBuf>)> {
    let library = Library::get(runtime)?;
    if runtime.op_libraries.is_empty() {
        let mut named = model.op_libraries.iter();
        named.try_for_each(|path| library.load_ops(LocalFiles::path_of(path)))?;
    }
    runtime.op_libraries.iter().try_for_each(|path| library.load_ops(path))?;
    let files = LocalCopy::of(storage, model, runtime)?;
    let (root, session_folder) = (files.root.clone(), files.session_folder());
    let description = described_at(&LocalFiles, model, &root)?;
    let export = LocalExport { name: model.shown(), description: description.clone(), files };
    let tensorflow = TensorFlow::open(library, config, Box::new(export))?;
    if warms_up {
        warmup::run(&tensorflow, &description, &root, &runtime.limits()?);
    }
    tensorflow::return_freed_memory();
    Ok((tensorflow, session_folder))
}
