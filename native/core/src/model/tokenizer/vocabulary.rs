//! An older BERT folder has only a `vocab.txt`. Its class says the rest, as it does in `transformers`.

use serde_json::{Map, Value, json};

use super::classes::Class;

pub const VOCABULARY: &str = "vocab.txt";
const CLASSES: [&str; 7] =
    ["bert", "convbert", "distilbert", "electra", "mobilebert", "mpnet", "squeezebert"];
const TOKENS: [(&str, &str, &str); 5] = [
    ("unk_token", "[UNK]", "[UNK]"),
    ("sep_token", "[SEP]", "</s>"),
    ("pad_token", "[PAD]", "<pad>"),
    ("cls_token", "[CLS]", "<s>"),
    ("mask_token", "[MASK]", "<mask>"),
];

/// Gives the tokenizer's configuration the special tokens that its class has by default.
pub fn add_defaults(stated: &mut Value, class: &Class) -> Result<(), String> {
    if !CLASSES.contains(&class.0.as_str()) {
        return Err("its class is not BERT's, so a vocabulary does not describe it. Write a \
            tokenizer.json with AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
            .to_owned());
    }
    for (key, of_bert, of_mpnet) in TOKENS {
        if stated[key].is_null() {
            stated[key] = if class.0 == "mpnet" { of_mpnet } else { of_bert }.into();
        }
    }
    Ok(())
}

/// The `tokenizer.json` of a vocabulary, less its special tokens.
pub fn as_json(words: &str, unknown: &str) -> Value {
    let ids: Map<_, _> =
        words.lines().zip(0..).map(|(word, id)| (word.into(), json!(id))).collect();
    json!({
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
            "strip_accents": null, "lowercase": true,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece", "vocab": ids, "unk_token": unknown,
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    })
}
