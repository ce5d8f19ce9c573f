//! Dense convolutions with a stride of 1.
//!
//! The result is cut into tiles. The pixels under a tile become a few *points*, each point of many
//! tiles is multiplied by its own matrix, and a tile's sums become its results. A [`Method`] says how.
//!
//! Images are `[rows, channels / block, height, width, block]`, so a block of channels is one vector.
//! The inputs are the weights from [`Method::pack`], a bias, perhaps a residual, perhaps a scale and a
//! shift for the image, and then the image, in parts that are joined along its channels.

mod line;
mod point;
mod square;
#[cfg(test)]
mod tests;
mod views;

use std::array::from_fn;
use std::ops::Range;

pub use line::Line;
use serde::{Deserialize, Serialize};

use self::views::{Block, Plane, Points, Sums};
use super::math::{Activation, activate};
use super::product::ROWS as TILES_AT_ONCE;
use super::vectors::{as_vectors, raised, scaled_sum};
use super::{Call, OTHER_SHAPES, Operand, Outcome, Output, room};

/// A group's points take about so many floats, to stay in the second cache.
const GROUP_FLOATS: usize = 96 << 10;
/// With fewer tiles, a group would mostly wait for its weights.
const GROUP_TILES: (usize, usize) = (24, 48);
/// The most blocks in a panel.
const WIDEST: usize = 4;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Method {
    /// For a kernel of 1 by 1, with no pads.
    Point,
    Line(Line),
    /// For a kernel of 3 by 3, with no dilation.
    Square,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Settings {
    pub method: Method,
    /// The zeros above the image, to its left, below it and to its right.
    pub pads: [usize; 4],
    pub prelude: Option<Prelude>,
    pub has_residual: bool,
    pub activation: Option<Activation>,
}

/// Each channel is scaled and shifted as it is read. The scale is for all rows, or each has its own.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Prelude {
    pub has_relu: bool,
}

impl Method {
    pub fn points(self) -> usize {
        match self {
            Self::Point => 1,
            Self::Line(_) => line::POINTS,
            Self::Square => square::POINTS,
        }
    }

    /// How many times a tile reads each channel.
    pub fn pieces(self) -> usize {
        if let Self::Line(line) = self { line.pieces() } else { 1 }
    }

    /// The tiles down and across a result of this height and width.
    pub fn tiles(self, sizes: [usize; 2]) -> [usize; 2] {
        from_fn(|axis| {
            let (count, step) = self.spread(axis);
            sizes[axis].div_ceil(count * step) * step
        })
    }

    /// A tile's count of results along an axis, and the step between them.
    fn spread(self, axis: usize) -> (usize, usize) {
        match self {
            Self::Line(line) if line.axis == axis => (line.results(), line.dilations[axis]),
            Self::Square => (4, 1),
            _ => (1, 1),
        }
    }

    /// How far the kernel's last tap lies from its first.
    fn reach(self, axis: usize) -> usize {
        match self {
            Self::Point => 0,
            Self::Line(line) => (line.kernel[axis] - 1) * line.dilations[axis],
            Self::Square => 2,
        }
    }

    /// Writes `[panels, points, pieces, inputs, panel]` over `all`. Both counts of channels are whole
    /// blocks, and `weight` is given a tap's row and column, an input and an output.
    pub fn pack(
        self,
        all: &mut [f32],
        [block, inputs, outputs]: [usize; 3],
        weight: impl Fn([usize; 2], usize, usize) -> f32,
    ) {
        let (points, depth) = (self.points(), self.pieces() * inputs);
        for blocks in panels(block, outputs) {
            let (first, width) = (blocks.start * block, blocks.len() * block);
            let (all, mut lanes) = (&mut all[first * points * depth..], vec![0.0; width * points]);
            for row in 0..depth {
                let (piece, input) = (row / inputs, row % inputs);
                for (lane, into) in lanes.chunks_mut(points).enumerate() {
                    let tap = |place| weight(place, input, first + lane);
                    match self {
                        Self::Point => into[0] = tap([0, 0]),
                        Self::Line(line) => into.copy_from_slice(&line.weights(piece, tap)),
                        Self::Square => into.copy_from_slice(&square::weights(tap)),
                    }
                }
                for point in 0..points {
                    let into = &mut all[(point * depth + row) * width..][..width];
                    into.iter_mut()
                        .zip(lanes.chunks(points))
                        .for_each(|(to, own)| *to = own[point]);
                }
            }
        }
    }
}

