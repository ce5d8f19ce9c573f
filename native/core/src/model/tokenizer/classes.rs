//! What the tokenizer classes of `transformers` do that `tokenizer.json` does not say.

use serde_json::Value;

/// Their names, in lower case and without `Tokenizer`, are also the `model_type`s that use them.
#[rustfmt::skip]
const LIKE_BERT: [&str; 16] = [
    "bert", "convbert", "distilbert", "dprcontextencoder", "dprquestionencoder", "dprreader",
    "electra", "funnel", "layoutlm", "lxmert", "mobilebert", "mpnet", "realm", "retribert",
    "splinter", "squeezebert",
];
#[rustfmt::skip]
const WITHOUT_TYPES: [&str; 36] = [
    "bart", "barthez", "bigbird", "blenderbot", "bloom", "camembert", "clip", "codegen",
    "codellama", "cohere", "distilbert", "dprreader", "gemma", "gpt2", "gptneox", "led", "llama",
    "longformer", "mbart", "mbart50", "mpnet", "mt5", "mvp", "nllb", "nougat", "openaigpt",
    "pegasus", "qwen2", "reformer", "retribert", "roberta", "t5", "tokenizersbackend", "whisper",
    "xglm", "xlmroberta",
];
/// They split or rewrite a text in Python.
const WITH_OWN_CODE: [&str; 8] =
    ["bertjapanese", "bertweet", "cpm", "flaubert", "phobert", "roformer", "seamlessm4t", "xlm"];
/// The start of a `model_type`, and the class of another name that it uses.
#[rustfmt::skip]
const BORROWED: [(&str, &str); 17] = [
    ("blip2", "gpt2"), ("blip", "bert"), ("chineseclip", "bert"), ("dpr", "dprquestionencoder"),
    ("ernie4", "llama"), ("ernie", "bert"), ("megatronbert", "bert"), ("nezha", "bert"),
    ("mistral", "llama"), ("mixtral", "llama"), ("phi3", "llama"), ("gemma", "gemma"),
    ("qwen", "qwen2"), ("gptj", "gpt2"), ("opt", "gpt2"), ("data2vectext", "roberta"),
    ("xlmroberta", "xlmroberta"),
];

/// The class that `AutoTokenizer` would choose; its name is empty if no file shows it.
pub struct Class(pub String);

/// The special tokens that a class puts around every text, whatever its file says.
pub enum Wrapping {
    AsSaved,
    /// By `add_bos_token`, which has this default, and `add_eos_token`.
    BosAndEos(bool),
    /// The end token, and `src_lang`, which has this default.
    Language {
        default: &'static str,
        is_first: bool,
    },
}

impl Class {
    pub fn new(of_tokenizer: &Value, config: &Value) -> Self {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let stated = [of_tokenizer, config].map(|file| file["tokenizer_class"].as_str());
        if let Some(name) = stated[0].or(stated[1]) {
            return Self(plain(name.trim_end_matches("Fast").trim_end_matches("Tokenizer")));
        }
        let kind = plain(config["model_type"].as_str().unwrap_or_default());
        let borrowed = BORROWED.iter().find(|(start, _)| kind.starts_with(start));
        Self(borrowed.map_or(kind, |(_, class)| (*class).to_owned()))
    }

    fn is(&self, names: &[&str]) -> bool {
        names.contains(&self.0.as_str())
    }

    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether the settings for case, accents and Chinese characters replace the saved ones.
    pub fn sets_normalizer(&self) -> bool {
        self.is(&LIKE_BERT)
    }

    /// Whether `add_prefix_space` also reaches the steps of a sequence.
    pub fn sets_inner_prefix_space(&self) -> bool {
        self.is(&["bloom", "cohere"])
    }

    /// Whether `add_prefix_space` has it built anew from its SentencePiece file.
    pub fn rebuilds_for_prefix_space(&self) -> bool {
        self.is(&["llama", "mt5", "t5"])
    }

    pub fn has_own_code(&self) -> bool {
        self.is(&WITH_OWN_CODE)
    }

    pub fn gives_types(&self) -> bool {
        !self.is(&WITHOUT_TYPES)
    }

    pub fn gives_mask(&self) -> bool {
        !self.is(&["fnet"])
    }

    pub fn pads_start(&self) -> bool {
        self.is(&["codellama", "cohere", "gemma", "llama", "xlnet"])
    }

    pub fn pad_type(&self) -> u32 {
        if self.is(&["xlnet"]) { 3 } else { 0 }
    }

    pub fn wrapping(&self, of_tokenizer: &Value) -> Wrapping {
        match self.0.as_str() {
            "codellama" | "cohere" | "gemma" | "llama" => Wrapping::BosAndEos(true),
            "gptneox" => Wrapping::BosAndEos(false),
            "mbart" => Wrapping::Language { default: "en_XX", is_first: false },
            "mbart50" => Wrapping::Language { default: "en_XX", is_first: true },
            "nllb" => {
                let is_first = of_tokenizer["legacy_behaviour"] != true;
                Wrapping::Language { default: "eng_Latn", is_first }
            }
            _ => Wrapping::AsSaved,
        }
    }
}
