//! Text to token ids, by a Hugging Face `tokenizer.json`.

mod changes;
mod classes;
mod long_text;
mod pieces;
mod settings;
mod vocabulary;
mod windows;

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenizers::utils::truncation::{TruncationDirection, TruncationParams, truncate_encodings};
use tokenizers::{Encoding, PostProcessor};

use self::changes::Changes;
pub(super) use self::settings::Files;
use self::settings::Settings;
pub(super) use self::vocabulary::VOCABULARY;
pub use self::windows::{Window, Windowing};
use crate::base::digest::digest;
use crate::base::names::redact;
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage, read_all, without_bom};
use crate::base::sync::lock;
use crate::{Error, Result, usage};

const MOST_CACHED: usize = 4;

/// The least recently used first.
static CACHE: Mutex<Vec<Arc<Tokenizer>>> = Mutex::new(Vec::new());

/// A tokenizer as the driver found it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenizerRef {
    /// Its `tokenizer.json`, or else its `vocab.txt`.
    pub path: String,
    /// A digest of that file.
    pub fingerprint: String,
    /// Those beside it, or why they cannot be obeyed, which matters only to a job that tokenizes.
    settings: Result<Settings, String>,
}

impl TokenizerRef {
    pub(super) fn new(path: &str, file: &[u8], beside: Result<Files>) -> Self {
        // A broken file is refused when it is loaded whole.
        let settings = beside.map_err(|error| error.to_string()).and_then(|files| {
            let saved = match files.has_only_vocabulary {
                true => serde_json::from_value(vocabulary::as_json("", "")),
                false => serde_json::from_slice(without_bom(file)),
            };
            let saved = saved.unwrap_or_default();
            Settings::new(&files, &saved)
                .map_err(|reason| format!("Cannot use the tokenizer {}: {reason}.", redact(path)))
        });
        Self { path: path.to_owned(), fingerprint: digest(file), settings }
    }

    pub(super) fn settings(&self) -> Result<&Settings> {
        self.settings.as_ref().map_err(|reason| Error::Usage(reason.clone()))
    }

    /// What the ids depend on, in a job that `pads` to a fixed length or not.
    ///
    /// Resume and checkpoint records hold a digest of this, so a default adds nothing to it.
    pub fn content(&self, pads: bool) -> Value {
        let Ok(settings) = &self.settings else { return Value::Null };
        let Settings { longest, cuts_start, pads_start, prompt, changes, .. } = settings;
        let (more, pads_start) = ((prompt, changes), pads && *pads_start);
        match more == (&None, &Changes::default()) && !pads_start {
            true => json!([self.fingerprint, longest, cuts_start]),
            false => json!([self.fingerprint, longest, cuts_start, pads_start, more]),
        }
    }
}

/// The most tokens of a row, special ones included, and what becomes of a longer text.
#[derive(Clone, Copy)]
pub enum Length {
    /// There is no limit.
    Any,
    /// A longer text is cut; in a pair, the longer of the two.
    Cut(usize),
    /// A longer text has no tokens.
    Refused(usize),
}

/// The tokens of a text or of a pair, with special tokens and without padding.
#[derive(Debug, PartialEq)]
pub struct Tokens {
    /// The id of each.
    pub ids: Vec<u32>,
    /// The segment of each, as `token_type_ids`.
    pub type_ids: Vec<u32>,
    /// Whether some were left out, to keep within the longest length.
    pub is_cut: bool,
}

/// A loaded tokenizer. Any number of threads may use it at once, and it starts none.
pub struct Tokenizer {
    pinned: TokenizerRef,
    settings: Settings,
    inner: tokenizers::Tokenizer,
    pad_id: u32,
}

impl Tokenizer {
    /// The `pinned` tokenizer, loaded if this process does not have it.
    pub fn acquire(
        storage: &dyn Storage,
        pinned: &TokenizerRef,
        runtime: &Runtime,
    ) -> Result<Arc<Self>> {
        // Held during the load, so that tasks that start together load it once.
        let mut cache = lock(&CACHE);
        let tokenizer = match cache.iter().position(|cached| cached.pinned == *pinned) {
            Some(index) => cache.remove(index),
            None => {
                let file = match &runtime.shipped_tokenizer {
                    Some(shipped) => read_all(&LocalFiles, &shipped.to_string_lossy())?,
                    None => read_all(storage, &pinned.path)?,
                };
                Arc::new(Self::new(pinned, &file)?)
            }
        };
        cache.push(Arc::clone(&tokenizer));
        if cache.len() > MOST_CACHED {
            cache.remove(0);
        }
        Ok(tokenizer)
    }