/// The blocks of `outputs` channels that each product computes. A narrow one is slow, so they are alike.
fn panels(block: usize, outputs: usize) -> impl Iterator<Item = Range<usize>> {
    let blocks = outputs / block;
    let count = blocks.div_ceil(if block == 16 { WIDEST } else { 2 });
    (0..count).map(move |panel| panel * blocks / count..(panel + 1) * blocks / count)
}

pub(super) struct Convolution<'a> {
    settings: &'a Settings,
    parts: &'a [Operand<'a>],
    /// Each is rows, channels, height and width.
    from: [usize; 4],
    to: [usize; 4],
    weights: &'a [f32],
    bias: &'a [f32],
    residual: Option<&'a [f32]>,
    /// Both are empty without a prelude.
    scale: &'a [f32],
    shift: &'a [f32],
}

impl<'a> Convolution<'a> {
    pub fn new(settings: &'a Settings, inputs: &'a [Operand<'a>]) -> Outcome<Self> {
        let [weights, bias, rest @ ..] = inputs else { return Err(OTHER_SHAPES.into()) };
        let (residual, rest) = rest.split_at(usize::from(settings.has_residual));
        let (prelude, parts) = rest.split_at(if settings.prelude.is_some() { 2 } else { 0 });
        let [scale, shift] = from_fn(|at| prelude.get(at).map_or(&[][..], |own| own.floats));
        let mut from: [usize; 4] = parts[0].shape[..].try_into().map_err(|_| OTHER_SHAPES)?;
        from[1] = parts.iter().map(|part| part.shape[1]).sum();
        let Settings { method, pads, .. } = *settings;
        let [height, width] = from_fn(|axis| {
            (pads[axis] + from[2 + axis] + pads[2 + axis]).saturating_sub(method.reach(axis))
        });
        let to = [from[0], bias.floats.len(), height, width];
        if to.contains(&0)
            || weights.floats.len() != method.points() * method.pieces() * from[1] * to[1]
            || parts.iter().any(|part| part.shape != [from[0], part.shape[1], from[2], from[3]])
            || residual.iter().any(|added| added.shape != to)
            || ![0, from[1], from[0] * from[1]].contains(&scale.len())
        {
            return Err("an image is too small, or its size is not that of another".into());
        }
        let residual = residual.first().map(|added| added.floats);
        let (weights, bias) = (weights.floats, bias.floats);
        Ok(Self { settings, parts, from, to, weights, bias, residual, scale, shift })
    }

    fn depth(&self) -> usize {
        self.settings.method.pieces() * self.from[1]
    }

    fn tiles(&self) -> usize {
        let [down, across] = self.settings.method.tiles([self.to[2], self.to[3]]);
        self.to[0] * down * across
    }

    fn group_tiles(&self) -> usize {
        let points = self.settings.method.points();
        let most = (GROUP_FLOATS / (points * self.depth()))
            .clamp(GROUP_TILES.0, GROUP_TILES.1.max(point::GROUP_TILES / points));
        let groups = self.tiles().div_ceil(most.next_multiple_of(TILES_AT_ONCE)).max(1);
        self.tiles().div_ceil(groups).max(1).next_multiple_of(TILES_AT_ONCE)
    }

    /// A tile's row of the batch, and its first pixel in the result.
    fn place(&self, tile: usize) -> [usize; 3] {
        let method = self.settings.method;
        let [down, across] = method.tiles([self.to[2], self.to[3]]);
        let pixel = |axis: usize, index: usize| {
            let (count, step) = method.spread(axis);
            index / step * step * count + index % step
        };
        [tile / across / down, pixel(0, tile / across % down), pixel(1, tile % across)]
    }

    /// Each block of the image's channels.
    #[inline(always)]
    fn blocks<const L: usize>(&self) -> impl Iterator<Item = Block<'_, L>> {
        let pixels = self.from[2] * self.from[3];
        let own = self.parts.iter().flat_map(move |part| {
            let (all, blocks) = (part.floats.as_chunks::<L>().0, part.shape[1] / L);
            (0..blocks).map(move |block| (&all[block * pixels..], blocks * pixels))
        });
        own.enumerate().map(|(index, (pixels, row_step))| Block {
            call: self,
            index,
            pixels,
            row_step,
        })
    }

