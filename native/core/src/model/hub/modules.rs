//! The steps that a sentence-transformers folder lists in its `modules.json`.

use serde_json::Value;

use super::config::{Activation, CONFIG, is_set};
use super::weights::Checkpoint;
use crate::base::names::redact;
use crate::base::storage::{Storage, is_inside, join, read_json};
use crate::{Error, Result, usage};

pub const MODULES: &str = "modules.json";
pub const PROMPTS: &str = "config_sentence_transformers.json";
pub const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
/// The output that they make.
pub const EMBEDDING: &str = "sentence_embedding";

/// Each way to pool by its name, and by its flag in older files. Several are joined in this order.
const MODES: [(&str, &str, Mode); 6] = [
    ("cls", "pooling_mode_cls_token", Mode::First),
    ("max", "pooling_mode_max_tokens", Mode::Max),
    ("mean", "pooling_mode_mean_tokens", Mode::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Mode::SumOverRoot),
    ("weightedmean", "pooling_mode_weightedmean_tokens", Mode::WeightedMean),
    ("lasttoken", "pooling_mode_lasttoken", Mode::Last),
];

#[derive(Clone, Copy)]
pub enum Mode {
    First,
    Max,
    Mean,
    SumOverRoot,
    WeightedMean,
    Last,
}

/// What is done to the pooled vector.
pub enum Step {
    Dense { weights: Checkpoint, has_bias: bool, activation: Activation },
    LayerNorm(Checkpoint),
    Normalize,
    Truncate(usize),
}

/// There are none in a folder without that file.
#[derive(Default)]
pub struct Modules {
    encoder: String,
    pub token_size: Option<usize>,
    /// Empty if nothing is pooled, as in a reranker.
    pub modes: Vec<Mode>,
    pub steps: Vec<Step>,
    /// Every file that they were read from.
    pub files: Vec<String>,
}

impl Modules {
    pub fn read(storage: &dyn Storage, root: &str) -> Result<Self> {
        let mut all = Self::default();
        let listed = all.file(storage, &join(root, MODULES))?;
        if listed.is_null() {
            return Ok(all);
        }
        let refused = |reason: String| {
            usage!(
                "The sentence-transformers folder {} cannot run: {reason}. Export the whole model \
                 with torch.onnx.export, and load that.",
                redact(root)
            )
        };
        let general = all.file(storage, &join(root, PROMPTS))?;
        let listed =
            listed.as_array().ok_or_else(|| refused(format!("its {MODULES} is no list")))?;
        for (place, module) in listed.iter().enumerate() {
            let [class, path] =
                ["type", "path"].map(|key| module[key].as_str().unwrap_or_default());
            if !path.is_empty() && !is_inside(path) {
                return Err(refused(format!("its module '{path}' is outside the folder")));
            }
            let own = class.strip_prefix("sentence_transformers.");
            let (kind, folder) = (own.and_then(|own| own.rsplit('.').next()), join(root, path));
            let name = if place == 0 { SENTENCE_CONFIG } else { CONFIG };
            let config = all.file(storage, &join(&folder, name))?;
            let unknown = |key: &str| refused(format!("its {class} sets {key} to {}", config[key]));
            if let Some(key) = unknown_setting(&config, place == 0) {
                return Err(unknown(key));
            }
            match (place, kind) {
                (0, Some("Transformer")) => all.encoder = path.trim_end_matches('/').to_owned(),
                (1, Some("Pooling")) if config.is_null() => {
                    return Err(refused(format!("{} is missing", join(path, CONFIG))));
                }
                (1, Some("Pooling")) => {
                    check_prompt(root, &config)?;
                    all.modes = pooling_modes(&config).ok_or_else(|| unknown("pooling_mode"))?;
                    let size = config["embedding_dimension"].as_u64();
                    let size = size.or(config["word_embedding_dimension"].as_u64());
                    all.token_size = size.map(|size| size as usize);
                }
                (2.., Some("Dense")) => {
                    let activation = activation(&config).ok_or_else(|| unknown(ACTIVATION))?;
                    let weights = all.weights(storage, &folder)?;
                    all.steps.push(Step::Dense {
                        weights,
                        has_bias: config["bias"] != false,
                        activation,
                    });
                }
                (2.., Some("LayerNorm")) => {
                    let weights = all.weights(storage, &folder)?;
                    all.steps.push(Step::LayerNorm(weights));
                }
                (2.., Some("Normalize")) => all.steps.push(Step::Normalize),
                (2.., Some("Dropout")) => {}
                _ => return Err(refused(format!("tfscore does not build its module {class}"))),
            }
        }
        all.steps
            .extend(general["truncate_dim"].as_u64().map(|size| Step::Truncate(size as usize)));
        Ok(all)
    }