    pub(super) fn new(pinned: &TokenizerRef, file: &[u8]) -> Result<Self> {
        let shown = redact(&pinned.path);
        if digest(file) != pinned.fingerprint {
            return Err(Error::Model(format!(
                "The tokenizer {shown} has changed since the model was loaded. Load it again."
            )));
        }
        // A vocabulary cannot be read without its settings, so their refusal is the cause.
        if pinned.path.ends_with(VOCABULARY) {
            pinned.settings()?;
        }
        let unreadable = |error| {
            usage!(
                "{shown} is not a Hugging Face tokenizer: {error}. Write one with \
                 AutoTokenizer.from_pretrained(name).save_pretrained(folder)."
            )
        };
        let unknown = pinned.settings.as_ref().ok().and_then(|all| all.unknown_word.as_ref());
        let inner = match unknown.map(|unknown| (str::from_utf8(without_bom(file)), unknown)) {
            Some((Ok(words), unknown)) => vocabulary::as_json(words, unknown).to_string().parse(),
            Some((Err(error), _)) => Err(error.into()),
            None => tokenizers::Tokenizer::from_bytes(without_bom(file)),
        };
        let (mut inner, settings) = (inner.map_err(unreadable)?, pinned.settings()?.clone());
        let misfit = |error| usage!("Cannot use the tokenizer {shown}: {error}.");
        settings.changes.apply(&mut inner).map_err(misfit)?;
        let named = settings.pad_token.as_ref().and_then(|token| inner.token_to_id(token));
        let pad_id = named.or(settings.pad_id).unwrap_or(0);
        // The file keeps those of the last call that Python made before saving it.
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        log::info!("Loaded tokenizer {shown} (fingerprint {})", pinned.fingerprint);
        Ok(Self { pinned: pinned.clone(), settings, inner, pad_id })
    }

    /// The settings beside it.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The id that fills a row up to the length of its call.
    pub fn pad_id(&self) -> u32 {
        self.pad_id
    }

    /// The tokens of `text`, or of it and `second`; none if `length` refuses them.
    ///
    /// The error is the reason why the row is bad.
    pub fn encode(
        &self,
        text: &str,
        second: Option<&str>,
        length: Length,
    ) -> Result<Option<Tokens>, String> {
        let longest = match length {
            Length::Any => usize::MAX,
            Length::Cut(longest) | Length::Refused(longest) => longest,
        };
        let room = self.room(longest, second.is_some())?;
        let mut first = self.part_of(text, room)?;
        let mut other = second.map(|second| self.part_of(second, room)).transpose()?;
        let counts = [first.tokens.len(), other.as_ref().map_or(0, |part| part.tokens.len())];
        let is_cut = counts[0] + counts[1] > room;
        if is_cut && matches!(length, Length::Refused(_)) {
            return Ok(None);
        }
        // If both are cut, the one that was longer gets the odd token.
        let has_odd_token = room % 2 == 1 && counts[0].min(counts[1]) > room / 2;
        if let Some((part, second)) = other.take_if(|_| has_odd_token).zip(second) {
            let [one, two] = self.parts_in_order([text, second], [first, part])?.ok_or(format!(
                "both texts are too long to tell which is the longer; state the length {}, which \
                 they share equally",
                longest - 1
            ))?;
            (first, other) = (one, Some(two));
        }
        let all = self.join(first.tokens, other.map(|part| part.tokens), room).map_err(failed)?;
        Ok(Some(self.tokens(&all, is_cut)))
    }

    /// How many of `length` tokens are left beside the special ones.
    fn room(&self, length: usize, is_pair: bool) -> Result<usize, String> {
        let processor = self.inner.get_post_processor();
        let special = processor.map_or(0, |processor| processor.added_tokens(is_pair));
        length.checked_sub(special).filter(|room| *room > 0).ok_or_else(|| {
            format!("a length of {length} leaves no room beside {special} special tokens")
        })
    }

    fn tokens(&self, all: &Encoding, is_cut: bool) -> Tokens {
        let ids = all.get_ids().to_vec();
        let type_ids = match self.settings.gives_types {
            true => all.get_type_ids().to_vec(),
            false => vec![0; ids.len()],
        };
        Tokens { ids, type_ids, is_cut }
    }

    /// Cuts the two to `room` tokens in all, and adds the special ones.
    fn join(
        &self,
        first: Encoding,
        mut second: Option<Encoding>,
        room: usize,
    ) -> tokenizers::Result<Encoding> {
        if let Some(second) = &mut second {
            second.set_type_ids(vec![1; second.len()]);
        }
        let direction = match self.settings.cuts_start {
            true => TruncationDirection::Left,
            false => TruncationDirection::Right,
        };
        let cut = TruncationParams { max_length: room, direction, ..TruncationParams::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &cut)?;
        // What was cut would be joined with all that was cut from the other text.
        first.take_overflowing();
        second.as_mut().map(Encoding::take_overflowing);
        self.inner.post_process(first, second, true)
    }
}

fn failed(error: tokenizers::Error) -> String {
    format!("the text cannot be tokenized: {error}")
}
