//! Dense convolutions of any shape, in 8-bit integers.
//!
//! An image's result is cut into *bands* of lines, by its size alone. The pixels under a band are
//! rounded together, channels last and with their padding, so a tile reads its windows in place.
//!
//! A channel's mean often dwarfs its spread, and the weights' rounding errors would then shift a
//! whole band. So the band's mean is multiplied by those errors, and added.

use std::array::from_fn;
use std::ops::Range as Span;

use serde::{Deserialize, Serialize};

use super::super::product::{Matrix, ROWS, tile_product, vectors};
use super::super::rounded::{
    Dot, Instructions, Range, Rounding, Steps, Weights, narrow, widen, with_dot,
};
use super::super::vectors::{prefetch, product_sum, scaled_sum};
use super::super::{Call, OTHER_SHAPES, Operand, Outcome, Output, room};
use super::{Convolution, Settings};

/// A band reads about so many floats, twice, so they should stay in the second cache.
const BAND_FLOATS: usize = 64 << 10;
/// With fewer pixels, a part would mostly wait for its weights.
const BAND_PIXELS: (usize, usize) = (196, 1024);

/// Each array is for the height and the width.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Window {
    pub kernel: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
}

impl Window {
    fn reach(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis]
    }

    /// From one rounded pixel to the next in the image. A kernel of 1 reads none in between.
    fn skip(&self, axis: usize) -> usize {
        if self.kernel[axis] == 1 { self.strides[axis] } else { 1 }
    }

    /// The rounded pixels under so many `results`.
    fn span(&self, axis: usize, results: usize) -> usize {
        (results - 1) * self.strides[axis] / self.skip(axis) + self.reach(axis) + 1
    }
}

pub struct Rounded<'a> {
    call: Convolution<'a>,
    window: Window,
    dot: Dot,
    weights: Weights<'a>,
    errors: Weights<'a>,
    factors: &'a [f32],
    /// The lines in a band, and the bands in a part.
    lines: usize,
    in_a_part: usize,
    /// The words from one rounded pixel to the next.
    pitch: usize,
    /// Where each unbroken run of a window's words starts.
    runs: Vec<usize>,
}

/// A band that has been rounded.
struct Band<'a> {
    row: usize,
    lines: Span<usize>,
    steps: Steps,
    mean: &'a [f32],
    pixels: &'a [f32],
}

