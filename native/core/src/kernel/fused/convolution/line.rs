//! Winograd's method along one axis, for a kernel of any size and dilation.
//!
//! Eight pixels in a line become eight points, and give `9 - taps` results. The kernel is cut into
//! *pieces* of so many taps, whose products are summed as the channels' are. The transforms take a
//! polynomial at 0, ±1, ±2, ±1/2 and infinity.

use std::array::from_fn;

use serde::{Deserialize, Serialize};

use super::super::vectors::scaled_sum;
use super::{Convolution, Output, Points, Sums};

pub const POINTS: usize = 8;
/// Each stands for itself and its negative.
const ROOTS: [f32; 3] = [1.0, 2.0, 0.5];

/// Each pair is down, then across.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Line {
    pub kernel: [usize; 2],
    pub dilations: [usize; 2],
    /// The axis along which it transforms.
    pub axis: usize,
    /// Those of a piece, from 3 to 7.
    pub taps: usize,
}

impl Line {
    pub(super) fn results(self) -> usize {
        POINTS + 1 - self.taps
    }

    pub(super) fn pieces(self) -> usize {
        self.kernel[1 - self.axis] * self.kernel[self.axis].div_ceil(self.taps)
    }

    /// The place in the kernel of a piece's tap. The last piece of a line may reach past its end.
    fn tap(self, piece: usize, tap: usize) -> [usize; 2] {
        let lines = self.kernel[1 - self.axis];
        from_fn(
            |axis| if axis == self.axis { piece / lines * self.taps + tap } else { piece % lines },
        )
    }

    pub(super) fn weights(self, piece: usize, weight: impl Fn([usize; 2]) -> f32) -> [f32; POINTS] {
        let taps: [f64; POINTS] = from_fn(|tap| {
            let place = self.tap(piece, tap);
            let is_inside = tap < self.taps && place[self.axis] < self.kernel[self.axis];
            if is_inside { weight(place).into() } else { 0.0 }
        });
        from_fn(|point| match point {
            0 => -taps[0] as f32,
            7 => taps[self.taps - 1] as f32,
            _ => {
                let (root, [sum, product]) = (ROOTS[(point - 1) / 2], others((point - 1) / 2));
                let x = f64::from(if point % 2 == 1 { root } else { -root });
                let slope = 2.0 * x * x * (x.powi(4) - f64::from(sum) * x * x + f64::from(product));
                (taps.iter().rfold(0.0, |all, tap| all * x + tap) / slope) as f32
            }
        })
    }

    #[inline(always)]
    pub(super) fn read<const L: usize>(
        self,
        call: &Convolution,
        places: &[[usize; 3]],
        points: &mut Points<L>,
    ) {
        let [_, channels, height, width] = call.from;
        let steps: [usize; 2] =
            from_fn(|axis| usize::from(axis == self.axis) * self.dilations[axis]);
        for block in call.blocks::<L>() {
            for piece in 0..self.pieces() {
                // What lies before the image wraps around, and so lies after it.
                let tap = self.tap(piece, 0);
                let [down, across]: [usize; 2] = from_fn(|axis| {
                    (tap[axis] * self.dilations[axis]).wrapping_sub(call.settings.pads[axis])
                });
                for (tile, &[row, top, left]) in places.iter().enumerate() {
                    let (plane, mut pixels) = (block.plane(row), [[0.0; L]; POINTS]);
                    for at in 0..POINTS {
                        let y = (top + at * steps[0]).wrapping_add(down);
                        let x = (left + at * steps[1]).wrapping_add(across);
                        if y < height && x < width {
                            pixels[at] = plane.pixel(y * width + x);
                        }
                    }
                    let found = to_points(pixels);
                    for point in 0..POINTS {
                        points.set(point, tile, piece * channels / L + block.index, found[point]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn finish<const L: usize>(
        self,
        call: &Convolution,
        block: usize,
        places: &[[usize; 3]],
        sums: Sums<L>,
        output: Output,
    ) {
        let (dilation, length) = (self.dilations[self.axis], call.to[2 + self.axis]);
        let step = if self.axis == 0 { dilation * call.to[3] } else { dilation };
        for (tile, place) in places.iter().enumerate() {
            let count = length.saturating_sub(place[1 + self.axis]).div_ceil(dilation);
            let spots = [call.address::<L>(block, *place), step, count.min(self.results())];
            call.write(block, from_points(sums.of::<POINTS>(tile), self.results()), spots, output);
        }
    }
}

/// The sum and the product of the squares of the two other roots.
#[inline(always)]
fn others(root: usize) -> [f32; 2] {
    let (a, b) = (ROOTS[(root + 1) % 3], ROOTS[(root + 2) % 3]);
    [a * a + b * b, a * a * b * b]
}

#[inline(always)]
fn to_points<const L: usize>(d: [[f32; L]; POINTS]) -> [[f32; L]; POINTS] {
    let mut points = [[0.0; L]; POINTS];
    for (point, first) in [(0, 0), (7, 1)] {
        let (outer, inner) = (
            scaled_sum(-1.0, d[first], d[first + 6]),
            scaled_sum(-1.0, d[first + 4], d[first + 2]),
        );
        points[point] = scaled_sum(5.25, inner, outer);
    }
    for root in 0..3 {
        let [sum, product] = others(root);
        let even = scaled_sum(product, d[2], scaled_sum(-sum, d[4], d[6]));
        let odd = scaled_sum(product, d[1], scaled_sum(-sum, d[3], d[5]));
        points[2 * root + 1] = scaled_sum(ROOTS[root], odd, even);
        points[2 * root + 2] = scaled_sum(-ROOTS[root], odd, even);
    }
    points
}

/// Only the first `count` are results.
#[inline(always)]
fn from_points<const L: usize>(sum: impl Fn(usize) -> [f32; L], count: usize) -> [[f32; L]; 6] {
    let mut results = [[0.0; L]; 6];
    results[0] = sum(0);
    for at in 1..6 {
        if at + 1 == count {
            results[at] = sum(7);
        }
    }
    for root in 0..3 {
        let (plus, minus) = (sum(2 * root + 1), sum(2 * root + 2));
        let (terms, mut power) =
            ([scaled_sum(1.0, minus, plus), scaled_sum(-1.0, minus, plus)], 1.0);
        for at in 0..6 {
            results[at] = scaled_sum(power, terms[at % 2], results[at]);
            power *= ROOTS[root];
        }
    }
    results
}
