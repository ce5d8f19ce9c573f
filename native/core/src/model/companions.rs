//! The files that Hugging Face saves beside a model: its tokenizer and its configuration.

use std::collections::BTreeMap;

use serde_json::Value;

use super::find::parent;
use super::pin::{ModelRef, digest, join};
use super::tokenizer::{Tokenizer, TokenizerRef};
use crate::base::names::redact;
use crate::base::storage::{Storage, read_all, without_bom};
use crate::{Error, Result, usage};

/// The folder of a `save_pretrained` folder that holds the versions of its SavedModel.
pub(super) const EXPORTS: &str = "saved_model";
pub(super) const CONFIG: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
/// Models that number their positions from the one after the padding id.
const OFFSET_POSITIONS: [&str; 9] = [
    "roberta",
    "camembert",
    "mpnet",
    "longformer",
    "esm",
    "data2vec-text",
    "luke",
    "layoutlmv3",
    "xmod",
];

/// Gives `model` its companions, and the tokenizer at `named` or else the one among them.
///
/// A job may need none of those that lie beside a model, so no fault of theirs is an error here.
/// `home` is the folder in which the model was found, which for an export is not its own.
pub(super) fn add(
    storage: &dyn Storage,
    model: &mut ModelRef,
    home: &str,
    named: Option<&str>,
) -> Result<()> {
    let mut found = BTreeMap::new();
    let mut look = |folder: &str, names: &[&str]| {
        for name in names {
            let file = storage.status(&join(folder, name)).ok().flatten();
            if let Some(file) = file.filter(|file| !file.is_directory) {
                found.entry((*name).to_owned()).or_insert(file.path);
            }
        }
    };
    let named = named.map(|path| named_file(storage, path)).transpose()?;
    for folder in homes(model).into_iter().chain((home != model.root).then_some(home)) {
        look(folder, &[CONFIG, PREPROCESSOR, SENTENCE_CONFIG]);
        if named.is_none() {
            look(folder, &[TOKENIZER, TOKENIZER_CONFIG]);
        }
    }
    if let Some(file) = &named {
        look(parent(file), &[TOKENIZER_CONFIG, CONFIG, SENTENCE_CONFIG]);
        found.insert(TOKENIZER.to_owned(), file.clone());
    }
    model.companions = found;
    if let Some(path) = model.companions.get(PREPROCESSOR) {
        let file = read_all(storage, path)?;
        model.preprocessor = Some(String::from_utf8_lossy(without_bom(&file)).into_owned());
    }
    let Some(path) = model.companions.get(TOKENIZER) else { return Ok(()) };
    let file = read_all(storage, path)?;
    let [config, of_tokenizer, of_sentences] = [CONFIG, TOKENIZER_CONFIG, SENTENCE_CONFIG]
        .map(|name| read(storage, model, name).unwrap_or_default());
    let pad_token = &of_tokenizer["pad_token"];
    let tokenizer = TokenizerRef {
        path: path.clone(),
        fingerprint: digest(&file),
        longest: longest(&config, &of_tokenizer, &of_sentences),
        cuts_start: of_tokenizer["truncation_side"] == "left",
        pad_id: config["pad_token_id"].as_u64().and_then(|id| id.try_into().ok()),
        pad_token: pad_token.as_str().or(pad_token["content"].as_str()).map(str::to_owned),
    };
    if named.is_some() {
        Tokenizer::new(&tokenizer, &file)?;
    }
    model.tokenizer = Some(tokenizer);
    Ok(())
}

/// The model's folder, the folder of its versions, and the `save_pretrained` folder around them.
fn homes(model: &ModelRef) -> Vec<&str> {
    if model.served.is_some() {
        return Vec::new();
    }
    let mut homes = vec![model.root.as_str()];
    homes.extend(model.version.map(|_| parent(&model.root)));
    let outermost = homes[homes.len() - 1];
    homes.extend((outermost.rsplit('/').next() == Some(EXPORTS)).then(|| parent(outermost)));
    homes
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
    let Some(path) = model.companions.get(name) else { return Ok(Value::Null) };
    serde_json::from_slice(without_bom(&read_all(storage, path)?))
        .map_err(|error| usage!("{} is not JSON: {error}.", redact(path)))
}

/// The least of the limits that the files state.
fn longest(config: &Value, of_tokenizer: &Value, of_sentences: &Value) -> Option<usize> {
    let kind = config["model_type"].as_str().unwrap_or_default();
    let skipped = match OFFSET_POSITIONS.iter().any(|family| kind.contains(family)) {
        true => config["pad_token_id"].as_u64().unwrap_or(1).saturating_add(1),
        false => 0,
    };
    let positions = config["max_position_embeddings"].as_u64().or(config["n_positions"].as_u64());
    let limits = [
        positions.map(|positions| positions.saturating_sub(skipped)),
        of_tokenizer["model_max_length"].as_u64(),
        of_sentences["max_seq_length"].as_u64(),
    ];
    // A tokenizer that knows no limit states 1e30.
    let stated = limits.into_iter().flatten().filter(|limit| (1..1 << 31).contains(limit));
    stated.min().map(|limit| limit as usize)
}

impl ModelRef {
    /// The names of its classes, from `id2label` of the `config.json` beside it.
    pub fn labels(&self, storage: &dyn Storage) -> Result<Vec<String>> {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_longest_length_is_the_least_real_limit() {
        let of = |config, tokenizer: &str, sentences| {
            longest(&config, &serde_json::from_str(tokenizer).unwrap(), &sentences)
        };
        let unlimited = r#"{"model_max_length": 1000000000000000019884624838656}"#;
        let bert = || json!({"model_type": "bert", "max_position_embeddings": 512});
        let roberta = json!({"model_type": "xlm-roberta", "max_position_embeddings": 514});
        assert_eq!(of(bert(), unlimited, Value::Null), Some(512));
        assert_eq!(of(roberta, unlimited, Value::Null), Some(512));
        assert_eq!(of(bert(), r#"{"model_max_length": 128}"#, Value::Null), Some(128));
        assert_eq!(of(bert(), "{}", json!({"max_seq_length": 256})), Some(256));
        assert_eq!(of(json!({"max_position_embeddings": -1}), unlimited, Value::Null), None);
    }
}
