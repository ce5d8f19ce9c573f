//! FarmHash's `Fingerprint64`, by Geoff Pike at Google, whose results are fixed for ever.
//!
//! The crate `farmhash` gives other results for lengths of 128, 192 and so on.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);
const BLOCK: usize = 64;

pub fn fingerprint(text: &[u8]) -> u64 {
    if text.len() <= BLOCK { short(text).0 } else { long(text).0 }
}

/// TensorFlow's fingerprint of two fingerprints.
pub fn combine(first: u64, second: u64) -> u64 {
    const FACTOR: Word = Wrapping(0xc6a4_a793_5bd1_e995);
    let mixed = Wrapping(first) ^ FACTOR ^ (fold(Wrapping(second) * FACTOR) * FACTOR);
    fold(fold(mixed * FACTOR) * FACTOR).0
}

/// The `N` bytes at `at`, the least first.
fn read<const N: usize>(text: &[u8], at: usize) -> Word {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&text[at..at + N]);
    Wrapping(u64::from_le_bytes(bytes))
}

fn turn(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn fold(word: Word) -> Word {
    word ^ (word >> 47)
}

fn mix(u: Word, v: Word, factor: Word) -> Word {
    fold((v ^ fold((u ^ v) * factor)) * factor) * factor
}

fn short(text: &[u8]) -> Word {
    let (end, length) = (text.len(), Wrapping(text.len() as u64));
    let (word, factor) = (|at| read::<8>(text, at), K2 + length + length);
    match end {
        0 => K2,
        1..4 => {
            let [first, middle, last] = [0, end / 2, end - 1].map(|at| read::<1>(text, at));
            fold(((first + (middle << 8)) * K2) ^ ((length + (last << 2)) * K0)) * K2
        }
        4..8 => mix(length + (read::<4>(text, 0) << 3), read::<4>(text, end - 4), factor),
        8..=16 => {
            let (a, b) = (word(0) + K2, word(end - 8));
            mix(turn(b, 37) * factor + a, (turn(a, 25) + b) * factor, factor)
        }
        _ => {
            let (a, b) = (word(0) * if end <= 32 { K1 } else { K2 }, word(8));
            let c = word(end - 8) * factor;
            let y = turn(a + b, 43) + turn(c, 30) + word(end - 16) * K2;
            let z = mix(y, a + turn(b + K2, 18) + c, factor);
            if end <= 32 {
                return z;
            }
            let (e, f) = (word(16) * factor, word(24));
            let (g, h) = ((y + word(end - 32)) * factor, (z + word(end - 24)) * factor);
            mix(turn(e + f, 43) + turn(g, 30) + h, e + turn(f + a, 18) + g, factor)
        }
    }
}

#[derive(Clone, Copy, Default)]
struct State {
    x: Word,
    y: Word,
    z: Word,
    v: [Word; 2],
    w: [Word; 2],
}

fn long(text: &[u8]) -> Word {
    let seed = Wrapping(81);
    let (x, y) = (seed * K2 + read::<8>(text, 0), seed * K1 + Wrapping(113));
    let mut state = State { x, y, z: fold(y * K2 + Wrapping(113)) * K2, ..State::default() };
    // The last block is taken apart from the others, even if it is a whole one.
    let last = text.len() - 1;
    text[..last].chunks_exact(BLOCK).for_each(|block| state.absorb(block, K1, Wrapping(1)));
    let factor = K1 + ((state.z & Wrapping(0xff)) << 1);
    state.w[0] += (last % BLOCK) as u64;
    state.v[0] += state.w[0];
    state.w[0] += state.v[0];
    state.absorb(&text[text.len() - BLOCK..], factor, Wrapping(9));
    let State { x, y, z, v, w } = state;
    mix(mix(v[0], w[0], factor) + fold(y) * K0 + z, mix(v[1], w[1], factor) + x, factor)
}

impl State {
    fn absorb(&mut self, block: &[u8], factor: Word, weight: Word) {
        let (Self { x, y, z, v, w }, word) = (*self, |at: usize| read::<8>(block, 8 * at));
        let half = |first: usize, a: Word, b: Word| {
            let a = a + word(first);
            let sum = a + word(first + 1) + word(first + 2);
            [sum + word(first + 3), turn(b + a + word(first + 3), 21) + turn(sum, 44) + a]
        };
        let x = (turn(x + y + v[0] + word(1), 37) * factor) ^ (w[1] * weight);
        let y = turn(y + v[1] + word(6), 42) * factor + v[0] * weight + word(5);
        let z = turn(z + w[0], 33) * factor;
        let (v, w) = (half(0, v[1] * factor, x + w[0]), half(4, z + w[1], y + word(2)));
        *self = Self { x: z, y, z: x, v, w };
    }
}
