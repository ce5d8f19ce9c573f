//! All the tokens of a text of any length, a piece at a time.
//!
//! Tokens at the edge of a piece may differ from those of the whole text. So pieces overlap, and
//! are joined at a seam around which both give the same tokens.

use super::Tokenizer;
use super::long_text::{EDGE_TOKENS, LONGEST_WORD, MOST_CHARACTERS};

/// How much further each piece reads.
const PIECE_BYTES: usize = LONGEST_WORD;
/// So many tokens on each side of a seam must agree.
const AGREEING_TOKENS: usize = 32;

/// A token, and its bytes in the whole text.
#[derive(Clone, Copy, PartialEq)]
pub struct Token {
    pub id: u32,
    pub start: usize,
    pub end: usize,
}

/// The tokens of the bytes from `start` to `end`.
#[derive(Default)]
struct Piece {
    start: usize,
    end: usize,
    tokens: Vec<Token>,
}

pub struct Pieces<'a> {
    tokenizer: &'a Tokenizer,
    text: String,
    piece: Piece,
    /// The tokens that start before this byte have been given out.
    given: usize,
}

impl<'a> Pieces<'a> {
    pub fn new(tokenizer: &'a Tokenizer, text: String) -> Self {
        Self { tokenizer, text, piece: Piece::default(), given: 0 }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The next tokens; none at the end of the text. The error is the reason why the row is bad.
    pub fn next_tokens(&mut self) -> Result<Vec<Token>, String> {
        while self.piece.end < self.text.len() {
            if let Some((seam, next)) = self.next_piece()? {
                let mut tokens = self.replace_piece(next);
                tokens.retain(|token| token.start < seam);
                self.given = seam;
                return Ok(tokens);
            }
            let Piece { start, end, .. } = self.piece;
            if end - start > MOST_CHARACTERS {
                return Err(format!(
                    "the {} bytes from character {} on are too few words to be tokenized in \
                     pieces; shorten such runs with Spark's regexp_replace",
                    end - start,
                    self.text[..start].chars().count()
                ));
            }
            self.piece = self.read(start, end + PIECE_BYTES.max(end - start))?;
        }
        let end = self.text.len();
        Ok(self.replace_piece(Piece { start: end, end, tokens: Vec::new() }))
    }

    /// Returns the tokens of the old piece that have not been given out.
    fn replace_piece(&mut self, next: Piece) -> Vec<Token> {
        let mut tokens = std::mem::replace(&mut self.piece, next).tokens;
        tokens.retain(|token| token.start >= self.given);
        tokens
    }

    /// A seam near the end of this piece, and the piece that goes on from it, if they agree.
    fn next_piece(&self) -> Result<Option<(usize, Piece)>, String> {
        let tokens = &self.piece.tokens;
        // The tokens of one character stay together, so that a byte tells the two sides apart.
        let is_seam = |at: &usize| {
            tokens[*at - 1].start < tokens[*at].start && tokens[*at - 1].start >= self.given
        };
        let Some(at) = (EDGE_TOKENS..tokens.len().saturating_sub(EDGE_TOKENS)).rfind(is_seam)
        else {
            return Ok(None);
        };
        let next = self.read(tokens[at - EDGE_TOKENS].start, self.piece.end + PIECE_BYTES)?;
        let around = &tokens[at - AGREEING_TOKENS..at + AGREEING_TOKENS];
        let agrees = next.tokens.windows(around.len()).any(|theirs| theirs == around);
        Ok(agrees.then_some((tokens[at].start, next)))
    }

    fn read(&self, start: usize, end: usize) -> Result<Piece, String> {
        let [start, end] = [start, end].map(|at| character_start(&self.text, at));
        let found =
            self.tokenizer.inner.encode(&self.text[start..end], false).map_err(super::failed)?;
        let token = |(id, (from, to)): (&u32, &(usize, usize))| Token {
            id: *id,
            start: start + from,
            end: start + to,
        };
        let tokens = found.get_ids().iter().zip(found.get_offsets()).map(token).collect();
        Ok(Piece { start, end, tokens })
    }
}

/// Where the character that holds `byte` starts, or else the end of the text.
pub fn character_start(text: &str, byte: usize) -> usize {
    (0..=byte.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0)
}
