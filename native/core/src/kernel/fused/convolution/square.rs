//! 3 by 3 convolutions with a quarter of the multiplications: Winograd's F(4, 3) along both axes.
//!
//! A tile of 6 by 6 pixels gives 4 by 4 results. The transforms take a polynomial at 0, ±A, ±B and
//! infinity, which round less than the usual ±1 and ±2.

use std::array::from_fn;
use std::f32::consts::{FRAC_1_SQRT_2 as A, SQRT_2 as B};

use super::super::vectors::scaled_sum;
use super::{Convolution, Output, Plane, Points, Sums};

pub const POINTS: usize = 36;

pub fn weights(weight: impl Fn([usize; 2]) -> f32) -> [f32; POINTS] {
    let at_points = |[first, middle, last]: [f64; 3]| {
        let (a, b) = (std::f64::consts::FRAC_1_SQRT_2, std::f64::consts::SQRT_2);
        let at =
            |point: f64, factor: f64| (first + middle * point + last * (point * point)) * factor;
        [first, at(a, -2.0 / 3.0), at(-a, -2.0 / 3.0), at(b, 1.0 / 6.0), at(-b, 1.0 / 6.0), last]
    };
    let rows: [_; 3] = from_fn(|y| at_points(from_fn(|x| weight([y, x]).into())));
    let columns: [_; 6] = from_fn(|x| at_points(from_fn(|y| rows[y][x])));
    from_fn(|point| columns[point % 6][point / 6] as f32)
}

#[inline(always)]
pub fn read<const L: usize>(call: &Convolution, places: &[[usize; 3]], points: &mut Points<L>) {
    for block in call.blocks::<L>() {
        for (tile, &[row, top, left]) in places.iter().enumerate() {
            let rows = rows_of_tile(call, &block.plane(row), [top, left]);
            for x in 0..6 {
                let column = to_points(from_fn(|y| rows[y][x]));
                for y in 0..6 {
                    points.set(y * 6 + x, tile, block.index, column[y]);
                }
            }
        }
    }
}

/// The six rows of pixels under a tile, each transformed.
#[inline(always)]
fn rows_of_tile<const L: usize>(
    call: &Convolution,
    plane: &Plane<L>,
    [top, left]: [usize; 2],
) -> [[[f32; L]; 6]; 6] {
    let ([_, _, height, width], mut rows) = (call.from, [[[0.0; L]; 6]; 6]);
    for (down, into) in rows.iter_mut().enumerate() {
        // What lies before the image wraps around, and so lies after it.
        let y = (top + down).wrapping_sub(call.settings.pads[0]);
        if y < height {
            let line = Plane { pixels: &plane.pixels[y * width..][..width], ..*plane };
            let mut pixels = [[0.0; L]; 6];
            for (across, pixel) in pixels.iter_mut().enumerate() {
                let x = (left + across).wrapping_sub(call.settings.pads[1]);
                if x < width {
                    *pixel = line.pixel(x);
                }
            }
            *into = to_points(pixels);
        }
    }
    rows
}

#[inline(always)]
pub fn finish<const L: usize>(
    call: &Convolution,
    block: usize,
    places: &[[usize; 3]],
    sums: Sums<L>,
    output: Output,
) {
    let [_, _, height, width] = call.to;
    for (tile, &[row, top, left]) in places.iter().enumerate() {
        let (sum, mut columns) = (sums.of::<POINTS>(tile), [[[0.0; L]; 4]; 6]);
        for (x, column) in columns.iter_mut().enumerate() {
            *column = from_points(from_fn(|y| sum(y * 6 + x)));
        }
        for y in 0..4.min(height - top) {
            let spots = [call.address::<L>(block, [row, top + y, left]), 1, 4.min(width - left)];
            call.write(block, from_points(from_fn(|x| columns[x][y])), spots, output);
        }
    }
}

#[inline(always)]
fn to_points<const L: usize>([d0, d1, d2, d3, d4, d5]: [[f32; L]; 6]) -> [[f32; L]; 6] {
    let (even_a, odd_a) = (scaled_sum(-2.0, d2, d4), scaled_sum(-2.0, d1, d3));
    let (even_b, odd_b) = (scaled_sum(-0.5, d2, d4), scaled_sum(-0.5, d1, d3));
    [
        scaled_sum(-2.5, d2, scaled_sum(1.0, d0, d4)),
        scaled_sum(A, odd_a, even_a),
        scaled_sum(-A, odd_a, even_a),
        scaled_sum(B, odd_b, even_b),
        scaled_sum(-B, odd_b, even_b),
        scaled_sum(-2.5, d3, scaled_sum(1.0, d1, d5)),
    ]
}

#[inline(always)]
fn from_points<const L: usize>([m0, m1, m2, m3, m4, m5]: [[f32; L]; 6]) -> [[f32; L]; 4] {
    let (even_a, odd_a) = (scaled_sum(1.0, m2, m1), scaled_sum(-1.0, m2, m1));
    let (even_b, odd_b) = (scaled_sum(1.0, m4, m3), scaled_sum(-1.0, m4, m3));
    [
        scaled_sum(1.0, even_b, scaled_sum(1.0, even_a, m0)),
        scaled_sum(B, odd_b, scaled_sum(A, odd_a, [0.0; L])),
        scaled_sum(2.0, even_b, scaled_sum(0.5, even_a, [0.0; L])),
        scaled_sum(2.0 * B, odd_b, scaled_sum(0.5 * A, odd_a, m5)),
    ]
}
