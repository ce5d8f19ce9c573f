//! Products of fewer bits: 8-bit integers, or bfloat16.
//!
//! A *word* is 32 bits that hold four integers or two bfloat16, and travels as an `f32`. One
//! instruction multiplies a word by a vector of words, so the tile of the float product serves all.

mod instructions;
mod rows;
#[cfg(test)]
mod tests;
mod weights;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(super) use instructions::{Instructions, Rounding, narrow, widen, with_dot};
pub(super) use rows::{Range, RoundedRows, Steps};
use serde::{Deserialize, Serialize};
pub(super) use weights::Weights;
pub use weights::{for_convolution, for_linear};

use super::{Kernel, Op, Operand};

/// bfloat16 is used where a dense layer runs at least so many times as fast in it.
const LEAST_GAIN: f64 = 1.2;

/// The instructions that multiply words.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Dot {
    /// AVX-512's, of unsigned bytes by signed ones.
    Vnni,
    /// The same on older x86 processors. They add pairs of products in 16 bits, so two neighbouring
    /// weights share the range of one.
    Pairs,
    /// Arm's, of signed bytes.
    Signed,
    /// AVX-512's.
    Bfloat16,
}

impl Dot {
    /// The fastest for integers that this processor has with vectors of `lanes`.
    pub fn for_integers(lanes: usize) -> Option<Self> {
        [Self::Vnni, Self::Pairs, Self::Signed].into_iter().find(|dot| dot.is_here(lanes))
    }

    /// It is timed, since a processor may have the instruction, and run it no faster than floats.
    pub fn for_bfloat16(lanes: usize) -> Option<Self> {
        static GAINS: LazyLock<bool> = LazyLock::new(|| gain_of(Dot::Bfloat16) >= LEAST_GAIN);
        (Self::Bfloat16.is_here(lanes) && *GAINS).then_some(Self::Bfloat16)
    }

    /// The numbers in a word.
    pub const fn in_a_word(self) -> usize {
        if self.is_integer() { 4 } else { 2 }
    }

    pub const fn is_integer(self) -> bool {
        !matches!(self, Self::Bfloat16)
    }
}

/// The speed of a dense layer over that in floats. Each has its best of many short turns, which
/// other work on the core does not spoil.
fn gain_of(dot: Dot) -> f64 {
    const SIDE: usize = 256;
    const TOKENS: usize = 48;
    let (ones, output) = (vec![1.0; SIDE * SIDE], vec![std::cell::Cell::new(0.0); TOKENS * SIDE]);
    let rounded = for_linear(dot, 16, &ones, SIDE);
    let operand =
        |shape: &[usize], floats| Operand { shape: shape.into(), floats, ..Operand::default() };
    let mut best = [Duration::MAX; 2];
    for turn in 0..64 {
        let (dot, weights) = [(None, &ones), (Some(dot), &rounded)][turn % 2];
        let op = Op::Linear { depth: SIDE, columns: SIDE, activation: None, dot };
        let inputs =
            [operand(&[TOKENS, SIDE], &ones), operand(&[], weights), operand(&[], &ones[..SIDE])];
        let (kernel, start) = (Kernel { op, lanes: 16 }, Instant::now());
        kernel.work(&inputs).into_iter().for_each(|work| (work.run)(0, &[&output]));
        best[turn % 2] = best[turn % 2].min(start.elapsed());
    }
    best[0].div_duration_f64(best[1])
}
