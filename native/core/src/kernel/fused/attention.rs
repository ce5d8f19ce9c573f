//! `softmax(scale * q · k + term) · v`, for the queries that are needed and the keys that they read.
//!
//! The inputs of `Attention` are `q`, `k` and `v` as `[rows, tokens, heads, size]`, the term, which is
//! broadcast to `[rows, heads, queries, keys]`, and perhaps the needed queries. `KeysRead` takes the
//! last two, and gives the keys that are needed.

use std::array::from_fn;

use serde::{Deserialize, Serialize};

use super::math::{at_least, combine, exponentiate, reduce, scale_and_shift};
use super::product::{COLUMNS, Matrix, ROWS, pack, panel_width};
use super::tokens::Needed;
use super::vectors::{one_at_a_time, prefetch};
use super::{Call, OTHER_SHAPES, Operand, Outcome, Output, clear, put, room};

/// The scores of so many queries stay in the cache.
const QUERIES_AT_ONCE: usize = 4 * ROWS;

#[derive(Debug, Deserialize, Serialize)]
pub struct Settings {
    pub scale: f32,
    pub masking: Masking,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Masking {
    /// A key whose term is so much lower than another's has a weight of exactly 0.
    pub gap: f32,
    pub no_key: NoKey,
}

/// What a query gives if all its terms are minus infinity.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum NoKey {
    NotANumber,
    MeanOfAll,
    Zeros,
}

struct Term<'a> {
    values: &'a [f32],
    sizes: [usize; 4],
    masking: Masking,
}

impl<'a> Term<'a> {
    fn new(term: &Operand<'a>, masking: Masking) -> Outcome<Self> {
        let sizes = term.shape[..].try_into().map_err(|_| OTHER_SHAPES)?;
        Ok(Self { values: term.floats, sizes, masking })
    }

    /// The terms for a row, a head and a query.
    #[inline(always)]
    fn of(&self, place: [usize; 3]) -> &'a [f32] {
        let step = |at, axis: usize| at * self.sizes[axis] + place[axis].min(self.sizes[axis] - 1);
        &self.values[(0..3).fold(0, step) * self.sizes[3]..][..self.sizes[3]]
    }

    /// Writes 1 for each key to which one of a row's `queries` gives any weight, and 0 for the others.
    #[inline(always)]
    fn keys_read<const L: usize>(&self, row: usize, queries: &[usize], flags: &mut [f32]) {
        flags.fill(0.0);
        for head in 0..self.sizes[1] {
            for query in queries.iter().take(if self.sizes[2] == 1 { 1 } else { usize::MAX }) {
                let terms = self.of([row, head, *query]);
                let floor = highest::<L>(terms) - self.masking.gap;
                if floor > f32::NEG_INFINITY || self.masking.no_key != NoKey::Zeros {
                    for (flag, term) in flags.iter_mut().zip(terms) {
                        *flag = if *term < floor { *flag } else { 1.0 };
                    }
                }
            }
        }
    }
}

pub struct KeysRead<'a> {
    term: Term<'a>,
    rows: usize,
    needed: Needed<'a>,
}

impl<'a> KeysRead<'a> {
    pub fn new(masking: Masking, inputs: &'a [Operand<'a>]) -> Outcome<Self> {
        let term = Term::new(&inputs[0], masking)?;
        // A term for all queries alike does not show whether the flags are theirs.
        let needed = inputs.get(1).filter(|_| term.sizes[2] > 1);
        let rows = needed.filter(|_| term.sizes[0] == 1).map_or(term.sizes[0], |own| own.shape[0]);
        Ok(Self { rows, needed: Needed::new(needed, &[rows, term.sizes[2]]), term })
    }
}

impl Call for KeysRead<'_> {
    fn shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![self.rows, self.term.sizes[3]]]
    }

    fn parts(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    fn run<const L: usize>(&self, row: usize, outputs: &[Output], scratch: &mut Vec<f32>) {
        let [flags] = room(scratch, [self.term.sizes[3]]);
        let queries =
            Vec::from_iter((0..self.term.sizes[2]).filter(|at| self.needed.has(row, *at)));
        self.term.keys_read::<L>(row, &queries, flags);
        put::<L>(outputs[0], row * flags.len(), flags);
    }
}