    /// Refuses what `encode` does around the modules, for an export that has them inside and gives
    /// vectors of `size`.
    pub fn check_exported(storage: &dyn Storage, root: &str, size: Option<usize>) -> Result<()> {
        let mut all = Self::default();
        let listed = all.file(storage, &join(root, MODULES))?;
        let paths = listed.as_array().into_iter().flatten().filter_map(|at| at["path"].as_str());
        for path in paths.filter(|path| is_inside(path)) {
            check_prompt(root, &all.file(storage, &join(&join(root, path), CONFIG))?)?;
        }
        match all.file(storage, &join(root, PROMPTS))?["truncate_dim"].as_u64() {
            Some(most) if size.is_none_or(|size| size as u64 > most) => Err(usage!(
                "{} sets truncate_dim to {most}, and its ONNX export has its own {EMBEDDING}. \
                 Export only the token vectors, or remove truncate_dim from {PROMPTS}.",
                redact(root)
            )),
            _ => Ok(()),
        }
    }

    pub fn pools(&self) -> bool {
        !self.modes.is_empty()
    }

    /// Early releases kept the encoder in a folder of its own.
    pub fn encoder_folder(&self, root: &str) -> String {
        if self.encoder.is_empty() { root.to_owned() } else { join(root, &self.encoder) }
    }

    /// The JSON at `path`, or null if there is no such file.
    fn file(&mut self, storage: &dyn Storage, path: &str) -> Result<Value> {
        if storage.status(path).map_err(Error::io(path))?.is_none() {
            return Ok(Value::Null);
        }
        self.files.push(path.to_owned());
        match read_json(storage, path)? {
            json if json.is_object() || path.ends_with(MODULES) && json.is_array() => Ok(json),
            _ => Err(usage!("{} holds no settings. Download or copy it again.", redact(path))),
        }
    }

    fn weights(&mut self, storage: &dyn Storage, folder: &str) -> Result<Checkpoint> {
        Checkpoint::open(storage, folder).inspect(|found| self.files.extend(found.files.clone()))
    }
}

/// No net can tell the tokens of a prompt from those of the text.
fn check_prompt(root: &str, pooling: &Value) -> Result<()> {
    if pooling["include_prompt"] != false {
        return Ok(());
    }
    Err(usage!(
        "{} sets include_prompt to false, and tfscore cannot leave a prompt out of the pooling. If \
         you use no prompt, set it to true in the pooling's {CONFIG}; otherwise use \
         sentence-transformers.",
        redact(root)
    ))
}

/// The modes that a pooling's `config.json` asks for, unless one is unknown.
pub fn pooling_modes(config: &Value) -> Option<Vec<Mode>> {
    let named = |name: &Value| MODES.iter().find(|mode| name == mode.0).map(|mode| mode.2);
    let modes: Vec<Mode> = match &config["pooling_mode"] {
        Value::Null => MODES.iter().filter(|at| config[at.1] == true).map(|at| at.2).collect(),
        Value::Array(names) => names.iter().map(named).collect::<Option<_>>()?,
        name => vec![named(name)?],
    };
    Some(if modes.is_empty() { vec![Mode::Mean] } else { modes })
}

const ACTIVATION: &str = "activation_function";

fn activation(config: &Value) -> Option<Activation> {
    let class = config.get(ACTIVATION).map_or(Some("torch.Tanh"), Value::as_str)?;
    Some(match class.strip_prefix("torch.")?.rsplit('.').next()? {
        "Identity" => Activation::Identity,
        "GELU" => Activation::Gelu,
        "ReLU" => Activation::Relu,
        "Sigmoid" => Activation::Sigmoid,
        "SiLU" => Activation::Swish,
        "Tanh" => Activation::Tanh,
        _ => return None,
    })
}

/// A key of a module's settings that would make it do what is not built here.
fn unknown_setting(config: &Value, is_encoder: bool) -> Option<&str> {
    #[rustfmt::skip]
    const OBEYED: [&str; 16] = [
        "max_seq_length", "do_lower_case", "tokenizer_args", "processor_kwargs", "processing_kwargs",
        "unpad_inputs", "embedding_dimension", "word_embedding_dimension", "pooling_mode",
        "include_prompt", "in_features", "out_features", "bias", ACTIVATION, "dimension", "dropout",
    ];
    let is_usual = |key: &str, value: &Value| match key {
        "transformer_task" => value == "feature-extraction" || value == "sequence-classification",
        "modality_config" => {
            let output = &value["text"]["method_output_name"];
            output == super::TOKEN_VECTORS || output == "logits"
        }
        "module_output_name" if is_encoder => value == "token_embeddings" || value == "scores",
        "module_input_name" | "module_output_name" => value == EMBEDDING,
        _ => OBEYED.contains(&key) || MODES.iter().any(|mode| mode.1 == key),
    };
    let mut set = config.as_object()?.iter().filter(|(_, value)| is_set(value));
    set.find(|(key, value)| !is_usual(key, value)).map(|(key, _)| key.as_str())
}