impl<'a> Rounded<'a> {
    pub fn new(
        settings: &'a Settings,
        window: Window,
        dot: Dot,
        inputs: &'a [Operand<'a>],
    ) -> Outcome<Self> {
        let call =
            Convolution::new(settings, inputs, from_fn(|axis| window.reach(axis)), window.strides)?;
        let (channels, [_, outputs, height, width]) = (call.from[1], call.to);
        let (mut all, [down, across]) = (call.weights, window.kernel);
        let mut take =
            |depth| Weights::take(&mut all, dot, [depth, depth, outputs]).ok_or(OTHER_SHAPES);
        let (weights, errors) = (take(down * across * channels)?, take(channels)?);
        if all.len() != channels {
            return Err(OTHER_SHAPES.into());
        }
        let pixels = (BAND_FLOATS / channels).clamp(BAND_PIXELS.0, BAND_PIXELS.1);
        // The lines that two bands share are rounded twice.
        let most = pixels.div_ceil(width).max(4 * window.reach(0) / window.strides[0]);
        let lines = height.div_ceil(height.div_ceil(most));
        let in_a_part = BAND_PIXELS.0.div_ceil(lines * width).min(ROWS);
        let is_unbroken = across > 1 && window.dilations[1] == 1;
        // A multiple of 1,024 bytes would put a channel of all pixels into a few sets of the cache.
        let pitch = channels / 4 + if !is_unbroken && channels % 256 == 0 { 16 } else { 0 };
        let taps = (0..down * across).step_by(if is_unbroken { across } else { 1 });
        let start = |tap: usize| {
            tap / across * window.dilations[0] * window.span(1, width)
                + tap % across * window.dilations[1]
        };
        let runs = taps.map(|tap| start(tap) * pitch).collect();
        Ok(Self { call, window, dot, weights, errors, factors: all, lines, in_a_part, pitch, runs })
    }

    fn bands(&self) -> usize {
        self.call.to[0] * self.call.to[2].div_ceil(self.lines)
    }

    /// A band's row of the batch, and its lines.
    fn place(&self, band: usize) -> (usize, Span<usize>) {
        let (height, in_a_row) = (self.call.to[2], self.call.to[2].div_ceil(self.lines));
        let top = band % in_a_row * self.lines;
        (band / in_a_row, top..height.min(top + self.lines))
    }

    /// The rounded pixels of a band that lie in the image, along an axis, and where the first one does.
    fn inside(&self, axis: usize, results: Span<usize>) -> (Span<usize>, usize) {
        let (skip, pad) = (self.window.skip(axis), self.call.settings.pads[axis]);
        let origin = results.start * self.window.strides[axis];
        let before = |edge: usize| {
            edge.saturating_sub(origin).div_ceil(skip).min(self.window.span(axis, results.len()))
        };
        let inside = before(pad)..before(pad + self.call.from[2 + axis]);
        (inside.clone(), (origin + inside.start * skip).saturating_sub(pad))
    }

    #[inline(always)]
    fn round<'s, R: Rounding, const L: usize>(
        &self,
        band: usize,
        words: &'s mut [f32],
        sums: &mut [[f32; L]],
    ) -> Band<'s> {
        let ((row, lines), width, pitch) = (self.place(band), self.call.to[3], self.pitch);
        let ((down, y), (across, x)) = (self.inside(0, lines.clone()), self.inside(1, 0..width));
        let spans = [self.window.span(0, lines.len()), self.window.span(1, width)];
        let (skip, factors) = (self.window.skip(1), self.factors.as_chunks::<L>().0);
        let first_of = |line: usize| (y + line * self.window.skip(0)) * self.call.from[3] + x;
        // Whole lines with no padding between them are read as one.
        let is_whole = across.len() == spans[1] && first_of(1) == first_of(0) + across.len() * skip;
        let (count, length) = match across.len() {
            0 => (0, 0),
            length if is_whole => (down.len().min(1), down.len() * length),
            length => (down.len(), length),
        };

        let mut range = Range::<L>::ZERO;
        for block in self.call.blocks::<L>() {
            let (plane, mut own, mut sum) = (block.plane(row), Range::<L>::ZERO, [0.0; L]);
            for line in 0..count {
                plane.each(
                    [first_of(line), skip, length],
                    #[inline(always)]
                    |_, pixel| {
                        own.join(Range(pixel, pixel));
                        sum = scaled_sum(1.0, pixel, sum);
                    },
                );
            }
            let factor = factors[block.index];
            range.join(Range(
                product_sum(own.0, factor, [0.0; L]),
                product_sum(own.1, factor, [0.0; L]),
            ));
            sums[block.index] = sum;
        }

        let (steps, (mean, pixels)) = (range.steps(R::DOT), words.split_at_mut(pitch));
        let padding = f32::from_le_bytes([steps.zero as i32 as u8; 4]);
        for (line, words) in pixels.chunks_mut(spans[1] * pitch).take(spans[0]).enumerate() {
            let inside = if down.contains(&line) { across.clone() } else { 0..0 };
            words[..inside.start * pitch].fill(padding);
            words[inside.end * pitch..].fill(padding);
        }
        let (zero, share) = ([steps.zero; L], ((spans[0] * spans[1]) as f32).recip());
        for block in self.call.blocks::<L>() {
            let (plane, place) = (block.plane(row), block.index * L / 4);
            let factor = scaled_sum(steps.size.recip(), factors[block.index], [0.0; L]);
            narrow::<R, L>(
                product_sum(scaled_sum(share, sums[block.index], [0.0; L]), factor, zero),
                &mut mean[place..],
            );
            for line in 0..count {
                let into =
                    &mut pixels[((down.start + line) * spans[1] + across.start) * pitch + place..];
                plane.each(
                    [first_of(line), skip, length],
                    #[inline(always)]
                    |at, pixel| {
                        narrow::<R, L>(product_sum(pixel, factor, zero), &mut into[at * pitch..]);
                    },
                );
            }
        }
        Band { row, lines, steps, mean, pixels }
    }

    /// Asks for the places of a tile's results in `V` blocks, and for their residual.
    #[inline(always)]
    fn fetch<const L: usize, const V: usize>(&self, start: usize, output: Output) {
        let (plane, vector) = (self.call.to[2] * self.call.to[3], size_of::<[f32; L]>());
        let residual = self.call.residual.map(|own| own.as_ptr() as usize);
        for all in [Some(output.as_ptr() as usize), residual].into_iter().flatten() {
            for block in 0..V {
                let first = all + (start + block * plane) * vector;
                (0..ROWS * vector).step_by(64).for_each(|at| prefetch(first + at));
            }
        }
    }

    #[inline(always)]
    fn run_with<R: Rounding, const L: usize>(
        &self,
        part: usize,
        output: Output,
        scratch: &mut Vec<f32>,
    ) {
        let (own, width) =
            (part * self.in_a_part..self.bands().min((part + 1) * self.in_a_part), self.call.to[3]);
        let (span, strides) = (self.window.span(1, width), self.window.strides);
        let words = (1 + self.window.span(0, self.lines) * span) * self.pitch;
        let [all, sums] = room(scratch, [own.len() * words, self.call.from[1]]);
        let mut bands = Vec::with_capacity(own.len());
        for (band, words) in own.zip(all.chunks_mut(words)) {
            bands.push(self.round::<R, L>(band, words, sums.as_chunks_mut().0));
        }
        // Where each result's window starts.
        let [down, across] = from_fn(|axis| strides[axis] / self.window.skip(axis) * self.pitch);
        let mut starts = Vec::with_capacity(self.lines * width);
        for y in 0..self.lines {
            starts.extend((0..width).map(|x| y * span * down + x * across));
        }
        let errors = self.errors.words.panels::<L>().map(|(_, panel)| panel);
        for ((column, panel), errors) in self.weights.words.panels::<L>().zip(errors) {
            let panels = [panel, errors];
            match panel.columns() / L {
                1 => self.by_tiles::<R, L, 1>(column, panels, &bands, &starts, output),
                2 => self.by_tiles::<R, L, 2>(column, panels, &bands, &starts, output),
                3 => self.by_tiles::<R, L, 3>(column, panels, &bands, &starts, output),
                _ => self.by_tiles::<R, L, 4>(column, panels, &bands, &starts, output),
            }
        }
    }

    /// Writes the `V` blocks of results from the channel `column` on.
    #[inline(always)]
    fn by_tiles<R: Rounding, const L: usize, const V: usize>(
        &self,
        column: usize,
        panels: [Matrix; 2],
        bands: &[Band],
        starts: &[usize],
        output: Output,
    ) {
        let [words, errors] =
            [vectors::<L, V>(panels[0].values), vectors::<L, V>(panels[1].values)];
        let own = |all| vectors::<L, V>(all)[0];
        let [scales, sums] =
            [own(&self.weights.scales[column..]), own(&self.weights.sums[column..])];
        let [error_scales, error_sums] =
            [own(&self.errors.scales[column..]), own(&self.errors.sums[column..])];
        let (zeros, width) = ([[[0.0; L]; V]; ROWS], self.call.to[3]);
        let means = from_fn(|at| bands[at.min(bands.len() - 1)].mean);
        let shifts =
            tile_product::<R, L, V>(means, errors, zeros, [errors.as_ptr_range().end as usize, 64]);
        // Between them, the tiles fetch the next panel.
        let step =
            (size_of::<[[f32; L]; V]>() / (bands.len() * starts.len().div_ceil(ROWS))).min(64);
        let (mut ahead, run) = (words.as_ptr_range().end as usize, words.len() / self.runs.len());
        for (band, shift) in bands.iter().zip(shifts) {
            let (Steps { size, zero }, [mut scale, mut term]) = (band.steps, [[[0.0; L]; V]; 2]);
            for block in 0..V {
                scale[block] = scaled_sum(size, scales[block], [0.0; L]);
                let whole = scaled_sum(-zero, error_sums[block], widen::<R, L>(shift[block]));
                let of_zero =
                    product_sum(scaled_sum(-zero, sums[block], [0.0; L]), scale[block], [0.0; L]);
                term[block] =
                    scaled_sum(size, product_sum(whole, error_scales[block], [0.0; L]), of_zero);
            }
            let first = self.call.address::<L>(column / L, [band.row, band.lines.start, 0]);
            for (tile, starts) in starts[..band.lines.len() * width].chunks(ROWS).enumerate() {
                self.fetch::<L, V>(first + (tile + 2) * ROWS, output);
                let mut sums = zeros;
                for (index, offset) in self.runs.iter().enumerate() {
                    let mut windows = [&[][..]; ROWS];
                    for at in 0..ROWS {
                        windows[at] = &band.pixels[starts[at.min(starts.len() - 1)] + offset..];
                    }
                    sums = tile_product::<R, L, V>(
                        windows,
                        &words[index * run..][..run],
                        sums,
                        [ahead, step],
                    );
                    ahead += run * step;
                }
                for block in 0..V {
                    let mut results = [[0.0; L]; ROWS];
                    for at in 0..ROWS {
                        results[at] =
                            product_sum(widen::<R, L>(sums[at][block]), scale[block], term[block]);
                    }
                    let start = first + block * self.call.to[2] * width + tile * ROWS;
                    // A whole tile has code of its own, with no test for each pixel.
                    match starts.len() {
                        ROWS => {
                            self.call.write(column / L + block, results, [start, 1, ROWS], output)
                        }
                        count => {
                            self.call.write(column / L + block, results, [start, 1, count], output)
                        }
                    }
                }
            }
        }
    }
}

impl Call for Rounded<'_> {
    fn shapes(&self) -> Vec<Vec<usize>> {
        vec![self.call.to.to_vec()]
    }

    fn parts(&self) -> usize {
        self.bands().div_ceil(self.in_a_part)
    }

    #[inline(always)]
    fn run<const L: usize>(&self, part: usize, outputs: &[Output], scratch: &mut Vec<f32>) {
        with_dot!(self.dot, L, R => if const { R::DOT.is_integer() && L > 4 } {
            self.run_with::<R, L>(part, outputs[0], scratch);
        });
    }
}
