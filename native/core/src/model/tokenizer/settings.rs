//! The settings beside a `tokenizer.json`, as `AutoTokenizer` and sentence-transformers read them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::changes::{Changes, Saved, token_text};
use super::classes::Class;
use super::vocabulary;

/// Models that number their positions from the one after the padding id.
#[rustfmt::skip]
const OFFSET_POSITIONS: [&str; 9] = [
    "roberta", "camembert", "mpnet", "longformer", "esm", "data2vec-text", "luke", "layoutlmv3",
    "xmod",
];
const AS_SAVED: &str = "Feed ids that Python made; or, to use tokenizer.json as it is, set \
    tokenizer_class to PreTrainedTokenizerFast and remove any auto_map in tokenizer_config.json";

/// The content of each file, or null where there is none.
#[derive(Default)]
pub struct Files {
    pub config: Value,
    pub of_tokenizer: Value,
    pub special_tokens: Value,
    pub added_tokens: Value,
    pub of_sentences: Value,
    /// Whether it is a folder of sentence-transformers.
    pub has_modules: bool,
    pub prompts: Value,
    pub has_only_vocabulary: bool,
}

/// All that decides a text's ids, besides `tokenizer.json`.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Settings {
    /// The most tokens that the model takes, special ones included.
    pub longest: Option<usize>,
    /// How many positions the model has, which may be more than its folder uses.
    pub(super) positions: Option<usize>,
    /// Whether the folder asks for longer texts to be cut.
    pub cuts: bool,
    /// Whether a text that is cut loses its start, and not its end.
    pub cuts_start: bool,
    /// Whether padding to a fixed length goes before the tokens.
    pub pads_start: bool,
    /// Whether the tokenizer gives a mask. If not, the model saw ones.
    pub gives_mask: bool,
    /// Whether it gives token types. If not, the model saw zeros.
    pub gives_types: bool,
    /// The token type of padding.
    pub pad_type: u32,
    pub(super) pad_token: Option<String>,
    pub(super) pad_id: Option<u32>,
    /// The token for an unknown word, if the tokenizer's file is only a vocabulary.
    pub(super) unknown_word: Option<String>,
    /// What goes before a text that has no prefix of its own.
    pub prompt: Option<String>,
    pub(super) changes: Changes,
}

impl Settings {
    /// The error says which setting cannot be obeyed, and what to do.
    pub(super) fn new(files: &Files, saved: &Saved) -> Result<Self, String> {
        let mut stated = files.of_tokenizer_in_force();
        let class = Class::new(&stated, &files.config);
        let code = &stated["auto_map"];
        if class.has_own_code() || code.is_array() || !code["AutoTokenizer"].is_null() {
            return Err(format!("its class prepares a text with Python code. {AS_SAVED}"));
        }
        files.check_sentence_settings()?;
        if files.has_only_vocabulary {
            vocabulary::add_defaults(&mut stated, &class)?;
        }
        let is_left = |key: &str, saved: &Value, default: bool| match stated[key].as_str() {
            Some(side @ ("left" | "right")) => Ok(side == "left"),
            Some(other) => Err(format!("its {key} is '{other}'. Make it 'left' or 'right'")),
            None => Ok(saved["direction"].as_str().map_or(default, |side| side == "Left")),
        };
        let gives =
            |name: &str| Some(stated["model_input_names"].as_array()?.contains(&name.into()));
        let gives_types = gives("token_type_ids").unwrap_or(class.gives_types());
        let pad_id = saved.padding["pad_id"].as_u64().or(files.config["pad_token_id"].as_u64());
        // A stated length of sentence-transformers holds, whatever the positions.
        let has_length = files.of_sentences["max_seq_length"].is_number();
        let positions = if has_length { &Value::Null } else { &files.config };
        let prompt = files.prompts["default_prompt_name"].as_str();
        let prompt = prompt.and_then(|name| files.prompts["prompts"][name].as_str());
        Ok(Self {
            longest: longest(positions, &stated),
            positions: longest(&files.config, &Value::Null),
            cuts: files.has_modules || has_length,
            cuts_start: is_left("truncation_side", &saved.truncation, false)?,
            pads_start: is_left("padding_side", &saved.padding, class.pads_start())?,
            gives_mask: gives("attention_mask").unwrap_or(class.gives_mask()),
            gives_types,
            pad_type: if gives_types { class.pad_type() } else { 0 },
            pad_token: token_text(&stated["pad_token"]).map(str::to_owned),
            pad_id: pad_id.and_then(|id| id.try_into().ok()),
            unknown_word: token_text(&stated["unk_token"])
                .filter(|_| files.has_only_vocabulary)
                .map(str::to_owned),
            prompt: prompt.filter(|prompt| !prompt.is_empty()).map(str::to_owned),
            changes: Changes::new(files, &stated, &class, saved)?,
        })
    }
}

