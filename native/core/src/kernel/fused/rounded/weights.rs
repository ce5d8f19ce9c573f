//! Rounds and packs a layer's weights.
//!
//! For integers, each input first gets a *factor*: its weights are divided by it, and its values are
//! multiplied. So weights that are far larger than the others do not coarsen their columns, and a
//! large value with small weights does not coarsen its row. Each column then has a scale of its own.

use half::bf16;

use super::super::product::{COLUMNS, Matrix, pack};
use super::Dot;

/// A dense layer scales at most so many values of a row together.
const BLOCK: usize = 256;
const LARGEST: f32 = 127.0;
/// After their factor, an input's weights are within so many times the usual size.
const MOST_UNEVEN: f64 = 2.0;

/// A matrix in words. In bfloat16, it has no scales and no sums.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub words: Matrix<'a>,
    pub scales: &'a [f32],
    /// The sum of each column's integers in each block of the depth.
    pub sums: &'a [f32],
}

impl<'a> Weights<'a> {
    /// Takes what [`append`] wrote off the front of `all`.
    pub fn take(
        all: &mut &'a [f32],
        dot: Dot,
        [depth, block, columns]: [usize; 3],
    ) -> Option<Self> {
        let (scaled, words) = (if dot.is_integer() { columns } else { 0 }, depth / dot.in_a_word());
        Some(Self {
            words: Matrix { values: all.split_off(..words * columns)?, depth: words },
            scales: all.split_off(..scaled)?,
            sums: all.split_off(..scaled * depth.div_ceil(block))?,
        })
    }

    /// The depth of a dense layer with zeros to fill its last vector, and that of each of its blocks.
    pub fn blocks(dot: Dot, depth: usize) -> [usize; 2] {
        let depth = depth.next_multiple_of(COLUMNS);
        let count = if dot.is_integer() { depth.div_ceil(BLOCK) } else { 1 };
        [depth, depth.div_ceil(count).next_multiple_of(COLUMNS)]
    }
}

/// The [`Weights`] of `values` as `[depth, columns]`, and then the factors.
pub fn for_linear(dot: Dot, lanes: usize, values: &[f32], columns: usize) -> Vec<f32> {
    let ([depth, block], wide) =
        (Weights::blocks(dot, values.len() / columns), columns.next_multiple_of(COLUMNS));
    let (mut padded, mut all) = (vec![0.0; depth * wide], Vec::new());
    for (into, row) in padded.chunks_mut(wide).zip(values.chunks(columns)) {
        into[..columns].copy_from_slice(row);
    }
    let factors = if dot.is_integer() { balance(&mut padded, depth, wide) } else { Vec::new() };
    append(&mut all, dot, lanes, &mut padded, [block, wide]);
    all.extend(factors);
    all
}

/// For `values` as `[taps, inputs, outputs]` in whole vectors: their [`Weights`], those of their
/// rounding errors summed over the taps, and then the factors.
pub fn for_convolution(
    dot: Dot,
    lanes: usize,
    mut values: Vec<f32>,
    [inputs, outputs]: [usize; 2],
) -> Vec<f32> {
    let (factors, mut all) = (balance(&mut values, inputs, outputs), Vec::new());
    let depth = values.len() / outputs;
    append(&mut all, dot, lanes, &mut values, [depth, outputs]);
    let (errors, others) = values.split_at_mut(inputs * outputs);
    for tap in others.chunks(inputs * outputs) {
        errors.iter_mut().zip(tap).for_each(|(sum, error)| *sum += error);
    }
    append(&mut all, dot, lanes, errors, [inputs, outputs]);
    all.extend(factors);
    all
}

/// Divides `[taps, inputs, columns]` by the factors of its inputs, and gives those. The largest is 1.
fn balance(values: &mut [f32], inputs: usize, columns: usize) -> Vec<f32> {
    let mut squares = vec![0.0; inputs];
    for (row, weights) in values.chunks(columns).enumerate() {
        let mut parts = [0.0; 4];
        for four in weights.as_chunks::<4>().0 {
            (0..4).for_each(|at| parts[at] += f64::from(four[at]).powi(2));
        }
        squares[row % inputs] += parts.iter().sum::<f64>();
    }
    let mut sorted = Vec::from_iter(squares.iter().copied().filter(|own| *own > 0.0));
    sorted.sort_by(f64::total_cmp);
    // Weights and values share a small difference, which was measured to lose least.
    let factor = |square: &f64| {
        let size = sorted.get(sorted.len() / 2).map_or(1.0, |usual| (square / usual).sqrt());
        size / size.sqrt().clamp(MOST_UNEVEN.recip(), MOST_UNEVEN)
    };
    let most = sorted.last().map_or(1.0, factor);
    let factors = Vec::from_iter(squares.iter().map(|own| (factor(own) / most) as f32));
    for (weights, factor) in values.chunks_mut(columns).zip(factors.iter().cycle()) {
        let inverse = factor.max(f32::MIN_POSITIVE).recip();
        weights.iter_mut().for_each(|weight| *weight *= inverse);
    }
    factors
}

/// Adds the [`Weights`] of `values` to `all`. If those are integers, it leaves their errors in `values`.
fn append(
    all: &mut Vec<f32>,
    dot: Dot,
    lanes: usize,
    values: &mut [f32],
    [block, columns]: [usize; 2],
) {
    let (rows, in_a_word) = (values.len() / columns, dot.in_a_word());
    let scales = if dot.is_integer() { scales(dot, values, columns) } else { Vec::new() };
    let mut sums = vec![0.0; rows.div_ceil(block) * scales.len()];
    let mut words = vec![0_u32; values.len() / in_a_word];
    for (row, values) in values.chunks_mut(columns).enumerate() {
        let words = &mut words[row / in_a_word * columns..][..columns];
        let shift = row % in_a_word * 32 / in_a_word;
        if !dot.is_integer() {
            for (word, value) in words.iter_mut().zip(values) {
                *word |= u32::from(bf16::from_f32(*value).to_bits()) << shift;
            }
            continue;
        }
        // A sum with this is a whole number, whose last bits are those of the integer.
        const ROUNDER: f32 = 12_582_912.0;
        let sums = sums[row / block * columns..].iter_mut().zip(&scales);
        for ((word, value), (sum, scale)) in words.iter_mut().zip(values).zip(sums) {
            let rounded = *value / scale + ROUNDER;
            *word |= (rounded.to_bits() & 0xff) << shift;
            *sum += rounded - ROUNDER;
            *value -= (rounded - ROUNDER) * scale;
        }
    }
    let start = all.len();
    all.resize(start + words.len(), 0.0);
    pack(&mut all[start..], lanes, [rows / in_a_word, columns], |row, own, into| {
        into.iter_mut()
            .zip(&words[row * columns..][own])
            .for_each(|(to, word)| *to = f32::from_bits(*word));
    });
    all.extend(scales.into_iter().chain(sums));
}

fn scales(dot: Dot, values: &[f32], columns: usize) -> Vec<f32> {
    let mut scales = vec![f32::MIN_POSITIVE; columns];
    for pair in values.chunks(2 * columns) {
        let (firsts, seconds) = pair.split_at(columns);
        for (scale, (a, b)) in scales.iter_mut().zip(firsts.iter().zip(seconds)) {
            let together = if dot == Dot::Pairs { (a + b).abs() } else { 0.0 };
            *scale = scale.max(a.abs().max(b.abs()).max(together) * (1.0 / LARGEST));
        }
    }
    scales
}
