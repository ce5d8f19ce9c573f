//! What a `config.json` says of an encoder, with the defaults of `transformers`.

use serde_json::Value;

use crate::base::names::{listed, redact};
use crate::base::storage::{Storage, join, read_json};
use crate::{Error, Result, usage};

pub const CONFIG: &str = "config.json";

/// Each `model_type` that is built, and the start of its classes' names.
const FAMILIES: [(&str, &str, Family); 6] = [
    ("bert", "Bert", Family::Bert),
    ("camembert", "Camembert", Family::Roberta),
    ("distilbert", "DistilBert", Family::DistilBert),
    ("mpnet", "MPNet", Family::MpNet),
    ("roberta", "Roberta", Family::Roberta),
    ("xlm-roberta", "XLMRoberta", Family::Roberta),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Bert,
    DistilBert,
    MpNet,
    Roberta,
}

/// What follows the encoder.
#[derive(Clone, Copy, PartialEq)]
pub enum Head {
    /// The folder names no class.
    Unstated,
    None,
    Sequences,
    Tokens,
    Answers,
}

#[derive(Clone, Copy)]
pub enum Activation {
    Identity,
    Gelu,
    TanhGelu,
    Relu,
    Sigmoid,
    Swish,
    Tanh,
}

pub struct Config {
    pub family: Family,
    pub head: Head,
    pub layers: usize,
    pub heads: usize,
    pub size: usize,
    pub activation: Activation,
    pub epsilon: f32,
    /// The id that RoBERTa and MPNet give no position.
    pub pad_id: usize,
}

impl Config {
    /// The inner error is for a model that is whole, but is not one that is built here.
    /// Under `is_bare`, any head is left off.
    pub fn read(storage: &dyn Storage, folder: &str, is_bare: bool) -> Result<Result<Self>> {
        let json = read_json(storage, &join(folder, CONFIG))?;
        Ok(Self::new(&json, is_bare).map_err(|reason| not_built(folder, &reason)))
    }

    fn new(json: &Value, is_bare: bool) -> Result<Self, String> {
        let kind = json["model_type"].as_str().ok_or(format!("its {CONFIG} has no model_type"))?;
        if is_set(&json["auto_map"]) {
            return Err(format!(
                "it is a '{kind}' with remote code (auto_map), which is never run"
            ));
        }
        let (.., family) = FAMILIES.into_iter().find(|at| at.0 == kind).ok_or_else(|| {
            let known = listed(FAMILIES.map(|at| at.0));
            format!("its architecture is '{kind}', and tfscore builds only {known}")
        })?;
        let refused = |key: &str| format!("its {CONFIG} sets {key} to {}", json[key]);
        let unusual = ["is_decoder", "add_cross_attention", "pruned_heads", "quantization_config"];
        if let Some(key) = unusual.into_iter().find(|key| is_set(&json[key])) {
            return Err(refused(key));
        }
        const POSITIONS: &str = "position_embedding_type";
        if !json[POSITIONS].is_null() && json[POSITIONS] != "absolute" {
            return Err(refused(POSITIONS));
        }
        if json["is_causal"] == true {
            return Err(refused("is_causal"));
        }
        let count = |key: &str, default: usize, least: u64| match json.get(key) {
            None => Ok(default),
            Some(stated) => {
                let number = stated.as_u64().filter(|number| (least..1 << 20).contains(number));
                number.map(|number| number as usize).ok_or_else(|| refused(key))
            }
        };
        let ([layers, heads, size, activation], usual_layers) = match family {
            Family::DistilBert => (["n_layers", "n_heads", "dim", "activation"], 6),
            _ => (["num_hidden_layers", "num_attention_heads", "hidden_size", "hidden_act"], 12),
        };
        let config = Self {
            family,
            head: if is_bare { Head::None } else { head(json)? },
            layers: count(layers, usual_layers, 1)?,
            heads: count(heads, 12, 1)?,
            size: count(size, 768, 1)?,
            activation: match json.get(activation).map_or(Some("gelu"), Value::as_str) {
                Some("gelu" | "gelu_python") => Activation::Gelu,
                Some("gelu_new" | "gelu_fast" | "gelu_pytorch_tanh") => Activation::TanhGelu,
                Some("relu") => Activation::Relu,
                Some("silu" | "swish") => Activation::Swish,
                _ => return Err(refused(activation)),
            },
            epsilon: match json.get("layer_norm_eps").filter(|_| family != Family::DistilBert) {
                Some(stated) => stated.as_f64().ok_or_else(|| refused("layer_norm_eps"))? as f32,
                None => 1e-12,
            },
            pad_id: if family == Family::Roberta { count("pad_token_id", 1, 0)? } else { 1 },
        };
        if config.size.is_multiple_of(config.heads) { Ok(config) } else { Err(refused(heads)) }
    }
}

fn head(json: &Value) -> Result<Head, String> {
    let Some(class) = json["architectures"][0].as_str() else { return Ok(Head::Unstated) };
    match FAMILIES.iter().find_map(|family| class.strip_prefix(family.1)) {
        Some("Model" | "ForMaskedLM" | "ForPreTraining") => Ok(Head::None),
        Some("ForSequenceClassification") => Ok(Head::Sequences),
        Some("ForTokenClassification") => Ok(Head::Tokens),
        Some("ForQuestionAnswering") => Ok(Head::Answers),
        _ => Err(format!("its class is {class}, whose head tfscore does not build")),
    }
}

/// Whether Python would take a setting for true.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Object(entries) => !entries.is_empty(),
        _ => true,
    }
}

fn not_built(folder: &str, reason: &str) -> Error {
    usage!(
        "{} cannot run from its weights: {reason}. Export it with `optimum-cli export onnx --model \
         NAME_OR_FOLDER --task TASK DIR`, or with torch.onnx.export, and load that.",
        redact(folder)
    )
}