pub struct Attention<'a> {
    /// The queries, the keys and the values.
    operands: [&'a Operand<'a>; 3],
    term: Term<'a>,
    needed: Needed<'a>,
    scale: f32,
    /// Those of the result.
    sizes: [usize; 4],
}

impl<'a> Attention<'a> {
    pub fn new(settings: &Settings, inputs: &'a [Operand<'a>]) -> Outcome<Self> {
        let [q, k, v, term, needed @ ..] = inputs else { return Err(OTHER_SHAPES.into()) };
        let (operands, term) = ([q, k, v], Term::new(term, settings.masking)?);
        let (&[_, queries, heads, size], &[_, keys, _, _]) = (&q.shape[..], &k.shape[..]) else {
            return Err(OTHER_SHAPES.into());
        };
        let rows = operands.iter().map(|x| x.shape[0]).fold(term.sizes[0], usize::max);
        let fits = |(own, all): (usize, usize)| own == 1 || own == all;
        if !term.sizes.into_iter().zip([rows, heads, queries, keys]).all(fits)
            || !operands.iter().all(|x| fits((x.shape[0], rows)))
            || [k, v].iter().any(|x| x.shape[1..] != [keys, heads, size])
        {
            return Err("the sequences or the mask of an attention differ in size".into());
        }
        let (needed, scale) = (Needed::new(needed.first(), &[rows, queries]), settings.scale);
        Ok(Self { operands, term, needed, scale, sizes: [rows, queries, heads, size] })
    }

    /// One head of a query, a key or a value.
    #[inline(always)]
    fn head(&self, operand: usize, [row, token, head]: [usize; 3]) -> &'a [f32] {
        let (Operand { shape, floats, .. }, [_, _, heads, size]) =
            (self.operands[operand], self.sizes);
        &floats[((row.min(shape[0] - 1) * shape[1] + token) * heads + head) * size..][..size]
    }

    /// Writes the keys of a head as the columns of a [`Matrix`].
    #[inline(always)]
    fn turn_keys<const L: usize>(&self, all: &mut [f32], keys: &[usize], [row, head]: [usize; 2]) {
        let size = self.sizes[3];
        for (panel, keys) in all.chunks_mut(size * panel_width(L)).zip(keys.chunks(panel_width(L)))
        {
            let width = panel.len() / size;
            for (index, keys) in keys.chunks(4).enumerate() {
                let [a, b, c, d] =
                    from_fn(|at| self.head(1, [row, keys[at.min(keys.len() - 1)], head]));
                for at in 0..size {
                    one_at_a_time();
                    panel[at * width + 4 * index..][..4]
                        .copy_from_slice(&[a[at], b[at], c[at], d[at]]);
                }
            }
        }
    }

    /// Turns a query's products with so many `keys` into the logarithms of weights, the highest 0.
    #[inline(always)]
    fn weigh<const L: usize>(&self, scores: &mut [f32], terms: &[f32], keys: usize) {
        let scale = self.scale;
        combine::<L>(scores, [terms; 2], |product, term, _| product * scale + term);
        match (highest::<L>(scores), self.term.masking.no_key) {
            (f32::NEG_INFINITY, NoKey::MeanOfAll) => scores[..keys].fill(0.0),
            (f32::NEG_INFINITY, NoKey::Zeros) => {}
            (most, _) => scale_and_shift::<L>(scores, 1.0, -most),
        }
    }
}

