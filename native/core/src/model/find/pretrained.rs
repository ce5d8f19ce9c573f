//! Which files stand for a Hugging Face folder or an ONNX model, and the formats that are refused.

use super::super::hub::{CONFIG, Config, MODULES, Modules, SAFETENSORS, SHARD_INDEX};
use super::super::pin::Format;
use super::{Folder, KERAS, Parts};
use crate::base::names::{listed, redact};
use crate::base::storage::{Entry, join, parent};
use crate::{Result, usage};

const ONNX: &str = ".onnx";
/// Where a Hub folder keeps its exports.
const EXPORTS: &str = "onnx";
const OTHER_WEIGHTS: [&str; 4] =
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5", "flax_model.msgpack"];
const ADAPTER: &str = "adapter_config.json";

/// The endings of models that cannot be loaded, what each is, and what to do.
const REFUSED: [(&[&str], &str, &str); 5] = [
    (&[".tflite"], "a TFLite model", "Load the SavedModel or the Keras file that it was made from"),
    (
        &[".pt", ".pth", ".pt2", "model.bin"],
        "one of PyTorch's own files",
        "Export the model with torch.onnx.export, and load the .onnx file",
    ),
    (
        &[".pkl", ".pickle", ".joblib"],
        "a pickle, which only Python can run",
        "Export the model with skl2onnx or onnxmltools, and load the .onnx file",
    ),
    (
        &[".safetensors"],
        "weights with no network",
        "Load the whole folder that save_pretrained writes, or an ONNX export",
    ),
    (&[".ort"], "in ONNX Runtime's own format", "Load the .onnx file that it was made from"),
];

impl<'a> Folder<'a> {
    /// Whether Hugging Face's libraries have saved a model here, and no graph of TensorFlow's.
    pub(super) fn is_hub(&self) -> bool {
        let has = |name: &str| self.file(name).is_some();
        let has_weights = self.has_safetensors() || OTHER_WEIGHTS.into_iter().any(has);
        let has_export = self.has_folder(EXPORTS) || !self.ending(ONNX).is_empty();
        let is_marked = has(MODULES) || has(ADAPTER) || has(CONFIG) && has_export;
        // A Keras file may have such files beside it, for its tokenizer.
        let has_keras = KERAS.iter().any(|suffix| !self.ending(suffix).is_empty());
        (has(CONFIG) && has_weights || is_marked && !has_keras) && !self.has_a_graph()
    }

    fn has_safetensors(&self) -> bool {
        [SAFETENSORS, SHARD_INDEX].iter().any(|name| self.file(name).is_some())
    }

    /// The folder and the name to go on with. A part of a Hub folder stands for all of it, and an
    /// export in its subfolder is named from there.
    pub(super) fn widened(self, name: Option<String>) -> Result<(Self, Option<String>)> {
        if self.is_hub() && name.as_deref().is_some_and(|at| [CONFIG, SAFETENSORS].contains(&at)) {
            return Ok((self, None));
        }
        if self.path.rsplit('/').next() == Some(EXPORTS)
            && let Some(export) = self.onnx_file(name.as_deref())?
            && let Ok(outer) = Self::open(self.storage, parent(&self.path).to_owned())
            && outer.file(CONFIG).is_some()
        {
            return Ok((outer, Some(join(EXPORTS, export.name()))));
        }
        Ok((self, name))
    }

    /// The Hub model or the ONNX model that `name` is, or else the folder.
    pub(super) fn pretrained(&self, name: Option<&str>) -> Result<Option<Parts>> {
        let parts = |format, first| Ok(Some(Parts { format, files: vec![first], weights: None }));
        if name.is_some() || !self.is_hub() {
            return self.onnx_file(name)?.map_or(Ok(None), |file| parts(Format::Onnx, file));
        }
        if self.file(ADAPTER).is_some() {
            return Err(usage!(
                "{} holds a PEFT adapter ({ADAPTER}). Merge it into its model with \
                 merge_and_unload(), and save that with save_pretrained in a new folder.",
                redact(&self.path)
            ));
        }
        let modules = Modules::read(self.storage, &self.path);
        let (path, is_bare) = match &modules {
            Ok(modules) => (modules.encoder_folder(&self.path), modules.pools()),
            Err(_) => (self.path.clone(), false),
        };
        let home = Self::open(self.storage, path)?;
        let Some(first) = home.file(CONFIG) else {
            return modules.and(Err(usage!(
                "{} has no {CONFIG}. Copy the whole folder.",
                redact(&home.path)
            )));
        };
        let is_built = modules.and(Config::read(self.storage, &home.path, is_bare)?);
        if (is_built.is_err() || !home.has_safetensors())
            && let Some(export) = home.onnx_file(None)?
        {
            return parts(Format::Onnx, export);
        }
        is_built.and(parts(Format::Hub, first))
    }

    /// The ONNX file `name`, or else the evident one here or among the exports.
    fn onnx_file(&self, name: Option<&str>) -> Result<Option<Entry>> {
        let is_onnx = |file: &Entry| file.path.to_lowercase().ends_with(ONNX);
        let mut all = Vec::from_iter(self.files().cloned());
        if !all.iter().any(is_onnx) || name.is_some_and(|name| name.contains('/')) {
            all = self.below(EXPORTS, 0)?;
        }
        all.retain(is_onnx);
        if let Some(name) = name {
            return Ok(all.into_iter().find(|file| file.path == join(&self.path, name)));
        }
        match all.iter().find(|file| file.name() == "model.onnx") {
            None if all.len() > 1 => Err(usage!(
                "{} holds several ONNX files; name one: {}.",
                redact(parent(&all[0].path)),
                listed(all.iter().map(Entry::name))
            )),
            usual => Ok(usual.or(all.first()).cloned()),
        }
    }

    /// What the file `name`, or else one in the folder, is and what to do, if it is refused.
    pub(super) fn refused(&self, name: Option<&str>) -> Option<String> {
        let mut files = self.files().filter(|file| name.is_none_or(|name| name == file.name()));
        files.find_map(|file| {
            let has_ending = |ending: &&str| file.name().to_lowercase().ends_with(ending);
            let (_, kind, cure) = REFUSED.iter().find(|at| at.0.iter().any(has_ending))?;
            Some(format!("{} is {kind}. {cure}.", file.path))
        })
    }
}
