//! Forms every call: which rows go together, and how many fit one budget of work.
//!
//! A row's work is its elements, and the square of its length where the model has attention. Rows
//! that are padded, by us or by the model, each cost as much as the longest of their call.

use crate::feed::Fed;
use crate::plan::Scoring;

/// At this length, attention costs a sequence as much as everything else does.
const ATTENTION_LENGTH: usize = 256;
/// The most work in the strings and lists of a call that the model pads. One that embeds each token
/// makes a hundred times as much of it.
const MOST_PADDED_WORK: usize = 1 << 20;
/// The most work in the tokens of a call with attention, unless the user states a batch size.
const MOST_ATTENTION_WORK: usize = 1 << 16;
/// So much padding of strings and lists costs less than another call.
const FREE_PADDING: usize = 2048;
/// So many tokens of padding cost less than another call.
const FREE_PAD_TOKENS: usize = 8;
/// Beyond the free ones, a call has one token of padding for so many real ones.
const TOKENS_A_PAD: usize = 32;
/// A row of so many times the mean length stands out, even where the graph shows no padding.
const OUTLIER: usize = 8;
/// The rows that give a batch's typical work.
const SAMPLED_ROWS: usize = 15;

/// The size of a call, or the most that it may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub rows: usize,
    pub work: usize,
}

/// Rows that may share calls, in the order in which they are taken.
pub struct Group {
    rows: Vec<usize>,
    /// The rows that no call has taken yet. Their work is counted only for tokenized text.
    pub left: Size,
}

/// The cutter of one batch.
pub struct Cutter {
    /// The bytes of each row's strings and the items of its lists; empty if it has neither.
    lengths: Vec<usize>,
    model_pads: bool,
    attends: bool,
    /// Whether rows of unlike length are kept out of each other's calls.
    sorts: bool,
    has_fixed_batch: bool,
    most_attention_work: usize,
}

impl Cutter {
    pub fn new(fed: &Fed, scoring: &Scoring) -> Self {
        let (lengths, attends) = (fed.lengths(), scoring.mixing.attends);
        let mean = lengths.iter().sum::<usize>() / lengths.len().max(1);
        let model_pads = scoring.mixing.pads && !lengths.is_empty();
        let is_bounded = attends && scoring.batch_size.is_none();
        Self {
            sorts: model_pads || lengths.iter().any(|length| *length > OUTLIER * (mean + 1)),
            lengths,
            model_pads,
            attends,
            has_fixed_batch: scoring.fixed_batch.is_some(),
            most_attention_work: if is_bounded { MOST_ATTENTION_WORK } else { usize::MAX },
        }
    }

    pub fn length(&self, row: usize) -> usize {
        self.lengths.get(row).copied().unwrap_or(0)
    }

