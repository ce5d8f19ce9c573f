//! Functions of one float, with no branch or call, so that loops over them become vector code.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use serde::{Deserialize, Serialize};

use super::vectors::{one_at_a_time, with_vectors};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Activation {
    Relu,
    Relu6,
    LeakyRelu(f32),
    Tanh,
    /// `relu6(x + 3) / 6`.
    HardSigmoid,
    /// `x * HardSigmoid(x)`.
    HardSwish,
    Sigmoid,
    /// `x * sigmoid(factor * x)`.
    Swish(f32),
    Gelu,
    TanhGelu,
    /// GELU to within 5e-4, in half the time, for layers of few bits.
    RoughGelu,
}

/// `(exp(r) - 1 - r) / r²` for `|r| <= ln(2) / 2`, the constant first. A least-squares fit.
const EXP_TERMS: [f32; 5] = [0.5, 0.16666576, 0.041666463, 0.008363186, 0.0013933658];
/// The logarithm of the normal distribution's tail, fitted up to 6 so that GELU is off by under 1e-7.
#[rustfmt::skip]
const TAIL_TERMS: [f32; 9] = [
    -0.69314706, -0.79789114, -0.3182477, -0.03655145, 0.0051417267, -0.0002863705, -4.972994e-5,
    1.0828815e-5, -6.268247e-7,
];
/// The fit keeps falling, and here its exponential is 0.
const LONGEST_TAIL: f32 = 13.0;
/// The normal distribution less a half, over `x`, in powers of `x²`. It is fitted to reach 1 at the end.
#[rustfmt::skip]
const ROUGH_TERMS: [f32; 7] = [
    0.398433, -0.065284885, 0.009100019, -0.0008848247, 5.5728397e-05, -2.0176562e-06, 3.1581045e-08,
];
const ROUGH_END: f32 = 3.8;

macro_rules! each {
    ($x:ident in $values:ident => $result:expr) => {
        for vector in $values.as_chunks_mut::<L>().0 {
            one_at_a_time();
            for lane in vector {
                let $x = *lane;
                *lane = $result;
            }
        }
    };
}

/// Applies `activation` to whole vectors.
#[inline(always)]
pub fn activate<const L: usize>(activation: Option<Activation>, values: &mut [f32]) {
    if let Some(activation) = activation {
        with_vectors::<L>(
            #[inline(always)]
            || bend::<L>(activation, values),
        );
    }
}

#[inline(always)]
fn bend<const L: usize>(activation: Activation, values: &mut [f32]) {
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    match activation {
        Activation::Relu => each!(x in values => at_least(x, 0.0)),
        Activation::Relu6 => each!(x in values => x.clamp(0.0, 6.0)),
        Activation::LeakyRelu(slope) => each!(x in values => if x < 0.0 { x * slope } else { x }),
        Activation::Tanh => each!(x in values => tanh::<L>(x)),
        Activation::HardSigmoid => each!(x in values => (x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0)),
        Activation::HardSwish => each!(x in values => x * (x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0)),
        Activation::Sigmoid => each!(x in values => 1.0 / (1.0 + exp::<L>(-x))),
        Activation::Swish(factor) => each!(x in values => x / (1.0 + exp::<L>(-factor * x))),
        Activation::Gelu => each!(x in values => gelu::<L>(x)),
        Activation::RoughGelu => each!(x in values => {
            let near = x.clamp(-ROUGH_END, ROUGH_END);
            at_least(x, -ROUGH_END) * mul_add::<L>(near, polynomial::<L>(&ROUGH_TERMS, near * near), 0.5)
        }),
        Activation::TanhGelu => each!(x in values => {
            x / (1.0 + exp::<L>(x * mul_add::<L>(x * x, -SLOPE * 0.044715, -SLOPE)))
        }),
    }
}

/// Replaces whole vectors by their exponentials.
#[inline(always)]
pub fn exponentiate<const L: usize>(values: &mut [f32]) {
    each!(x in values => exp::<L>(x));
}

/// Joins a `term` of each of the values, from `start`, which must change nothing.
#[inline(always)]
pub fn reduce<const L: usize>(
    values: &[f32],
    start: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((vectors, rest), mut lanes) = (values.as_chunks::<L>(), [start; L]);
    for vector in vectors {
        one_at_a_time();
        for lane in 0..L {
            lanes[lane] = join(lanes[lane], term(vector[lane]));
        }
    }
    // Else the compiler would split the loop's vectors as they are split below.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..if half < L { half } else { 0 } {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    rest.iter().fold(lanes[0], |all, x| join(all, term(*x)))
}

