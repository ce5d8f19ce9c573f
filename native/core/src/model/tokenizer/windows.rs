//! The overlapping windows of a text, as Hugging Face's `stride` gives them.

use std::collections::VecDeque;
use std::ops::Range;

use tokenizers::Encoding;

use super::pieces::{Pieces, Token, character_start};
use super::{Tokenizer, Tokens, failed};

/// How texts are divided into windows.
pub struct Windowing<'a> {
    tokenizer: &'a Tokenizer,
    prefix: String,
    /// The prefix in each window but the first, which is tokenized with it.
    repeated: Vec<u32>,
    /// The tokens of a window, less the special ones.
    room: usize,
    overlap: usize,
}

/// One window of a text.
pub struct Window {
    /// Its tokens, with the prefix and without the special ones.
    pub ids: Vec<u32>,
    /// The code points of the text that it covers.
    pub span: Range<usize>,
}

impl Tokenizer {
    /// Windows of at most `length` tokens, special ones and `prefix` included, of which neighbours
    /// share `overlap`. The error says why there can be none.
    pub fn windowing(
        &self,
        prefix: String,
        length: usize,
        overlap: usize,
    ) -> Result<Windowing<'_>, String> {
        if let Some(most) = self.settings.positions.max(self.settings.longest)
            && length > most
        {
            return Err(format!(
                "the model takes at most {most} tokens; state that length or less"
            ));
        }
        let room = self.room(length, false)?;
        // Many tokenizers make a space part of the word after it.
        let repeated = self.tokens_of(prefix.trim_end_matches(' '))?.get_ids().to_vec();
        let left = room.saturating_sub(repeated.len());
        if overlap >= left {
            let of_prefix = match repeated.len() {
                0 => String::new(),
                count => format!(" and {count} of the prefix '{prefix}'"),
            };
            return Err(format!(
                "a length of {length} leaves {left} tokens beside {} special ones{of_prefix}, and \
                 the overlap must be less than that; raise the length or lower the overlap",
                length - room
            ));
        }
        Ok(Windowing { tokenizer: self, prefix, repeated, room, overlap })
    }

    /// The `ids` of a window, with the special tokens around them.
    pub fn complete(&self, ids: &[u32]) -> Result<Tokens, String> {
        let bare: Encoding = ids.iter().map(|id| (*id, String::new(), (0, 0), None, 0)).collect();
        Ok(self.tokens(&self.inner.post_process(bare, None, true).map_err(failed)?, false))
    }
}

impl Windowing<'_> {
    /// The windows of `text`, at least one. An error is the reason why the row is bad.
    pub fn of(&self, text: &str) -> impl Iterator<Item = Result<Window, String>> {
        let mut reader = Reader {
            pieces: Pieces::new(self.tokenizer, [&self.prefix, text].concat()),
            ahead: VecDeque::new(),
            counted: (self.prefix.len(), 0),
        };
        let mut next_prefix = Some(&[][..]);
        std::iter::from_fn(move || {
            let mut ids = next_prefix.take()?.to_vec();
            let count = self.room - ids.len();
            Some(reader.read_past(count).map(|has_more| {
                ids.extend(reader.ahead.iter().take(count).map(|token| token.id));
                let span = reader.span(count, self.prefix.len());
                if has_more {
                    reader.ahead.drain(..count - self.overlap);
                    next_prefix = Some(&self.repeated);
                }
                Window { ids, span }
            }))
        })
    }
}

/// A place in a text.
struct Reader<'a> {
    pieces: Pieces<'a>,
    /// The tokens from the start of the next window on.
    ahead: VecDeque<Token>,
    /// A byte, and how many code points lie between the prefix and it.
    counted: (usize, usize),
}

impl Reader<'_> {
    /// Returns whether more than `count` tokens are left.
    fn read_past(&mut self, count: usize) -> Result<bool, String> {
        while self.ahead.len() <= count {
            let tokens = self.pieces.next_tokens()?;
            if tokens.is_empty() {
                return Ok(false);
            }
            self.ahead.extend(tokens);
        }
        Ok(true)
    }

    /// The code points of the next `count` tokens, from the end of the prefix.
    fn span(&mut self, count: usize, prefix_bytes: usize) -> Range<usize> {
        let mut own = self.ahead.iter().take(count).filter(|token| token.end > prefix_bytes);
        let Some(first) = own.next() else { return 0..0 };
        let (start, end) = (first.start.max(prefix_bytes), own.next_back().unwrap_or(first).end);
        self.code_point(start)..self.code_point(end)
    }

    /// Counts from the last byte that was asked for, which is near.
    fn code_point(&mut self, byte: usize) -> usize {
        let (text, (known, count)) = (self.pieces.text(), self.counted);
        let byte = character_start(text, byte);
        let between = text[known.min(byte)..known.max(byte)].chars().count();
        self.counted = (byte, if byte < known { count - between } else { count + between });
        self.counted.1
    }
}