    /// Where a pixel of a block is in the result, in vectors.
    #[inline(always)]
    fn address<const L: usize>(&self, block: usize, [row, y, x]: [usize; 3]) -> usize {
        ((row * self.to[1] / L + block) * self.to[2] + y) * self.to[3] + x
    }

    /// Applies the epilogue to the first `count` of a block's `results`, and writes them `step` apart.
    #[inline(always)]
    fn write<const L: usize, const N: usize>(
        &self,
        block: usize,
        mut results: [[f32; L]; N],
        [start, step, count]: [usize; 3],
        output: Output,
    ) {
        let (bias, activation) = (self.bias.as_chunks::<L>().0[block], self.settings.activation);
        for at in 0..N {
            results[at] = scaled_sum(1.0, bias, results[at]);
            if let Some(residual) = self.residual.filter(|_| at < count) {
                let added = residual.as_chunks::<L>().0[start + at * step];
                results[at] = scaled_sum(1.0, added, results[at]);
            }
        }
        if activation.is_some_and(|own| own != Activation::Relu) {
            let mut bent = results;
            activate::<L>(activation, bent[..count].as_flattened_mut());
            results = bent;
        }
        let floor = if activation == Some(Activation::Relu) { 0.0 } else { f32::NEG_INFINITY };
        for at in 0..N {
            if at < count {
                as_vectors::<L>(output)[start + at * step].set(raised(results[at], floor));
            }
        }
    }
}

impl Call for Convolution<'_> {
    fn shapes(&self) -> Vec<Vec<usize>> {
        vec![self.to.to_vec()]
    }

    fn parts(&self) -> usize {
        self.tiles().div_ceil(self.group_tiles())
    }

    #[inline(always)]
    fn run<const L: usize>(&self, group: usize, outputs: &[Output], scratch: &mut Vec<f32>) {
        let (method, most, depth) = (self.settings.method, self.group_tiles(), self.depth());
        let tiles = group * most..self.tiles().min((group + 1) * most);
        let places = match method {
            Method::Point => Vec::new(),
            _ => Vec::from_iter(tiles.clone().map(|tile| self.place(tile))),
        };
        // Odd steps, so that what is used together does not fall in one set of the cache.
        let tile_step = (depth / L) | 1;
        let point_step = (most * tile_step) | 1;
        let [points, sums] =
            room(scratch, [point_step, most * WIDEST].map(|n| method.points() * n * L))
                .map(|floats| floats.as_chunks_mut::<L>().0);
        let sums = sums.as_chunks_mut::<TILES_AT_ONCE>().0.as_chunks_mut::<WIDEST>().0;
        let mut points = Points { all: points, point_step, tile_step };
        match method {
            Method::Point => point::read(self, tiles.clone(), &mut points),
            Method::Line(line) => line.read(self, &places, &mut points),
            Method::Square => square::read(self, &places, &mut points),
        }
        for blocks in panels(L, self.to[1]) {
            let floats = method.points() * depth * L;
            let weights = &self.weights[blocks.start * floats..blocks.end * floats];
            let sizes = [tiles.len(), depth];
            match (L, blocks.len()) {
                (16, 4) => points.multiply::<4>(weights, sizes, sums),
                (16, 3) => points.multiply::<3>(weights, sizes, sums),
                (_, 2) => points.multiply::<2>(weights, sizes, sums),
                _ => points.multiply::<1>(weights, sizes, sums),
            }
            for (index, block) in blocks.enumerate() {
                let sums = Sums { all: sums, index };
                match method {
                    Method::Point => point::finish(self, block, tiles.clone(), sums, outputs[0]),
                    Method::Line(line) => line.finish(self, block, &places, sums, outputs[0]),
                    Method::Square => square::finish(self, block, &places, sums, outputs[0]),
                }
            }
        }
    }
}