/// Replaces each of `values` by a function of it and of the items at its place in the `others`.
#[inline(always)]
pub fn combine<const L: usize>(
    values: &mut [f32],
    others: [&[f32]; 2],
    join: impl Fn(f32, f32, f32) -> f32,
) {
    let others = others[0].as_chunks::<L>().0.iter().zip(others[1].as_chunks::<L>().0);
    for (vector, (&a, &b)) in values.as_chunks_mut::<L>().0.iter_mut().zip(others) {
        one_at_a_time();
        for lane in 0..L {
            vector[lane] = join(vector[lane], a[lane], b[lane]);
        }
    }
}

/// `factor * x + term` for whole vectors.
#[inline(always)]
pub fn scale_and_shift<const L: usize>(values: &mut [f32], factor: f32, term: f32) {
    each!(x in values => mul_add::<L>(factor, x, term));
}

/// `a * b + c`. An x86 processor without AVX2 would call a function to round that only once.
#[inline(always)]
pub fn mul_add<const L: usize>(a: f32, b: f32, c: f32) -> f32 {
    if L > 4 || cfg!(target_arch = "aarch64") { a.mul_add(b, c) } else { a * b + c }
}

/// Unlike `f32::max`, it is one instruction, and keeps a NaN in `x`.
#[inline(always)]
pub fn at_least(x: f32, bound: f32) -> f32 {
    if bound > x { bound } else { x }
}

/// It is 0 below -87.7, and infinite above 88.4.
#[inline(always)]
fn exp<const L: usize>(x: f32) -> f32 {
    let (power, rest) = split_exp::<L>(x.clamp(-88.0, 89.0));
    power * (rest + 1.0)
}

/// A power of two, and `exp(x) / power - 1`.
#[inline(always)]
fn split_exp<const L: usize>(x: f32) -> (f32, f32) {
    // A sum with this is a whole number, whose last bits are a float's exponent.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // The first part has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let rounded = mul_add::<L>(x, LOG2_E, ROUNDER);
    let halvings = ROUNDER - rounded;
    let r = mul_add::<L>(halvings, LN_2[1], mul_add::<L>(halvings, LN_2[0], x));
    let rest = mul_add::<L>(r * r, polynomial::<L>(&EXP_TERMS, r), r);
    (f32::from_bits(rounded.to_bits() << 23), rest)
}

#[inline(always)]
fn tanh<const L: usize>(x: f32) -> f32 {
    let (power, rest) = split_exp::<L>((x + x).clamp(-40.0, 40.0));
    let growth = mul_add::<L>(power, rest, power - 1.0);
    growth / (growth + 2.0)
}

#[inline(always)]
fn gelu<const L: usize>(x: f32) -> f32 {
    let distance = if x.abs() > LONGEST_TAIL { LONGEST_TAIL } else { x.abs() };
    mul_add::<L>(-distance, exp::<L>(polynomial::<L>(&TAIL_TERMS, distance)), at_least(x, 0.0))
}

#[inline(always)]
fn polynomial<const L: usize>(terms: &[f32], x: f32) -> f32 {
    let mut sum = terms[terms.len() - 1];
    for power in (0..terms.len() - 1).rev() {
        sum = mul_add::<L>(sum, x, terms[power]);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both(activation: Activation, x: f32) -> [f32; 2] {
        let (mut fused, mut plain) = ([x; 8], [x; 4]);
        bend::<8>(activation, &mut fused);
        bend::<4>(activation, &mut plain);
        [fused[0], plain[0]]
    }

    #[test]
    fn small_results_keep_their_digits_and_huge_inputs_saturate() {
        let mut random = fastrand::Rng::with_seed(0);
        let sizes = (0..2000).map(|_| (random.f32() * 24.0 - 20.0).exp()).chain([0.0, 1e4, 1e30]);
        for x in sizes.flat_map(|size| [size, -size]) {
            let (tanh, sigmoid) = (f64::from(x).tanh(), 1.0 / (1.0 + f64::from(-x).exp()));
            for (activation, exact) in [(Activation::Tanh, tanh), (Activation::Sigmoid, sigmoid)] {
                for found in both(activation, x) {
                    let error = (f64::from(found) - exact).abs();
                    assert!(error <= 4e-7 * exact.abs(), "{activation:?} of {x}: {found}");
                }
            }
        }
        for x in (-800..800).map(|step| step as f32 / 100.0) {
            let [rough, exact] = [Activation::RoughGelu, Activation::Gelu].map(|own| both(own, x));
            assert!(rough.iter().all(|found| (found - exact[0]).abs() < 5e-4), "{x}");
        }
        for activation in [Activation::Gelu, Activation::TanhGelu, Activation::Swish(1.0)] {
            assert_eq!([both(activation, -1e30), both(activation, 1e30)], [[0.0; 2], [1e30; 2]]);
            assert!(both(activation, f32::NAN).iter().all(|found| found.is_nan()));
        }
    }
}
