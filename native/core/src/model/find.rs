//! Tells the format of what is at a path, and lists the files that loading it needs.

mod pretrained;

use prost::Message;

use super::companions::{self, EXPORTS};
use super::hub::CONFIG;
use super::mlflow::{self, Flavor, MLMODEL, REGISTRATION};
use super::origin::{Origin, Unexported, refuse_uri};
use super::pin::{Format, LoadOptions, ModelRef};
use super::root_call;
use crate::base::names::{listed, redact};
use crate::base::storage::{Entry, Storage, join, parent, read_all, relative};
use crate::codec::proto::{SavedModel, SavedObjects};
use crate::compile::folder::{self, Manifest};
use crate::graph::signature;
use crate::{Error, Result, usage};

pub(super) const ZOO_NAMES: &str = "graph_meta.json";
pub(super) const WARMUP: &str = "assets.extra/tf_serving_warmup_requests";
const ZOO_GRAPH: &str = "frozen_inference_graph.pb";
const SAVED_MODEL: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const KERAS: [&str; 3] = [".keras", ".h5", ".hdf5"];
/// With `config.json`, a Keras model that was saved with `zipped=False`.
const KERAS_WEIGHTS: &str = "model.weights.h5";
const KERAS_KIND: &str = "a Keras model, which only Python can run";
const DEEPEST_FOLDER: usize = 32;

/// What is at a path.
pub(super) enum Search {
    /// A model whose graph is still to be read, so it has no fingerprint yet, and only the tags
    /// and the signature that its folder names.
    Found { model: Box<ModelRef>, versions: Vec<u64> },
    /// Something else, and the error for a caller who wanted a model.
    Absent(Error),
}

pub(super) fn find(storage: &dyn Storage, path: &str, options: &LoadOptions) -> Result<Search> {
    let renamed = |error| options.origin.in_users_terms(path, error);
    match search(storage, path, options).map_err(renamed)? {
        Ok(Search::Absent(error)) => Ok(Search::Absent(renamed(error))),
        Ok(found) => Ok(found),
        Err(unexported) => Err(renamed(unexported.refusal(path))),
    }
}

/// What Python must export before the model at `path` can be loaded, if anything.
pub fn unexported(
    storage: &dyn Storage,
    path: &str,
    options: &LoadOptions,
) -> Result<Option<Unexported>> {
    Ok(search(storage, path, options)?.err())
}