impl Files {
    /// `tokenizer_config.json`, with what the other files put in its place.
    fn of_tokenizer_in_force(&self) -> Value {
        let mut all = self.of_tokenizer.as_object().cloned().unwrap_or_default();
        let entries = |file: &Value| file.as_object().cloned().unwrap_or_default();
        if !all.contains_key("added_tokens_decoder") {
            all.extend(entries(&self.special_tokens));
            const MORE: &str = "additional_special_tokens";
            let lists =
                [&self.of_tokenizer, &self.special_tokens].map(|file| file[MORE].as_array());
            all.insert(MORE.to_owned(), lists.into_iter().flatten().flatten().cloned().collect());
        }
        if let length @ Value::Number(_) = &self.of_sentences["max_seq_length"] {
            all.insert("model_max_length".to_owned(), length.clone());
        }
        for key in ["tokenizer_args", "processor_kwargs"] {
            all.extend(entries(&self.of_sentences[key]));
        }
        all.into()
    }

    fn check_sentence_settings(&self) -> Result<(), String> {
        let is_set = |value: &Value| value.as_object().is_some_and(|all| !all.is_empty());
        let unknown = [
            ("processing_kwargs", &self.of_sentences["processing_kwargs"]),
            ("a chat template", &self.of_sentences["modality_config"]["message"]),
        ];
        match unknown.into_iter().find(|(_, value)| is_set(value)) {
            Some((name, _)) => Err(format!(
                "its sentence_bert_config.json asks for {name}, which tokenize does not apply. \
                 Feed ids that Python made"
            )),
            None => Ok(()),
        }
    }
}

/// The lesser of the model's positions and the tokenizer's limit.
fn longest(config: &Value, of_tokenizer: &Value) -> Option<usize> {
    let kind = config["model_type"].as_str().unwrap_or_default();
    let skipped = match OFFSET_POSITIONS.iter().any(|family| kind.contains(family)) {
        true => config["pad_token_id"].as_f64().unwrap_or(1.0) + 1.0,
        false => 0.0,
    };
    let positions = config["max_position_embeddings"].as_f64().or(config["n_positions"].as_f64());
    let limits = [
        positions.map(|positions| positions - skipped),
        of_tokenizer["model_max_length"].as_f64().or(of_tokenizer["max_len"].as_f64()),
    ];
    // A tokenizer that knows no limit states 1e30.
    let stated = limits.into_iter().flatten().filter(|limit| (1.0..2e9).contains(limit));
    stated.map(|limit| limit as usize).min()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_longest_length_is_the_least_real_limit() {
        let of =
            |config, tokenizer: &str| longest(&config, &serde_json::from_str(tokenizer).unwrap());
        let unlimited = r#"{"model_max_length": 1000000000000000019884624838656}"#;
        let bert = || json!({"model_type": "bert", "max_position_embeddings": 512});
        let roberta = json!({"model_type": "xlm-roberta", "max_position_embeddings": 514});
        assert_eq!(of(bert(), unlimited), Some(512));
        assert_eq!(of(roberta, unlimited), Some(512));
        assert_eq!(of(bert(), r#"{"model_max_length": 128}"#), Some(128));
        assert_eq!(of(json!({"max_position_embeddings": -1}), unlimited), None);
    }
}
