//! Where the settings beside a `tokenizer.json` overrule it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};
use tokenizers::processors::template::TemplateProcessing;
use tokenizers::{AddedToken, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use super::classes::{Class, Wrapping};
use super::settings::Files;

/// In the order in which those that the vocabulary lacks get their ids.
#[rustfmt::skip]
const SPECIAL_TOKENS: [&str; 9] = [
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
    "additional_special_tokens", "extra_special_tokens",
];

/// A `tokenizer.json` without its vocabulary.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Saved {
    pub padding: Value,
    pub truncation: Value,
    added_tokens: Vec<Value>,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
}

/// Only what differs from the file, since it travels with every task.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Changes {
    normalizer: Option<Value>,
    pre_tokenizer: Option<Value>,
    template: Option<Template>,
    added_tokens: Vec<AddedToken>,
    splits_special_tokens: bool,
}

/// The pieces of a text and of a pair, such as `<s>:0` and `$A:0`.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Template {
    single: Vec<String>,
    pair: Vec<String>,
}

impl Changes {
    /// `stated` is the tokenizer's configuration.
    pub fn new(
        files: &Files,
        stated: &Value,
        class: &Class,
        saved: &Saved,
    ) -> Result<Self, String> {
        let mut normalizer = normalizer(stated, class, saved.normalizer.clone());
        let pre_tokenizer = pre_tokenizer(stated, class, saved)?;
        let has_config = !files.of_tokenizer.is_null();
        if !has_config && (&normalizer, &pre_tokenizer) != (&saved.normalizer, &saved.pre_tokenizer)
        {
            return Err(
                "its case, accents or prefix space are not the default of its model_type, \
                and no tokenizer_config.json says which is meant. Save the whole tokenizer there \
                with save_pretrained(folder)"
                    .to_owned(),
            );
        }
        if files.of_sentences["do_lower_case"] == true {
            let steps = [json!({"type": "Lowercase"}), normalizer];
            let steps: Vec<_> = steps.into_iter().filter(|step| !step.is_null()).collect();
            normalizer = json!({"type": "Sequence", "normalizers": steps});
        }
        let template = match files.has_only_vocabulary {
            true => Template::of_vocabulary(stated, class),
            false => Template::new(stated, class).filter(|_| has_config),
        };
        Ok(Self {
            normalizer: Some(normalizer).filter(|new| *new != saved.normalizer),
            pre_tokenizer: Some(pre_tokenizer).filter(|new| *new != saved.pre_tokenizer),
            template: template.filter(|new| *new != Template::of(&saved.post_processor)),
            added_tokens: added_tokens(files, stated, saved),
            splits_special_tokens: stated["split_special_tokens"] == true,
        })
    }

    pub fn apply(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        tokenizer.add_tokens(&self.added_tokens);
        tokenizer.set_encode_special_tokens(self.splits_special_tokens);
        if let Some(json) = &self.normalizer {
            tokenizer.with_normalizer(Some(from_value::<NormalizerWrapper>(json.clone())?));
        }
        if let Some(json) = &self.pre_tokenizer {
            // Some of its types borrow from the text, so they cannot be read from a value.
            let step: PreTokenizerWrapper = serde_json::from_str(&json.to_string())?;
            tokenizer.with_pre_tokenizer(Some(step));
        }
        if let Some(Template { single, pair }) = &self.template {
            let names = pair.iter().filter_map(|piece| Some(piece.rsplit_once(':')?.0));
            let with_id = |name: &str| match tokenizer.token_to_id(name) {
                Some(id) => Ok((name.to_owned(), id)),
                None => Err(format!("its settings name the token '{name}', which it lacks")),
            };
            let special = names.filter(|name| !name.starts_with('$')).map(with_id);
            let processor = TemplateProcessing::builder()
                .try_single(single.clone())?
                .try_pair(pair.clone())?
                .special_tokens(special.collect::<Result<Vec<_>, _>>()?)
                .build()?;
            tokenizer.with_post_processor(Some(processor));
        }
        Ok(())
    }
}

/// A token is stated as its text, or as an object.
pub fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn normalizer(stated: &Value, class: &Class, mut normalizer: Value) -> Value {
    if normalizer["type"] != "BertNormalizer" || class.is_known() && !class.sets_normalizer() {
        return normalizer;
    }
    for (key, field, default) in [
        ("do_lower_case", "lowercase", Value::Bool(true)),
        ("strip_accents", "strip_accents", Value::Null),
        ("tokenize_chinese_chars", "handle_chinese_chars", Value::Bool(true)),
    ] {
        if let Some(value) = stated.get(key).or(class.is_known().then_some(&default)) {
            normalizer[field] = value.clone();
        }
    }
    normalizer
}

fn pre_tokenizer(stated: &Value, class: &Class, saved: &Saved) -> Result<Value, String> {
    let (mut all, wanted) = (saved.pre_tokenizer.clone(), stated["add_prefix_space"].as_bool());
    if all["type"] == "ByteLevel" && (class.is_known() || wanted.is_some()) {
        all["add_prefix_space"] = wanted.unwrap_or(false).into();
    } else if wanted == Some(true) && class.sets_inner_prefix_space() {
        let steps = all.get_mut("pretokenizers").and_then(Value::as_array_mut);
        let with_spaces = steps.into_iter().flatten().filter(|step| step["type"] == "ByteLevel");
        with_spaces.for_each(|step| step["add_prefix_space"] = true.into());
    } else if class.rebuilds_for_prefix_space() && wanted == Some(!has_prefix_space(saved)) {
        return Err(
            "its add_prefix_space contradicts tokenizer.json. Load it with AutoTokenizer, \
            and save it again with save_pretrained(folder)"
                .to_owned(),
        );
    }
    Ok(all)
}