fn search(
    storage: &dyn Storage,
    uri: &str,
    options: &LoadOptions,
) -> Result<Result<Search, Unexported>> {
    refuse_uri(uri)?;
    let path = if uri.ends_with(":/") || uri == "/" { uri } else { uri.trim_end_matches('/') };
    let (place, mut name) = match storage.status(path).map_err(Error::io(path))? {
        Some(entry) if entry.is_directory => (entry.path, None),
        Some(entry) => (parent(&entry.path).to_owned(), Some(entry.name().to_owned())),
        // A checkpoint is named by the prefix of its files.
        None => match checkpoint_file(storage, path)? {
            Some(entry) => (parent(&entry.path).to_owned(), Some(entry.name().to_owned())),
            None => {
                return Ok(Ok(Search::Absent(usage!("There is no model at {}.", redact(path)))));
            }
        },
    };
    name.take_if(|name| name == MLMODEL);
    let mut folder = Folder::open(storage, place)?;
    let registered_in = |folder: &Folder| {
        let file = folder.file(REGISTRATION).filter(|_| name.is_none());
        file.map_or(Ok(None), |file| mlflow::registered_version(storage, &file.path))
    };
    let mut registered = registered_in(&folder)?;
    if name.is_none() && folder.is_pretrained() {
        folder = Folder::open(storage, join(&folder.path, EXPORTS))?;
    }
    let mut versions = Vec::new();
    if name.is_none() && (options.version.is_some() || !folder.holds_a_model()) {
        let numbered = folder.versions();
        versions = numbered.iter().map(|(version, _)| *version).collect();
        let wanted = options.version.or(versions.last().copied());
        if let Some((_, name)) = numbered.iter().find(|(version, _)| Some(*version) == wanted) {
            folder = Folder::open(storage, join(&folder.path, name))?;
            if registered.is_none() {
                registered = registered_in(&folder)?;
            }
        }
    }
    let version = folder.path.rsplit('/').next().and_then(number);
    if versions.is_empty() {
        versions.extend(registered);
    }
    if let Some(wanted) = options.version.filter(|wanted| Some(*wanted) != version.or(registered)) {
        let versions = listed(versions.iter().map(u64::to_string));
        return Err(usage!("{} has no version {wanted}. It has: {versions}.", redact(path)));
    }
    let (home, stated) = (folder.path.clone(), &options.origin);
    let mut source = registered.map(|_| home.clone());
    let mut flavor = Flavor::default();
    if let Some(file) = folder.file(MLMODEL).filter(|_| name.is_none() && !folder.has_a_graph()) {
        flavor = Flavor::read(storage, &home, &file.path)?;
        (folder, name) = folder.of_flavor(&flavor)?;
        source = Some(home.clone());
    }
    if let Some(unexported) = folder.unexported(name.as_deref(), &flavor, options)? {
        let Some(export) = &stated.export else { return Ok(Err(unexported)) };
        (folder, name) = (Folder::open(storage, export.clone())?, None);
        source = source.or(Some(unexported.path));
    }
    (folder, name) = folder.widened(name)?;
    let Some(parts) = folder.parts(name.as_deref())? else {
        return Ok(Ok(Search::Absent(folder.no_model(name.as_deref()))));
    };
    let origin = Origin {
        uri: redact(stated.uri.as_deref().unwrap_or(uri)).into_owned(),
        version: stated.version.or(registered).or(version),
        fingerprint: stated.fingerprint.clone().unwrap_or_default(),
        source,
    };
    if options.version_label.is_some() {
        return Err(usage!("version_label is for a served model; for files, give version."));
    }
    let (engine, precision) = options.engine_for(parts.format)?;
    let lone_file =
        parts.format == Format::FrozenGraph || parts.format == Format::Onnx && name.is_some();
    let mut model = ModelRef {
        path: if lone_file { parts.files[0].path.clone() } else { folder.path.clone() },
        format: parts.format,
        root: folder.path,
        bytes: parts.files.iter().map(|file| file.length).sum(),
        files: parts.files.into_iter().map(|file| file.path).collect(),
        weights: parts.weights,
        fingerprint: String::new(),
        version,
        signature: flavor.signature_def_key,
        tags: flavor.meta_graph_tags.unwrap_or_default(),
        op_libraries: options.op_libraries.clone(),
        engine,
        precision,
        allow_random: options.allow_random,
        classes: Vec::new(),
        companions: Default::default(),
        preprocessor: None,
        tokenizer: None,
        origin,
        served: None,
    };
    let homes = companions::homes(&model, &home);
    companions::add(storage, &mut model, &homes, options.tokenizer.as_deref())?;
    Ok(Ok(Search::Found { model: Box::new(model), versions }))
}

fn checkpoint_file(storage: &dyn Storage, prefix: &str) -> Result<Option<Entry>> {
    let status = |suffix| storage.status(&format!("{prefix}{suffix}")).map_err(Error::io(prefix));
    status(".index")?.map_or_else(|| status(".meta"), |index| Ok(Some(index)))
}

