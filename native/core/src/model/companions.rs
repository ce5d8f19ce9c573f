//! The files that Hugging Face saves beside a model: its tokenizer and its configuration.

use std::collections::BTreeMap;

use serde_json::Value;

use super::hub::{CONFIG, MODULES, PROMPTS, SENTENCE_CONFIG};
use super::pin::ModelRef;
use super::sentences;
use super::tokenizer::{Files, Tokenizer, TokenizerRef, VOCABULARY};
use crate::base::names::redact;
use crate::base::storage::{Storage, join, parent, read_all, read_json, without_bom};
use crate::{Error, Result, usage};

/// The folder of a `save_pretrained` folder that holds the versions of its SavedModel.
pub(super) const EXPORTS: &str = "saved_model";
const PREPROCESSOR: &str = "preprocessor_config.json";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
/// Early releases of sentence-transformers named that file after the model.
const OLDER_SENTENCE_KINDS: [&str; 6] =
    ["albert", "camembert", "distilbert", "roberta", "xlm-roberta", "xlnet"];
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
const OF_TOKENIZER: [&str; 4] = [TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS];
const OF_MODEL: [&str; 5] = [CONFIG, PREPROCESSOR, SENTENCE_CONFIG, PROMPTS, MODULES];

/// Gives `model` its companions, and the tokenizer at `named` or else the one among them.
///
/// A job may need none of those that lie beside a model, so no fault of theirs is an error here.
/// They are looked for in `homes`, in that order.
pub(super) fn add(
    storage: &dyn Storage,
    model: &mut ModelRef,
    homes: &[String],
    named: Option<&str>,
) -> Result<()> {
    let named = named.map(|path| named_file(storage, path)).transpose()?;
    let mut found = BTreeMap::new();
    for folder in homes {
        look(storage, folder, &OF_MODEL, &mut found);
        if named.is_none() && !found.contains_key(TOKENIZER) {
            look(storage, folder, &OF_TOKENIZER, &mut found);
        }
    }
    if let Some(file) = &named {
        found.insert(TOKENIZER.to_owned(), file.clone());
        look(storage, parent(file), &[&OF_TOKENIZER[..], &OF_MODEL].concat(), &mut found);
    }
    // Without either configuration, nothing says how a vocabulary is used.
    let settings = found.get(TOKENIZER_CONFIG).or(found.get(CONFIG)).cloned();
    if let Some(settings) = settings.filter(|_| !found.contains_key(TOKENIZER)) {
        look(storage, parent(&settings), &[VOCABULARY], &mut found);
    }
    let path = found.get(TOKENIZER).or(found.get(VOCABULARY)).cloned();
    model.companions = found;
    if let Some(path) = model.companions.get(PREPROCESSOR) {
        let file = read_all(storage, path)?;
        let config = read(storage, model, CONFIG).unwrap_or_default();
        model.preprocessor = Some(with_model_type(without_bom(&file), &config));
    }
    let Some(path) = path else { return Ok(()) };
    if !model.companions.contains_key(SENTENCE_CONFIG) && model.companions.contains_key(MODULES) {
        let names = OLDER_SENTENCE_KINDS.map(|kind| format!("sentence_{kind}_config.json"));
        let mut older = BTreeMap::new();
        look(storage, parent(&path), &names.each_ref().map(String::as_str), &mut older);
        model.companions.extend(older.pop_first().map(|(_, at)| (SENTENCE_CONFIG.to_owned(), at)));
    }
    let pooling = pooling_config(&read(storage, model, MODULES).unwrap_or_default());
    let beside = model.companions.get(MODULES).unwrap_or(&path).clone();
    look(storage, parent(&beside), &[&pooling], &mut model.companions);
    let file = read_all(storage, &path)?;
    let tokenizer = TokenizerRef::new(&path, &file, beside_tokenizer(storage, model));
    if named.is_some() {
        Tokenizer::new(&tokenizer, &file)?;
    }
    model.tokenizer = Some(tokenizer);
    Ok(())
}

/// The text of a preprocessor's file. An old one names no class, and the model's type decides.
fn with_model_type(file: &[u8], config: &Value) -> String {
    let mut settings = match serde_json::from_slice(file) {
        Ok(settings @ Value::Object(_)) => settings,
        _ => return String::from_utf8_lossy(file).into_owned(),
    };
    if settings["image_processor_type"].is_null() && settings["feature_extractor_type"].is_null() {
        settings["image_processor_type"] = config["image_processor_type"].clone();
        settings["model_type"] = config["model_type"].clone();
    }
    settings.to_string()
}

