//! 1 by 1 convolutions. A tile is a pixel, and is its own point.

use std::ops::Range;

use super::super::vectors::one_at_a_time;
use super::{Convolution, Output, Points, Sums};

/// The most pixels in a group.
pub const GROUP_TILES: usize = 96;
/// So many results are written at once.
const RUN: usize = 12;

/// Cuts `tiles` where a row of the batch ends: each row, its pixels, and the first one's place in `tiles`.
#[inline(always)]
fn by_row(
    call: &Convolution,
    tiles: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
    let pixels = call.to[2] * call.to[3];
    (tiles.start / pixels..tiles.end.div_ceil(pixels)).map(move |row| {
        let own = tiles.start.max(row * pixels)..tiles.end.min((row + 1) * pixels);
        (row, own.start - row * pixels..own.end - row * pixels, own.start - tiles.start)
    })
}

#[inline(always)]
pub fn read<const L: usize>(call: &Convolution, tiles: Range<usize>, points: &mut Points<L>) {
    for (row, pixels, first) in by_row(call, tiles) {
        for block in call.blocks::<L>() {
            let plane = block.plane(row);
            for (tile, pixel) in (first..).zip(pixels.clone()) {
                one_at_a_time();
                points.set(0, tile, block.index, plane.pixel(pixel));
            }
        }
    }
}

#[inline(always)]
pub fn finish<const L: usize>(
    call: &Convolution,
    block: usize,
    tiles: Range<usize>,
    sums: Sums<L>,
    output: Output,
) {
    for (row, pixels, first) in by_row(call, tiles) {
        let start = call.address::<L>(block, [row, 0, pixels.start]);
        for done in (0..pixels.len()).step_by(RUN) {
            let (count, mut run) = (RUN.min(pixels.len() - done), [[0.0; L]; RUN]);
            for at in 0..RUN {
                run[at] = sums.of::<1>(first + done + at.min(count - 1))(0);
            }
            call.write(block, run, [start + done, 1, count], output);
        }
    }
}
