//! Compiling one piece of code for each kind of vector instructions.
//!
//! The compiler vectorises plain loops well, but loses its way in a tile of many vectors. So the few
//! operations on those are spelled out here. Only code under [`with_vectors`] may use them, with its `L`.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;
use std::cell::Cell;
#[cfg(target_arch = "x86_64")]
use std::mem::transmute_copy as cast;

use super::math::{at_least, mul_add};

/// Runs `work` with vectors of `L` floats. It must be inlined, and so must all that it calls, or
/// that would be compiled without them. The processor must have them.
#[inline(always)]
pub fn with_vectors<const L: usize>(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    {
        #[inline(never)]
        #[target_feature(enable = "avx512f")]
        fn avx512(work: impl FnOnce()) {
            work();
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma")]
        fn avx2(work: impl FnOnce()) {
            work();
        }
        if L > 4 {
            assert!(has_vectors(L));
            // SAFETY: the processor has the instructions.
            return unsafe { if L == 16 { avx512(work) } else { avx2(work) } };
        }
    }
    #[inline(never)]
    fn plain(work: impl FnOnce()) {
        work();
    }
    plain(work);
}

/// Whether this processor has vectors of so many floats, with fused products and sums.
#[inline(always)]
pub fn has_vectors(lanes: usize) -> bool {
    match lanes {
        #[cfg(target_arch = "x86_64")]
        16 => is_x86_feature_detected!("avx512f"),
        #[cfg(target_arch = "x86_64")]
        8 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
        _ => lanes == 4,
    }
}

/// `factor * x + y`.
#[inline(always)]
pub fn scaled_sum<const L: usize>(factor: f32, x: [f32; L], y: [f32; L]) -> [f32; L] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: `with_vectors` has found the instructions, and their vectors are `L` floats.
    unsafe {
        match L {
            16 => return product_sum(cast(&x86::_mm512_set1_ps(factor)), x, y),
            8 => return product_sum(cast(&x86::_mm256_set1_ps(factor)), x, y),
            _ => {}
        }
    }
    product_sum([factor; L], x, y)
}

/// `a * b + c`.
#[inline(always)]
pub fn product_sum<const L: usize>(a: [f32; L], b: [f32; L], c: [f32; L]) -> [f32; L] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        match L {
            16 => return cast(&x86::_mm512_fmadd_ps(cast(&a), cast(&b), cast(&c))),
            8 => return cast(&x86::_mm256_fmadd_ps(cast(&a), cast(&b), cast(&c))),
            _ => {}
        }
    }
    std::array::from_fn(|lane| mul_add::<L>(a[lane], b[lane], c[lane]))
}

/// Raises each lane to at least `floor`, and keeps a NaN.
#[inline(always)]
pub fn raised<const L: usize>(x: [f32; L], floor: f32) -> [f32; L] {
    higher(x, [floor; L])
}

/// The higher in each lane. It keeps a NaN in `x`.
#[inline(always)]
pub fn higher<const L: usize>(x: [f32; L], y: [f32; L]) -> [f32; L] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        match L {
            16 => return cast(&x86::_mm512_max_ps(cast(&y), cast(&x))),
            8 => return cast(&x86::_mm256_max_ps(cast(&y), cast(&x))),
            _ => {}
        }
    }
    std::array::from_fn(|lane| at_least(x[lane], y[lane]))
}

/// The lower in each lane. It keeps a NaN in `x`.
#[inline(always)]
pub fn lower<const L: usize>(x: [f32; L], y: [f32; L]) -> [f32; L] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        match L {
            16 => return cast(&x86::_mm512_min_ps(cast(&y), cast(&x))),
            8 => return cast(&x86::_mm256_min_ps(cast(&y), cast(&x))),
            _ => {}
        }
    }
    std::array::from_fn(|lane| if y[lane] < x[lane] { y[lane] } else { x[lane] })
}

#[inline(always)]
pub fn highest_lane<const L: usize>(x: [f32; L]) -> f32 {
    #[cfg(target_arch = "x86_64")]
    if L == 16 {
        // SAFETY: as above.
        return unsafe { x86::_mm512_reduce_max_ps(cast(&x)) };
    }
    x.into_iter().fold(x[0], at_least)
}

/// Floats that are read and written as whole vectors.
#[inline(always)]
pub fn as_vectors<const L: usize>(floats: &[Cell<f32>]) -> &[Cell<[f32; L]>] {
    // SAFETY: the two have one layout, and both allow every float to change through a shared reference.
    unsafe { std::slice::from_raw_parts(floats.as_ptr().cast(), floats.len() / L) }
}

/// For a loop over vectors. The compiler would vectorise it once more, with slow gathers.
#[inline(always)]
pub fn one_at_a_time() {
    std::hint::black_box(());
}

/// Asks for the memory at `address` to be brought into the second cache.
#[inline(always)]
#[allow(unused_variables)]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it faults at no address.
    unsafe {
        x86::_mm_prefetch::<{ x86::_MM_HINT_T1 }>(address as *const i8);
    }
}