/// Adds those of `names` that are files in `folder`, and have not been found elsewhere.
fn look(storage: &dyn Storage, folder: &str, names: &[&str], found: &mut BTreeMap<String, String>) {
    for name in names {
        let file = storage.status(&join(folder, name)).ok().flatten();
        if let Some(file) = file.filter(|file| !file.is_directory) {
            found.entry((*name).to_owned()).or_insert(file.path);
        }
    }
}

fn beside_tokenizer(storage: &dyn Storage, model: &ModelRef) -> Result<Files> {
    let read = |name| read(storage, model, name);
    Ok(Files {
        config: read(CONFIG)?,
        of_tokenizer: read(TOKENIZER_CONFIG)?,
        special_tokens: read(SPECIAL_TOKENS)?,
        added_tokens: read(ADDED_TOKENS)?,
        of_sentences: read(SENTENCE_CONFIG)?,
        has_modules: model.companions.contains_key(MODULES),
        prompts: read(PROMPTS)?,
        has_only_vocabulary: !model.companions.contains_key(TOKENIZER),
    })
}

fn pooling_config(modules: &Value) -> String {
    join(sentences::pooling_folder(modules), CONFIG)
}

/// The model's folder, the folder of its versions, the `save_pretrained` folder around them, that of
/// its graph, and `home`, in which the model was found. For an export, that is not its own folder.
pub(super) fn homes(model: &ModelRef, home: &str) -> Vec<String> {
    let mut homes = vec![model.root.as_str()];
    homes.extend(model.version.map(|_| parent(&model.root)));
    let outermost = homes[homes.len() - 1];
    homes.extend((outermost.rsplit('/').next() == Some(EXPORTS)).then(|| parent(outermost)));
    for other in model.files.first().map(|graph| parent(graph)).into_iter().chain([home]) {
        homes.extend((!homes.contains(&other)).then_some(other));
    }
    homes.into_iter().map(str::to_owned).collect()
}

fn named_file(storage: &dyn Storage, path: &str) -> Result<String> {
    let status = |path: &str| storage.status(path).map_err(Error::io(path));
    let file = match status(path)? {
        Some(folder) if folder.is_directory => status(&join(&folder.path, TOKENIZER))?,
        file => file,
    };
    file.map(|file| file.path).ok_or_else(|| {
        usage!(
            "There is no {TOKENIZER} at {}. Write one with \
             AutoTokenizer.from_pretrained(name).save_pretrained(folder).",
            redact(path)
        )
    })
}

/// The companion `name`, or null if the model has none.
fn read(storage: &dyn Storage, model: &ModelRef, name: &str) -> Result<Value> {
    model.companions.get(name).map_or(Ok(Value::Null), |path| read_json(storage, path))
}

impl ModelRef {
    /// The fetch that makes an embedding of `output`, unless the folder makes one that ours cannot.
    pub(super) fn embedding(&self, storage: &dyn Storage, output: &str) -> Option<String> {
        let modules = read(storage, self, MODULES).ok()?;
        let pooling = read(storage, self, &pooling_config(&modules)).ok()?;
        let has_prompt = self.tokenizer.as_ref()?.settings().ok()?.prompt.is_some();
        sentences::embedding(output, &modules, &pooling, has_prompt)
    }

    /// The names of its classes, from its own file or from `id2label` of the `config.json` beside it.
    pub fn labels(&self, storage: &dyn Storage) -> Result<Vec<String>> {
        if !self.classes.is_empty() {
            return Ok(self.classes.clone());
        }
        let config = read(storage, self, CONFIG)?;
        let names = config["id2label"].as_object().filter(|names| !names.is_empty());
        let name = |index: usize| Some(names?.get(&index.to_string())?.as_str()?.to_owned());
        names.and_then(|names| (0..names.len()).map(name).collect()).ok_or_else(|| {
            usage!(
                "No {CONFIG} beside the model {} names its classes from 0 on, in id2label. Give \
                 the names: label(x, [\"cat\", \"dog\"]), or label(x, 'names.txt').",
                self.shown()
            )
        })
    }
}