    /// The shortest and the longest length among `rows`.
    pub fn length_range(&self, rows: &[usize]) -> (usize, usize) {
        if self.lengths.is_empty() {
            return (0, 0);
        }
        let lengths = || rows.iter().map(|row| self.lengths[*row]);
        (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0))
    }

    /// Splits `rows` by shape, and sorts each group by length. With `pads_tokens`, the number of
    /// tokens may differ within one.
    pub fn groups(&self, fed: &Fed, rows: Vec<usize>, pads_tokens: bool) -> Vec<Group> {
        let sorted = |mut rows: Vec<usize>| {
            if self.sorts {
                rows.sort_by_key(|row| self.lengths[*row]);
            }
            if !fed.tokens.is_empty() {
                rows.sort_by_key(|row| fed.tokens[*row]);
            }
            self.group(fed, rows)
        };
        let groups = fed.group_by_shape(rows, pads_tokens).into_iter();
        groups.filter(|rows| !rows.is_empty()).map(sorted).collect()
    }

    /// A group of `rows` as they are.
    pub fn group(&self, fed: &Fed, rows: Vec<usize>) -> Group {
        let work = if fed.tokens.is_empty() { 0 } else { self.token_work(fed, &rows) };
        Group { left: Size { rows: rows.len(), work }, rows }
    }

    /// The work of the median row.
    pub fn typical_work(&self, fed: &Fed, rows: &[usize]) -> usize {
        let sampled = rows.chunks(rows.len().div_ceil(SAMPLED_ROWS).max(1));
        let mut all: Vec<_> = sampled.map(|rows| self.fit(fed, &rows[..1], 0).work).collect();
        all.sort_unstable();
        all.get(all.len() / 2).copied().unwrap_or(1)
    }

    /// Takes the next call from a group that has rows left: at least one, and else within `budget`.
    /// Gives its rows and its work.
    pub fn cut(&self, fed: &Fed, group: &mut Group, budget: Size) -> (Vec<usize>, usize) {
        let left = &group.rows[group.rows.len() - group.left.rows..];
        let call = self.fit(fed, &left[..budget.rows.clamp(1, left.len())], budget.work);
        let rows = left[..call.rows].to_vec();
        group.left.rows -= call.rows;
        if !fed.tokens.is_empty() {
            group.left.work -= self.token_work(fed, &rows);
        }
        (rows, call.work)
    }

    /// The largest call of the first `rows`, which are of one group.
    fn fit(&self, fed: &Fed, rows: &[usize], most_work: usize) -> Size {
        let is_text = !fed.tokens.is_empty();
        let (numbers, steps) =
            if is_text { (0, 0) } else { (fed.numbers(rows[0]), fed.steps(rows[0])) };
        let dense_work = (1 + numbers).saturating_add(self.attention(steps));
        let most_rows = self.most_attention_work / self.sequence(steps).max(1);
        let rows = &rows[..most_rows.clamp(1, rows.len())];
        if self.lengths.is_empty() {
            let rows = (most_work / dense_work).clamp(1, rows.len());
            return Size { rows, work: rows * dense_work };
        }
        let mut call = Size { rows: 0, work: 0 };
        let (mut items, mut tokens) = (Lengths::default(), Lengths::default());
        for (row, count) in rows.iter().zip(1_usize..) {
            items.add(self.lengths[*row]);
            let padded_work = count.saturating_mul(self.sequence(items.longest));
            let mut is_over = self.model_pads && padded_work > MOST_PADDED_WORK
                || self.sorts && count * items.longest > 2 * items.total + FREE_PADDING;
            let own_work = if is_text {
                let real = tokens.total;
                tokens.add(fed.tokens[*row]);
                let (padding, work) = (
                    count * tokens.longest - tokens.total,
                    count.saturating_mul(self.sequence(tokens.longest)),
                );
                // A row that is all padding has no token for a mask to leave.
                is_over |= real == 0 && tokens.total > 0
                    || work > self.most_attention_work
                    || !self.has_fixed_batch && padding > FREE_PAD_TOKENS + real / TOKENS_A_PAD;
                work
            } else if self.model_pads {
                padded_work
            } else {
                items.total
            };
            let work = (count * dense_work).saturating_add(own_work);
            if count > 1 && (is_over || work > most_work) {
                break;
            }
            call = Size { rows: count, work };
        }
        call
    }

    fn token_work(&self, fed: &Fed, rows: &[usize]) -> usize {
        rows.iter().map(|row| 1 + self.sequence(fed.tokens[*row])).sum()
    }

    /// The work of a sequence of so many items.
    fn sequence(&self, length: usize) -> usize {
        length + self.attention(length)
    }

    fn attention(&self, length: usize) -> usize {
        if self.attends { length.saturating_mul(length) / ATTENTION_LENGTH } else { 0 }
    }
}

/// The lengths of a call's rows so far.
#[derive(Default)]
struct Lengths {
    total: usize,
    longest: usize,
}

impl Lengths {
    fn add(&mut self, length: usize) {
        (self.total, self.longest) = (self.total + length, self.longest.max(length));
    }
}