impl Call for Attention<'_> {
    fn shapes(&self) -> Vec<Vec<usize>> {
        vec![self.sizes.to_vec()]
    }

    fn parts(&self) -> usize {
        self.sizes[0]
    }

    #[inline(always)]
    fn run<const L: usize>(&self, row: usize, outputs: &[Output], scratch: &mut Vec<f32>) {
        let [_, length, heads, size] = self.sizes;
        let output = &outputs[0][row * length * heads * size..][..length * heads * size];
        let queries = Vec::from_iter((0..length).filter(|at| self.needed.has(row, *at)));
        let [flags] = room(scratch, [self.term.sizes[3]]);
        self.term.keys_read::<L>(row, &queries, flags);
        let is_read = |key: &usize| flags[(*key).min(flags.len() - 1)] != 0.0;
        let keys = Vec::from_iter((0..self.operands[1].shape[1]).filter(is_read));
        if queries.len() < length || keys.is_empty() {
            clear(output);
        }
        if keys.is_empty() {
            return;
        }
        let [wide, deep] = [keys.len(), size].map(|count| count.next_multiple_of(COLUMNS));
        let [turned, values, terms, scores, sums] = room(
            scratch,
            [size * wide, keys.len() * deep, wide, QUERIES_AT_ONCE * wide, QUERIES_AT_ONCE * deep],
        );
        // The columns that fill the last vector get no weight.
        turned.fill(0.0);
        terms.fill(f32::NEG_INFINITY);
        let mut source_of_terms: &[f32] = &[];
        for head in 0..heads {
            self.turn_keys::<L>(turned, &keys, [row, head]);
            pack(
                values,
                L,
                [keys.len(), size],
                #[inline(always)]
                |at, columns, into| {
                    into.copy_from_slice(&self.head(2, [row, keys[at], head])[columns]);
                },
            );
            for (operand, tokens) in [&queries, &keys, &keys].into_iter().enumerate() {
                for token in tokens {
                    let next_head =
                        self.head(operand, [row, *token, head]).as_ptr_range().end as usize;
                    (0..size * size_of::<f32>())
                        .step_by(64)
                        .for_each(|at| prefetch(next_head + at));
                }
            }
            for queries in queries.chunks(QUERIES_AT_ONCE) {
                let mut rows = [&[][..]; QUERIES_AT_ONCE];
                for (into, query) in rows.iter_mut().zip(queries) {
                    *into = self.head(0, [row, *query, head]);
                }
                let rows = &mut rows[..queries.len()];
                Matrix { values: turned, depth: size }.multiply::<L>(rows, None, scores);
                for (query, scores) in queries.iter().zip(scores.chunks_mut(wide)) {
                    let all = self.term.of([row, head, *query]);
                    if !std::ptr::eq(all, source_of_terms) {
                        source_of_terms = all;
                        pick(all, &keys, terms);
                    }
                    self.weigh::<L>(scores, terms, keys.len());
                }
                exponentiate::<L>(&mut scores[..queries.len() * wide]);
                rows.iter_mut()
                    .zip(scores.chunks(wide))
                    .for_each(|(into, weights)| *into = weights);
                Matrix { values, depth: keys.len() }.multiply::<L>(rows, None, sums);
                for ((query, sums), weights) in queries.iter().zip(sums.chunks_mut(deep)).zip(rows)
                {
                    // It is at least 1, unless there is no key.
                    let total = at_least(reduce::<L>(weights, 0.0, |x| x, |a, b| a + b), 1.0);
                    scale_and_shift::<L>(sums, total.recip(), 0.0);
                    put::<L>(output, (query * heads + head) * size, &sums[..size]);
                }
            }
        }
    }
}

/// Copies the terms of `keys`, which ascend. One term stands for all.
#[inline(always)]
fn pick(all: &[f32], keys: &[usize], into: &mut [f32]) {
    match all {
        [only] => into[..keys.len()].fill(*only),
        _ if keys.last() == Some(&(keys.len() - 1)) => {
            into[..keys.len()].copy_from_slice(&all[..keys.len()])
        }
        _ => into.iter_mut().zip(keys).for_each(|(into, key)| *into = all[*key]),
    }
}

#[inline(always)]
fn highest<const L: usize>(values: &[f32]) -> f32 {
    reduce::<L>(values, f32::NEG_INFINITY, |x| x, at_least)
}
