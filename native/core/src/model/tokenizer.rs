//! Text to token ids, by a Hugging Face `tokenizer.json`.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokenizers::utils::truncation::{TruncationDirection, TruncationParams, truncate_encodings};
use tokenizers::{Encoding, PostProcessor};

use super::pin::{ModelRef, digest};
use crate::base::names::redact;
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage, read_all, without_bom};
use crate::base::sync::lock;
use crate::{Error, Result, usage};

const MOST_CACHED: usize = 4;
/// Tokenizing takes about a hundred times a text's size, so a longer one is tried by a part.
const FIRST_BYTES: usize = 64 << 10;

/// The least recently used first.
static CACHE: Mutex<Vec<Arc<Tokenizer>>> = Mutex::new(Vec::new());

/// A tokenizer as the driver found it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenizerRef {
    /// Its `tokenizer.json`.
    pub path: String,
    /// A digest of that file.
    pub fingerprint: String,
    /// The most tokens that the model takes, special ones included, if a file beside it says so.
    pub longest: Option<usize>,
    /// Whether a text that is too long loses its start, and not its end.
    #[serde(default)]
    pub cuts_start: bool,
    pub(super) pad_id: Option<u32>,
    pub(super) pad_token: Option<String>,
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
    inner: tokenizers::Tokenizer,
    pad_id: u32,
}

impl ModelRef {
    /// Its tokenizer, or the error for a job that needs one.
    pub fn tokenizer(&self) -> Result<&TokenizerRef> {
        self.tokenizer.as_ref().ok_or_else(|| {
            usage!(
                "There is no tokenizer.json beside the model {}. Save one there with \
                 AutoTokenizer.from_pretrained(name).save_pretrained(folder), or name one with the \
                 option tokenizer of load.",
                self.shown()
            )
        })
    }
}

impl Tokenizer {
    /// The model's tokenizer, loaded if this process does not have it.
    pub fn acquire(
        storage: &dyn Storage,
        model: &ModelRef,
        runtime: &Runtime,
    ) -> Result<Arc<Self>> {
        let pinned = model.tokenizer()?;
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
        let unreadable = |error| {
            usage!(
                "{shown} is not a Hugging Face tokenizer: {error}. Write one with \
                 AutoTokenizer.from_pretrained(name).save_pretrained(folder)."
            )
        };
        let mut inner = tokenizers::Tokenizer::from_bytes(without_bom(file)).map_err(unreadable)?;
        let named = || inner.token_to_id(pinned.pad_token.as_ref()?);
        let saved = inner.get_padding().map(|padding| padding.pad_id);
        let pad_id = pinned.pad_id.or_else(named).or(saved).unwrap_or(0);
        // The file keeps those of the last call that Python made before saving it.
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        log::info!("Loaded tokenizer {shown} (fingerprint {})", pinned.fingerprint);
        Ok(Self { pinned: pinned.clone(), inner, pad_id })
    }

    /// The most tokens that the model takes, if that is known.
    pub fn longest(&self) -> Option<usize> {
        self.pinned.longest
    }

    /// The id that fills a row up to the length of its call.
    pub fn pad_id(&self) -> u32 {
        self.pad_id
    }

    /// The tokens of `text`, or of it and `second`. Past `longest`, the longer text is cut.
    ///
    /// The error is the reason why the row is bad.
    pub fn encode(
        &self,
        text: &str,
        second: Option<&str>,
        longest: Option<usize>,
    ) -> Result<Tokens, String> {
        let failed = |error| format!("the text cannot be tokenized: {error}");
        let processor = self.inner.get_post_processor();
        let special = processor.map_or(0, |processor| processor.added_tokens(second.is_some()));
        let longest = longest.unwrap_or(usize::MAX);
        let Some(room) = longest.checked_sub(special).filter(|room| *room > 0) else {
            return Err(format!(
                "a length of {longest} leaves no room beside {special} special tokens"
            ));
        };
        // Enough that the edge of what is read changes neither the tokens kept nor the longer text.
        let enough = |other: &str| longest.saturating_mul(2).saturating_add(other.len());
        let first = self.part_of(text, enough(second.unwrap_or_default())).map_err(failed)?;
        let second = second.map(|second| self.part_of(second, enough(text)));
        let mut second = second.transpose().map_err(failed)?;
        if let Some(second) = &mut second {
            second.set_type_ids(vec![1; second.len()]);
        }
        let is_cut = first.len() + second.as_ref().map_or(0, Encoding::len) > room;
        let direction = match self.pinned.cuts_start {
            true => TruncationDirection::Left,
            false => TruncationDirection::Right,
        };
        let cut = TruncationParams { max_length: room, direction, ..TruncationParams::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &cut).map_err(failed)?;
        // What was cut would be joined with all that was cut from the other text.
        first.take_overflowing();
        second.as_mut().map(Encoding::take_overflowing);
        let all = self.inner.post_process(first, second, true).map_err(failed)?;
        Ok(Tokens { ids: all.get_ids().to_vec(), type_ids: all.get_type_ids().to_vec(), is_cut })
    }

    /// The tokens of `text`, or of a part on the side that is kept that has more than `enough`.
    fn part_of(&self, text: &str, enough: usize) -> tokenizers::Result<Encoding> {
        let mut bytes = FIRST_BYTES.max(enough);
        loop {
            let boundary = |from| (from..text.len()).find(|at| text.is_char_boundary(*at));
            let part = match self.pinned.cuts_start {
                true => &text[boundary(text.len().saturating_sub(bytes)).unwrap_or(0)..],
                false => &text[..boundary(bytes).unwrap_or(text.len())],
            };
            let tokens = self.inner.encode_fast(part, false)?;
            if part.len() == text.len() || tokens.len() > enough {
                return Ok(tokens);
            }
            bytes *= 4;
        }
    }
}
