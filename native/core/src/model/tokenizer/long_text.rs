//! Tokenizing only as much of a long text as can be kept.

use std::collections::{HashSet, VecDeque};
use std::iter::from_fn;

use tokenizers::Encoding;

use super::Tokenizer;

/// So many tokens at the edge of what is read may differ from those of the whole text.
pub(super) const EDGE_TOKENS: usize = 128;
/// A first guess, above that of most languages.
const CHARACTERS_A_TOKEN: usize = 6;
/// Tokenizing takes about a hundred bytes and a microsecond for each character.
pub(super) const MOST_CHARACTERS: usize = 1 << 20;
/// How a word is divided may depend on all of it, so one of up to this length is read whole.
pub(super) const LONGEST_WORD: usize = 1 << 15;
/// So much of a run of characters that adds no token is enough to tokenize it.
const RUN: usize = 1024;

/// The tokens of a text, or of the end of it that is kept.
pub struct Part {
    pub tokens: Encoding,
    pub is_whole: bool,
}

impl Tokenizer {
    /// The tokens of all of `text`, or more than `needed` of them.
    pub(super) fn part_of(&self, text: &str, needed: usize) -> Result<Part, String> {
        let enough = needed.saturating_add(EDGE_TOKENS);
        let first_read = enough.saturating_mul(CHARACTERS_A_TOKEN).max(2 * RUN);
        if text.len() <= first_read {
            return Ok(Part { tokens: self.tokens_of(text)?, is_whole: true });
        }
        match self.settings().cuts_start {
            true => self.read_part(text.chars().rev(), first_read, enough),
            false => self.read_part(text.chars(), first_read, enough),
        }
    }

    /// Reads of the two as much as shows which has more tokens, unless both are too long for that.
    pub(super) fn parts_in_order(
        &self,
        texts: [&str; 2],
        mut parts: [Part; 2],
    ) -> Result<Option<[Part; 2]>, String> {
        loop {
            let sure =
                |part: &Part| part.tokens.len() - if part.is_whole { 0 } else { EDGE_TOKENS };
            let longer = usize::from(sure(&parts[0]) <= sure(&parts[1]));
            let shorter = &parts[1 - longer];
            if shorter.is_whole {
                return Ok(Some(parts));
            }
            let needed = 2 * parts[longer].tokens.len();
            if needed * CHARACTERS_A_TOKEN > 2 * MOST_CHARACTERS {
                return Ok(None);
            }
            parts[1 - longer] = self.part_of(texts[1 - longer], needed)?;
        }
    }

    /// `characters` start at the end that is kept.
    fn read_part(
        &self,
        characters: impl Iterator<Item = char>,
        first_read: usize,
        enough: usize,
    ) -> Result<Part, String> {
        let tokens_of = |read: &[char]| match self.settings().cuts_start {
            true => self.tokens_of(&read.iter().rev().collect::<String>()),
            false => self.tokens_of(&read.iter().collect::<String>()),
        };
        let (mut rest, mut read) = (characters.peekable(), Vec::new());
        loop {
            read.extend(rest.by_ref().take(first_read.max(read.len())));
            let rest_of_word = from_fn(|| rest.next_if(|at| !at.is_whitespace()));
            read.extend(rest_of_word.take(LONGEST_WORD));
            let tokens = tokens_of(&read)?;
            let is_whole = rest.peek().is_none();
            if is_whole || tokens.len() > enough {
                return Ok(Part { tokens, is_whole });
            }
            if read.len() > MOST_CHARACTERS.max(16 * first_read) {
                return Err(format!(
                    "{} characters of the text hold only {} tokens; shorten it with Spark's \
                     substring",
                    read.len(),
                    tokens.len()
                ));
            }
            // An endless word is one unknown token, and endless blanks are none.
            let tail = &read[read.len() - RUN..];
            let run: HashSet<char> = tail.iter().copied().collect();
            let is_endless = tokens_of(&[&read, tail].concat())?.get_ids() == tokens.get_ids();
            if is_endless && !self.may_hold_added_token(&run) {
                let mut end = VecDeque::new();
                while let Some(next) = rest.next_if(|at| end.back() == Some(at) || run.contains(at))
                {
                    end.push_back(next);
                    if end.len() > RUN {
                        end.pop_front();
                    }
                }
                read.extend(end);
            }
        }
    }

    fn may_hold_added_token(&self, characters: &HashSet<char>) -> bool {
        let lower: HashSet<char> = characters.iter().flat_map(|at| at.to_lowercase()).collect();
        let mut added = self.inner.get_added_vocabulary().get_vocab().keys();
        added.any(|token| token.to_lowercase().chars().all(|at| lower.contains(&at)))
    }

    pub(super) fn tokens_of(&self, text: &str) -> Result<Encoding, String> {
        self.inner.encode_fast(text, false).map_err(super::failed)
    }
}
