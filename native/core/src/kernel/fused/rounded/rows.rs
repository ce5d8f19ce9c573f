//! Rounds the rows of a dense layer, and multiplies them.
//!
//! Each block of each row has a range of its own. So no row depends on another, and a large value
//! coarsens only its block.

use std::array::from_fn;

use super::super::product::{Destination, Matrix, ROWS, tile_product, vectors};
use super::super::vectors::{
    as_vectors, higher, highest_lane, lower, one_at_a_time, product_sum, raised, scaled_sum,
};
use super::{Dot, Rounding, Weights, narrow, widen};

/// One of the 255 steps of a byte goes to putting 0 on an integer.
const STEPS: f32 = 254.0;
const SMALLEST_RANGE: f32 = 1e-30;

/// The lowest and the highest value in each lane. It includes 0.
#[derive(Clone, Copy)]
pub struct Range<const L: usize>(pub [f32; L], pub [f32; L]);

/// An integer stands for `size * (integer - zero)`.
#[derive(Clone, Copy, Default)]
pub struct Steps {
    pub size: f32,
    pub zero: f32,
}

impl<const L: usize> Range<L> {
    pub const ZERO: Self = Self([0.0; L], [0.0; L]);

    #[inline(always)]
    pub fn join(&mut self, other: Self) {
        *self = Self(lower(self.0, other.0), higher(self.1, other.1));
    }

    #[inline(always)]
    pub fn steps(self, dot: Dot) -> Steps {
        let (below, above) =
            (highest_lane(scaled_sum(-1.0, self.0, [0.0; L])), highest_lane(self.1));
        let size = (below + above + SMALLEST_RANGE) * (1.0 / STEPS);
        Steps { size, zero: (below / size).ceil() - if dot == Dot::Signed { 128.0 } else { 0.0 } }
    }
}

/// Some rows in words.
pub struct RoundedRows<'a> {
    words: &'a [f32],
    /// The words from one row to the next.
    stride: usize,
    /// The words in a block.
    block: usize,
    count: usize,
    /// As `[blocks, rows]`.
    steps: Vec<Steps>,
}

impl<'a> RoundedRows<'a> {
    /// The words that a row takes. An odd count of cache lines keeps rows out of each other's sets.
    pub fn stride(weights: Weights) -> usize {
        16 * (weights.words.depth.div_ceil(16) | 1)
    }

    /// Rounds `rows` into `words`.
    #[inline(always)]
    pub fn new<R: Rounding, const L: usize>(
        rows: &[&[f32]],
        (weights, factors): (Weights, &[f32]),
        words: &'a mut [f32],
    ) -> Self {
        let (in_a_word, stride) = (R::DOT.in_a_word(), Self::stride(weights));
        let ([depth, block], count) = (Weights::blocks(R::DOT, rows[0].len()), rows.len());
        let mut steps = vec![Steps::default(); depth.div_ceil(block) * count];
        let mut padded = Vec::new();
        for (index, (row, words)) in rows.iter().zip(words.chunks_mut(stride)).enumerate() {
            if row.len() < depth {
                padded.resize(depth, 0.0);
                padded[..row.len()].copy_from_slice(row);
            }
            let row = if row.len() < depth { &padded } else { *row }.as_chunks::<L>().0;
            if !R::DOT.is_integer() {
                for (x, into) in row.iter().zip(words.chunks_exact_mut(L / in_a_word)) {
                    one_at_a_time();
                    narrow::<R, L>(*x, into);
                }
                continue;
            }
            let blocks = || row.chunks(block / L).zip(factors.as_chunks::<L>().0.chunks(block / L));
            for (at, (values, factors)) in blocks().enumerate() {
                let mut range = Range::<L>::ZERO;
                for (x, factor) in values.iter().zip(factors) {
                    one_at_a_time();
                    let x = product_sum(*x, *factor, [-0.0; L]);
                    range.join(Range(x, x));
                }
                steps[at * count + index] = range.steps(R::DOT);
            }
            // Apart from the loop above, so that no block waits for its own division.
            for (at, (values, factors)) in blocks().enumerate() {
                let Steps { size, zero } = steps[at * count + index];
                let (inverse, words) = (size.recip(), &mut words[at * block / in_a_word..]);
                for ((x, factor), into) in
                    values.iter().zip(factors).zip(words.chunks_exact_mut(L / in_a_word))
                {
                    one_at_a_time();
                    narrow::<R, L>(
                        scaled_sum(inverse, product_sum(*x, *factor, [-0.0; L]), [zero; L]),
                        into,
                    );
                }
            }
        }
        Self { words, stride, block: block / in_a_word, count, steps }
    }