/// Whether a SentencePiece tokenizer starts a text with a space.
fn has_prefix_space(saved: &Saved) -> bool {
    fn has_step(step: &Value, is_it: &dyn Fn(&Value) -> bool) -> bool {
        let inner = step["normalizers"].as_array().or(step["pretokenizers"].as_array());
        is_it(step) || inner.into_iter().flatten().any(|step| has_step(step, is_it))
    }
    let adds = |step: &Value| {
        let is_off = step["prepend_scheme"] == "never" || step["add_prefix_space"] == false;
        step["type"] == "Prepend" || step["type"] == "Metaspace" && !is_off
    };
    has_step(&saved.normalizer, &adds) || has_step(&saved.pre_tokenizer, &adds)
}

/// The stated tokens that the file lacks, or has with other flags.
fn added_tokens(files: &Files, stated: &Value, saved: &Saved) -> Vec<AddedToken> {
    let read = |token: &Value, is_special: bool| {
        let flag = |key: &str, default| token[key].as_bool().unwrap_or(default);
        let special = is_special || flag("special", false);
        Some(AddedToken {
            content: token_text(token)?.to_owned(),
            single_word: flag("single_word", false),
            lstrip: flag("lstrip", false),
            rstrip: flag("rstrip", false),
            normalized: flag("normalized", !special),
            special,
        })
    };
    let members = |value: &'_ Value| match value {
        Value::Array(all) => all.clone(),
        Value::Object(all) if !all.contains_key("content") => all.values().cloned().collect(),
        one => vec![one.clone()],
    };
    let special = SPECIAL_TOKENS.iter().flat_map(|key| members(&stated[key]));
    let special: Vec<_> = special.filter_map(|token| read(&token, true)).collect();
    let is_special = |text: &str| special.iter().any(|token| token.content == text);
    let saved: Vec<_> = saved.added_tokens.iter().filter_map(|token| read(token, false)).collect();
    let has = |all: &[AddedToken], text: &str| all.iter().any(|token| token.content == text);

    let mut numbered: Vec<(Option<u64>, AddedToken)> = Vec::new();
    if let Some(decoder) = stated["added_tokens_decoder"].as_object() {
        let tokens =
            decoder.iter().filter_map(|(id, at)| Some((id.parse().ok(), read(at, false)?)));
        numbered.extend(tokens.filter(|(_, token)| !saved.contains(token)));
    } else if let Some(ids) = files.added_tokens.as_object() {
        let missing = ids.iter().filter(|(text, _)| !has(&saved, text));
        numbered.extend(
            missing.map(|(text, id)| (id.as_u64(), AddedToken::from(text, is_special(text)))),
        );
    }
    numbered.sort_by_key(|(id, _)| *id);
    let mut added: Vec<_> = numbered.into_iter().map(|(_, token)| token).collect();
    added.iter_mut().for_each(|token| token.special |= is_special(&token.content));
    for token in special {
        if !has(&saved, &token.content) && !has(&added, &token.content) {
            added.push(token);
        }
    }
    added
}

impl Template {
    fn new(stated: &Value, class: &Class) -> Option<Self> {
        let token = |key: &str, default| token_text(&stated[key]).unwrap_or(default);
        let (bos, eos) = (token("bos_token", "<s>"), token("eos_token", "</s>"));
        let pieces = |all: &[Option<&str>], segment: u8| -> Vec<String> {
            all.iter().flatten().map(|piece| format!("{piece}:{segment}")).collect()
        };
        match class.wrapping(stated) {
            Wrapping::AsSaved => None,
            Wrapping::BosAndEos(default) => {
                let bos = stated["add_bos_token"].as_bool().unwrap_or(default).then_some(bos);
                let eos = (stated["add_eos_token"] == true).then_some(eos);
                let single = pieces(&[bos, Some("$A"), eos], 0);
                let pair = [single.clone(), pieces(&[bos, Some("$B"), eos], 1)].concat();
                Some(Self { single, pair })
            }
            Wrapping::Language { default, is_first } => {
                let language = token("src_lang", default);
                let [before, after] = [is_first, !is_first].map(|is| is.then_some(language));
                let around = |second| pieces(&[before, Some("$A"), second, Some(eos), after], 0);
                Some(Self { single: around(None), pair: around(Some("$B")) })
            }
        }
    }

    /// BERT's. MPNet has two separators between the texts of a pair.
    fn of_vocabulary(stated: &Value, class: &Class) -> Option<Self> {
        let (start, end) = (token_text(&stated["cls_token"])?, token_text(&stated["sep_token"])?);
        let single = Vec::from([start, "$A", end].map(|piece| format!("{piece}:0")));
        let again = (class.0 == "mpnet").then(|| format!("{end}:0"));
        let second = again.into_iter().chain(["$B:1".to_owned(), format!("{end}:1")]);
        Some(Self { pair: single.iter().cloned().chain(second).collect(), single })
    }

    /// That of a saved post-processor; one of another type has no pieces.
    fn of(processor: &Value) -> Self {
        let piece = |piece: &Value| {
            let (prefix, fields) = match &piece["Sequence"] {
                Value::Null => ("", &piece["SpecialToken"]),
                sequence => ("$", sequence),
            };
            Some(format!("{prefix}{}:{}", fields["id"].as_str()?, fields["type_id"]))
        };
        let pieces = |key: &str| processor[key].as_array().into_iter().flatten().filter_map(piece);
        Self { single: pieces("single").collect(), pair: pieces("pair").collect() }
    }
}