fn number(name: &str) -> Option<u64> {
    name.parse().ok().filter(|_| name.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The files of one model, the graph first.
struct Parts {
    format: Format,
    files: Vec<Entry>,
    weights: Option<String>,
}

struct Folder<'a> {
    storage: &'a dyn Storage,
    path: String,
    /// Sorted by name, each spelled as `path` and its name.
    children: Vec<Entry>,
}

impl<'a> Folder<'a> {
    fn open(storage: &'a dyn Storage, path: String) -> Result<Self> {
        let mut children = storage.list(&path).map_err(Error::io(&path))?;
        children.retain(|child| !(child.name().starts_with('.') && child.name().ends_with(".crc")));
        children.iter_mut().for_each(|child| child.path = join(&path, child.name()));
        children.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { storage, path, children })
    }

    fn files(&self) -> impl Iterator<Item = &Entry> {
        self.children.iter().filter(|child| !child.is_directory)
    }

    fn file(&self, name: &str) -> Option<Entry> {
        self.files().find(|file| file.name() == name).cloned()
    }

    fn ending(&self, suffix: &str) -> Vec<&Entry> {
        self.files().filter(|file| file.name().ends_with(suffix)).collect()
    }

    /// Every file below the subfolder `name`, if there is one.
    fn below(&self, name: &str, depth: usize) -> Result<Vec<Entry>> {
        let child = self.children.iter().find(|child| child.is_directory && child.name() == name);
        let Some(child) = child else { return Ok(Vec::new()) };
        if depth > DEEPEST_FOLDER {
            return Err(usage!("{} is nested too deep; is it a loop?", redact(&child.path)));
        }
        Self::open(self.storage, child.path.clone())?.all_files(depth + 1)
    }

    fn all_files(&self, depth: usize) -> Result<Vec<Entry>> {
        let mut files: Vec<Entry> = self.files().cloned().collect();
        for child in self.children.iter().filter(|child| child.is_directory) {
            files.extend(self.below(child.name(), depth)?);
        }
        Ok(files)
    }

    fn versions(&self) -> Vec<(u64, String)> {
        let folders = self.children.iter().filter(|child| child.is_directory);
        let mut versions: Vec<_> =
            folders.filter_map(|at| Some((number(at.name())?, at.name().to_owned()))).collect();
        versions.sort();
        versions
    }

    fn holds_a_model(&self) -> bool {
        SAVED_MODEL.iter().chain([&ZOO_GRAPH]).any(|name| self.file(name).is_some())
            || self.is_compiled()
            || !self.ending(".meta").is_empty()
    }

    /// Two of its files are enough, so that a copy which lacks one is called damaged.
    fn is_compiled(&self) -> bool {
        folder::FILES.iter().filter(|name| self.file(name).is_some()).count() >= 2
    }

    fn compiled(&self) -> Result<Parts> {
        let manifest = Manifest::read(self.storage, &self.path, &redact(&self.path))?;
        manifest.check(self.storage, &self.path)?;
        let files = folder::FILES.iter().filter_map(|name| self.file(name)).collect();
        Ok(Parts { format: Format::Compiled, files, weights: None })
    }

    /// Whether its model is further down, where Hugging Face's `save_pretrained` puts it.
    fn is_pretrained(&self) -> bool {
        self.has_folder(EXPORTS) && !self.has_a_graph() && self.versions().is_empty()
    }

    fn has_folder(&self, name: &str) -> bool {
        self.children.iter().any(|child| child.is_directory && child.name() == name)
    }

    fn has_a_graph(&self) -> bool {
        self.holds_a_model() || !self.ending(".pb").is_empty()
    }

    /// The folder that an MLflow flavour keeps its model in, and the file's name if it is one.
    fn of_flavor(&self, flavor: &Flavor) -> Result<(Self, Option<String>)> {
        let places = flavor.places();
        for path in places.iter().map(|place| join(&self.path, place)) {
            if let Some(found) = self.storage.status(&path).map_err(Error::io(&path))? {
                let name = (!found.is_directory).then(|| found.name().to_owned());
                let folder = if found.is_directory { &found.path } else { parent(&found.path) };
                return Ok((Self::open(self.storage, folder.to_owned())?, name));
            }
        }
        Err(usage!(
            "{} has an {MLMODEL} file, but not the model: no {}. Copy the whole folder.",
            redact(&self.path),
            places.join(" or ")
        ))
    }

    /// The file `name`, or else the folder's model, if it is one that Python must export.
    fn unexported(
        &self,
        name: Option<&str>,
        flavor: &Flavor,
        options: &LoadOptions,
    ) -> Result<Option<Unexported>> {
        let whole = |kind| {
            let files = self.all_files(0)?.into_iter().map(|file| file.path).collect();
            Ok(Some(Unexported { path: self.path.clone(), files, kind }))
        };
        if name.is_none()
            && flavor.calls_the_object()
            && let Some(kind) = self.call_to_export(options.signature.as_deref())?
        {
            return whole(kind);
        }
        let is_keras = |name: &str| KERAS.iter().any(|end| name.to_lowercase().ends_with(end));
        let name = match name {
            Some(name) => name.to_owned(),
            None if self.is_hub() => return Ok(None),
            None => {
                let Some(main) = self.main_file()?.filter(|main| is_keras(main)) else {
                    return Ok(None);
                };
                if main == KERAS_WEIGHTS && self.file(CONFIG).is_some() {
                    return whole(KERAS_KIND);
                }
                let all: Vec<_> = self.files().map(Entry::name).filter(|at| is_keras(at)).collect();
                if all.len() > 1 {
                    let (folder, all) = (redact(&self.path), listed(all));
                    return Err(usage!("{folder} holds several Keras files; name one: {all}."));
                }
                main
            }
        };
        let path = join(&self.path, &name);
        let files = vec![path.clone()];
        Ok(is_keras(&name).then_some(Unexported { path, files, kind: KERAS_KIND }))
    }

    /// What kind of SavedModel this is, if no signature can stand in for its `__call__`.
    /// A graph that is damaged is left for whoever reads it next to report.
    fn call_to_export(&self, wanted: Option<&str>) -> Result<Option<&'static str>> {
        let Some(file) = self.file(SAVED_MODEL[0]) else { return Ok(None) };
        let bytes = bytes::Bytes::from(read_all(self.storage, &file.path)?);
        let saved = SavedModel::decode(bytes.clone()).unwrap_or_default();
        let Some(meta) = saved.meta_graphs.first() else { return Ok(None) };
        if signature::callable(meta).is_empty() {
            return Ok(Some("a tf.Module with no signature, which only Python can run"));
        }
        if wanted.is_some() {
            return Ok(None);
        }
        let graphs = SavedObjects::decode(bytes).unwrap_or_default().meta_graphs;
        let objects = graphs.into_iter().next().and_then(|graph| graph.object_graph_def);
        let default = signature::choose(meta, None)?;
        let differs = root_call::may_differ(meta, &objects.unwrap_or_default(), default.as_deref());
        Ok(differs.then_some(
            "an MLflow model whose signature may differ from the __call__ that MLflow runs. To run \
             a signature, name it in `signature`. Only Python can export __call__",
        ))
    }

    /// The model that the file `name` is part of, or else the folder's.
    fn parts(&self, name: Option<&str>) -> Result<Option<Parts>> {
        if self.is_compiled() && name.is_none_or(|name| folder::FILES.contains(&name)) {
            return self.compiled().map(Some);
        }
        let main = self.main_file()?;
        if (name.is_some() || self.is_hub() || main.is_none())
            && let Some(parts) = self.pretrained(name)?
        {
            return Ok(Some(parts));
        }
        let Some(name) = name.map(str::to_owned).or(main) else { return Ok(None) };
        if let Some(prefix) = name.strip_suffix(".meta").or(name.strip_suffix(".index")) {
            return self.checkpoint(prefix).map(Some);
        }
        let is_graph = [".pb", ".pbtxt", ".graphdef"].iter().any(|suffix| name.ends_with(suffix));
        let Some(graph) = self.file(&name).filter(|_| is_graph) else { return Ok(None) };
        let mut parts = Parts { format: Format::FrozenGraph, files: vec![graph], weights: None };
        if SAVED_MODEL.contains(&name.as_str()) {
            parts.format = Format::SavedModel;
            self.add_weights(&mut parts, &self.below("variables", 0)?, "variables/variables");
            parts.files.extend(self.below("assets", 0)?);
            let extra = self.below("assets.extra", 0)?;
            parts.files.extend(extra.into_iter().filter(|file| file.path.ends_with(WARMUP)));
        } else if let Some(names) = self.file(ZOO_NAMES).filter(|_| name == ZOO_GRAPH) {
            parts.format = Format::AnalyticsZoo;
            parts.files.push(names);
        }
        Ok(Some(parts))
    }

    /// The file that stands for the folder.
    fn main_file(&self) -> Result<Option<String>> {
        let named = SAVED_MODEL.iter().chain([&ZOO_GRAPH]).find(|name| self.file(name).is_some());
        if let Some(name) = named {
            return Ok(Some((*name).to_owned()));
        }
        if let Some(latest) = self.latest_checkpoint()?.filter(|_| self.holds_a_model()) {
            return Ok(Some(format!("{latest}.index")));
        }
        let lone_graph = Some(self.ending(".pb")).filter(|graphs| graphs.len() == 1);
        let file = self.newest_meta().or(lone_graph.map(|graphs| graphs[0]));
        let file = file.or_else(|| KERAS.iter().find_map(|suffix| self.ending(suffix).pop()));
        Ok(file.or_else(|| self.ending(".index").pop()).map(|file| file.name().to_owned()))
    }

    /// The prefix that the file `checkpoint` names. The folder may have moved since it was written.
    fn latest_checkpoint(&self) -> Result<Option<String>> {
        let Some(state) = self.file("checkpoint") else { return Ok(None) };
        let text = String::from_utf8_lossy(&read_all(self.storage, &state.path)?).into_owned();
        let latest = text.lines().find_map(|line| line.strip_prefix("model_checkpoint_path:"));
        let latest =
            latest.and_then(|path| path.trim().trim_matches('"').rsplit(['/', '\\']).next());
        Ok(latest.map(str::to_owned))
    }

    fn newest_meta(&self) -> Option<&Entry> {
        let step = |file: &&Entry| {
            file.name().trim_end_matches(".meta").rsplit('-').next().and_then(number)
        };
        self.ending(".meta").into_iter().max_by_key(step)
    }

    fn checkpoint(&self, prefix: &str) -> Result<Parts> {
        let shown = redact(&join(&self.path, prefix)).into_owned();
        // A saver may write the graph with its first checkpoint only.
        let series =
            |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-').to_owned();
        let shared = self
            .newest_meta()
            .filter(|file| series(file.name().trim_end_matches(".meta")) == series(prefix));
        let Some(graph) = self.file(&format!("{prefix}.meta")).or(shared.cloned()) else {
            return Err(usage!(
                "The checkpoint {shown} has no .meta file, so it holds weights and no graph. \
                 Restore it in Python and export a SavedModel."
            ));
        };
        let mut parts = Parts { format: Format::Checkpoint, files: vec![graph], weights: None };
        self.add_weights(&mut parts, &self.children, prefix);
        if parts.weights.is_none() {
            return Err(usage!(
                "The checkpoint {shown} has no weights: its .index file is missing."
            ));
        }
        parts.files.extend(self.below("assets", 0)?);
        Ok(parts)
    }

    /// Adds those of `among` that hold the variables saved under `prefix`, in either format.
    fn add_weights(&self, parts: &mut Parts, among: &[Entry], prefix: &str) {
        let with = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<Entry> {
            let suffix =
                |file: &Entry| relative(&self.path, &file.path).strip_prefix(prefix).map(is_wanted);
            among
                .iter()
                .filter(|file| !file.is_directory && suffix(file) == Some(true))
                .cloned()
                .collect()
        };
        let is_shard = |text: &str| {
            let numbers = text.strip_prefix('-').and_then(|text| text.split_once("-of-"));
            numbers.is_some_and(|(shard, count)| number(shard).and(number(count)).is_some())
        };
        let index = with(&|suffix| suffix == ".index");
        let (files, pattern) = match (index.is_empty(), with(&is_shard)) {
            (false, _) => {
                let data = with(&|suffix| suffix.strip_prefix(".data").is_some_and(is_shard));
                ([index, data].concat(), "")
            }
            (true, old_shards) if !old_shards.is_empty() => (old_shards, "-?????-of-?????"),
            (true, _) => (with(&str::is_empty), ""),
        };
        parts.weights = (!files.is_empty()).then(|| format!("{prefix}{pattern}"));
        parts.files.extend(files);
    }

    fn no_model(&self, name: Option<&str>) -> Error {
        if let Some(refusal) = self.refused(name) {
            return usage!("{}", redact(&refusal));
        }
        let found = match name {
            Some(name) => format!("{} is not a model.", join(&self.path, name)),
            None => format!(
                "{} holds no model, only: {}.",
                self.path,
                listed(self.children.iter().map(Entry::name))
            ),
        };
        usage!(
            "{} Expected a SavedModel's folder (with saved_model.pb), a folder of numbered \
             versions, a compiled folder, a Hugging Face folder, an .onnx file, an MLflow model, a \
             Keras file, a frozen graph (.pb or .pbtxt), or a checkpoint with its .meta file.",
            redact(&found)
        )
    }
}