    /// Writes `self · panel + bias`, for the panel of `weights` that starts at the column `first`.
    #[inline(always)]
    pub fn multiply<R: Rounding, const L: usize>(
        &self,
        (first, panel): (usize, Matrix),
        weights: Weights,
        bias: &[f32],
        into: Destination,
    ) {
        match (L, panel.columns() / L) {
            (16, 1) => self.by_tiles::<R, L, 1>(first, panel, weights, bias, into),
            (8, _) | (16, 2) => self.by_tiles::<R, L, 2>(first, panel, weights, bias, into),
            (16, 3) => self.by_tiles::<R, L, 3>(first, panel, weights, bias, into),
            _ => self.by_tiles::<R, L, 4>(first, panel, weights, bias, into),
        }
    }

    /// The same for a panel of `V` vectors. The last row fills up the last tile.
    #[inline(always)]
    fn by_tiles<R: Rounding, const L: usize, const V: usize>(
        &self,
        column: usize,
        panel: Matrix,
        weights: Weights,
        bias: &[f32],
        into: Destination,
    ) {
        let (words, bias) = (vectors::<L, V>(panel.values), &vectors::<L, V>(&bias[column..])[0]);
        // Between them, the tiles fetch the next panel.
        let step = (size_of::<[[f32; L]; V]>() / self.count.div_ceil(ROWS)).min(64);
        let mut ahead = words.as_ptr_range().end as usize;
        for first in (0..self.count).step_by(ROWS) {
            let rows: [usize; ROWS] = from_fn(|at| (first + at).min(self.count - 1));
            let mut totals = [[[0.0; L]; V]; ROWS];
            for (block, words) in words.chunks(self.block).enumerate() {
                let mut own = [&[][..]; ROWS];
                for at in 0..ROWS {
                    own[at] = &self.words[rows[at] * self.stride + block * self.block..];
                }
                let sums =
                    tile_product::<R, L, V>(own, words, [[[0.0; L]; V]; ROWS], [ahead, step]);
                ahead += words.len() * step;
                if !R::DOT.is_integer() {
                    totals = sums;
                    break;
                }
                let of_ones =
                    vectors::<L, V>(&weights.sums[block * weights.scales.len() + column..])[0];
                let steps = &self.steps[block * self.count..][..self.count];
                for at in 0..ROWS {
                    let Steps { size, zero } = steps[rows[at]];
                    for vector in 0..V {
                        let whole =
                            scaled_sum(-zero, of_ones[vector], widen::<R, L>(sums[at][vector]));
                        totals[at][vector] = scaled_sum(size, whole, totals[at][vector]);
                    }
                }
            }
            let scales = if R::DOT.is_integer() {
                vectors::<L, V>(&weights.scales[column..])[0]
            } else {
                [[1.0; L]; V]
            };
            for at in 0..ROWS {
                let start = into.rows.map_or(rows[at], |places| places[rows[at]]) * into.stride;
                let places = &as_vectors::<L>(&into.floats[start..])[..V];
                for vector in 0..V {
                    let result = product_sum(totals[at][vector], scales[vector], bias[vector]);
                    places[vector].set(raised(result, into.floor));
                }
            }
        }
    }
}
