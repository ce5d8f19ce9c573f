//! Each processor's instructions for words. Only code under [`with_dot`] may use them.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;
use std::array::from_fn;
use std::mem::transmute_copy as cast;

use super::super::product::Multiply;
use super::Dot;

/// A [`Dot`] as a type, so that each has its own copy of the code.
pub struct Instructions<const DOT: u8>;

pub trait Rounding: Multiply {
    const DOT: Dot;
}

impl<const DOT: u8> Rounding for Instructions<DOT> {
    const DOT: Dot = [Dot::Vnni, Dot::Pairs, Dot::Signed, Dot::Bfloat16][DOT as usize];
}

/// Runs `$work` with `$kind` as the [`Instructions`] of `$dot`, on vectors of `$lanes`.
macro_rules! with_dot {
    ($dot:expr, $lanes:ident, $kind:ident => $work:expr) => {
        match $dot {
            Dot::Vnni => with_dot!(@ Vnni, $lanes == 16, $lanes, $kind => $work),
            Dot::Pairs => with_dot!(@ Pairs, $lanes > 4, $lanes, $kind => $work),
            Dot::Signed => with_dot!(@ Signed, $lanes == 4, $lanes, $kind => $work),
            Dot::Bfloat16 => with_dot!(@ Bfloat16, $lanes == 16, $lanes, $kind => $work),
        }
    };
    (@ $dot:ident, $fits:expr, $lanes:ident, $kind:ident => $work:expr) => {
        if const { $fits } {
            type $kind = Instructions<{ Dot::$dot as u8 }>;
            $kind::enable::<$lanes>(#[inline(always)] || $work)
        } else {
            unreachable!("the weights were packed for other vectors")
        }
    };
}
pub(crate) use with_dot;

impl Dot {
    /// Whether this processor has it, with vectors of `lanes`.
    pub fn is_here(self, lanes: usize) -> bool {
        #[cfg(target_arch = "x86_64")]
        return super::super::has_vectors(lanes)
            && match (self, lanes) {
                (Self::Pairs, 8) => true,
                (Self::Pairs, 16) => is_x86_feature_detected!("avx512bw"),
                (Self::Vnni, 16) => is_x86_feature_detected!("avx512vnni"),
                (Self::Bfloat16, 16) => is_x86_feature_detected!("avx512bf16"),
                _ => false,
            };
        #[cfg(target_arch = "aarch64")]
        return (self, lanes) == (Self::Signed, 4)
            && std::arch::is_aarch64_feature_detected!("dotprod");
    }
}

impl<const DOT: u8> Instructions<DOT> {
    /// Runs `work`, which must be inlined with all that it calls, with these instructions.
    #[inline(always)]
    pub fn enable<const L: usize>(work: impl FnOnce()) {
        macro_rules! with {
            ($features:literal) => {{
                #[inline(never)]
                #[target_feature(enable = $features)]
                fn enabled(work: impl FnOnce()) {
                    work();
                }
                assert!(Self::DOT.is_here(L));
                // SAFETY: the processor has the instructions.
                unsafe { enabled(work) }
            }};
        }
        #[cfg(target_arch = "x86_64")]
        match const { (Self::DOT, L) } {
            (Dot::Vnni, _) => with!("avx512f,avx512vnni"),
            (Dot::Pairs, 16) => with!("avx512f,avx512bw"),
            (Dot::Pairs, _) => with!("avx2,fma"),
            (Dot::Bfloat16, _) => with!("avx512f,avx512bf16"),
            (Dot::Signed, _) => work(),
        }
        #[cfg(target_arch = "aarch64")]
        with!("dotprod");
    }
}

impl<const DOT: u8> Multiply for Instructions<DOT> {
    /// The sums of integers are `i32`, until [`widen`] makes floats of them.
    #[inline(always)]
    fn add<const L: usize>(word: f32, weights: [f32; L], sums: [f32; L]) -> [f32; L] {
        let word = word.to_bits().cast_signed();
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `enable` has found the instructions, and their vectors are `L` words.
        unsafe {
            use x86::*;
            match const { (Self::DOT, L) } {
                (Dot::Vnni, _) => {
                    cast(&_mm512_dpbusd_epi32(cast(&sums), _mm512_set1_epi32(word), cast(&weights)))
                }
                (Dot::Pairs, 16) => {
                    let pairs = _mm512_maddubs_epi16(_mm512_set1_epi32(word), cast(&weights));
                    cast(&_mm512_add_epi32(
                        cast(&sums),
                        _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)),
                    ))
                }
                (Dot::Pairs, _) => {
                    let pairs = _mm256_maddubs_epi16(_mm256_set1_epi32(word), cast(&weights));
                    cast(&_mm256_add_epi32(
                        cast(&sums),
                        _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)),
                    ))
                }
                (Dot::Bfloat16, _) => cast(&_mm512_dpbf16_ps(
                    cast(&sums),
                    cast(&_mm512_set1_epi32(word)),
                    cast(&weights),
                )),
                // Arm's, spelled out, so that the tests of its layout run on any machine.
                (Dot::Signed, _) => from_fn(|lane| {
                    let [a, b]: [[i8; 4]; 2] = [cast(&word), cast(&weights[lane])];
                    let products = (0..4).map(|at| i32::from(a[at]) * i32::from(b[at]));
                    cast(&(cast::<f32, i32>(&sums[lane]) + products.sum::<i32>()))
                }),
            }
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            cast(&sdot(cast(&sums), std::arch::aarch64::vdupq_n_s32(word), cast(&weights)))
        }
    }
}

/// Stable Rust has no intrinsic for it.
#[cfg(target_arch = "aarch64")]
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: Words, a: Words, b: Words) -> Words {
    // SAFETY: it touches only these registers.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}
#[cfg(target_arch = "aarch64")]
type Words = std::arch::aarch64::int32x4_t;

/// The sums of a tile as floats.
#[inline(always)]
pub fn widen<R: Rounding, const L: usize>(sums: [f32; L]) -> [f32; L] {
    match const { (R::DOT, L) } {
        (Dot::Bfloat16, _) => sums,
        // SAFETY: `enable` has found the instructions, and their vectors are `L` words.
        #[cfg(target_arch = "x86_64")]
        (_, 16) => unsafe { cast(&x86::_mm512_cvtepi32_ps(cast(&sums))) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        (_, 8) => unsafe { cast(&x86::_mm256_cvtepi32_ps(cast(&sums))) },
        _ => from_fn(|lane| sums[lane].to_bits().cast_signed() as f32),
    }
}

/// Rounds `x` to the nearest, and writes its words over the start of `into`. Integers must fit a byte.
#[inline(always)]
pub fn narrow<R: Rounding, const L: usize>(x: [f32; L], into: &mut [f32]) {
    let into = &mut into[..L / R::DOT.in_a_word()];
    #[allow(unused_unsafe, reason = "only x86 has intrinsics here")]
    // SAFETY: `enable` has found the instructions, and each result has as many words as are read.
    unsafe {
        match const { (R::DOT, L) } {
            #[cfg(target_arch = "x86_64")]
            (Dot::Bfloat16, _) => {
                into.copy_from_slice(&cast::<_, [f32; 8]>(&x86::_mm512_cvtneps_pbh(cast(&x))));
            }
            #[cfg(target_arch = "x86_64")]
            (_, 16) => {
                let bytes = x86::_mm512_cvtepi32_epi8(x86::_mm512_cvtps_epi32(cast(&x)));
                into.copy_from_slice(&cast::<_, [f32; 4]>(&bytes));
            }
            #[cfg(target_arch = "x86_64")]
            (_, 8) => {
                let [low, high]: [x86::__m128i; 2] = cast(&x86::_mm256_cvtps_epi32(cast(&x)));
                let shorts = x86::_mm_packs_epi32(low, high);
                into.copy_from_slice(&cast::<_, [f32; 2]>(&x86::_mm_packus_epi16(shorts, shorts)));
            }
            _ => into[0] = f32::from_le_bytes(from_fn(|at| x[at].round_ties_even() as i32 as u8)),
        }
    }
}
