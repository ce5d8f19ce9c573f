//! Dense convolutions in floats, with a stride of 1.
//!
//! The result is cut into tiles. The pixels under a tile become a few *points*, each point of many
//! tiles is multiplied by its own matrix, and a tile's sums become its results. A [`Method`] says how.

use std::array::from_fn;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::super::product::ROWS as TILES_AT_ONCE;
use super::super::{Call, OTHER_SHAPES, Operand, Outcome, Output, room};
use super::views::{Points, Sums, WIDEST};
use super::{Convolution, Line, Settings, line, point, square};

/// A group's points take about so many floats, to stay in the second cache.
const GROUP_FLOATS: usize = 96 << 10;
/// With fewer tiles, a group would mostly wait for its weights.
const GROUP_TILES: (usize, usize) = (24, 48);

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Method {
    /// For a kernel of 1 by 1, with no pads.
    Point,
    Line(Line),
    /// For a kernel of 3 by 3, with no dilation.
    Square,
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

pub struct Tiled<'a> {
    call: Convolution<'a>,
    method: Method,
}

impl<'a> Tiled<'a> {
    pub fn new(settings: &'a Settings, method: Method, inputs: &'a [Operand<'a>]) -> Outcome<Self> {
        let call = Convolution::new(settings, inputs, from_fn(|axis| method.reach(axis)), [1, 1])?;
        match call.weights.len() == method.points() * method.pieces() * call.from[1] * call.to[1] {
            true => Ok(Self { call, method }),
            false => Err(OTHER_SHAPES.into()),
        }
    }

    fn depth(&self) -> usize {
        self.method.pieces() * self.call.from[1]
    }

    fn tiles(&self) -> usize {
        let [down, across] = self.method.tiles([self.call.to[2], self.call.to[3]]);
        self.call.to[0] * down * across
    }

    fn group_tiles(&self) -> usize {
        let points = self.method.points();
        let most = (GROUP_FLOATS / (points * self.depth()))
            .clamp(GROUP_TILES.0, GROUP_TILES.1.max(point::GROUP_TILES / points));
        let groups = self.tiles().div_ceil(most.next_multiple_of(TILES_AT_ONCE)).max(1);
        self.tiles().div_ceil(groups).max(1).next_multiple_of(TILES_AT_ONCE)
    }

    /// A tile's row of the batch, and its first pixel in the result.
    fn place(&self, tile: usize) -> [usize; 3] {
        let method = self.method;
        let [down, across] = method.tiles([self.call.to[2], self.call.to[3]]);
        let pixel = |axis: usize, index: usize| {
            let (count, step) = method.spread(axis);
            index / step * step * count + index % step
        };
        [tile / across / down, pixel(0, tile / across % down), pixel(1, tile % across)]
    }
}

impl Call for Tiled<'_> {
    fn shapes(&self) -> Vec<Vec<usize>> {
        vec![self.call.to.to_vec()]
    }

    fn parts(&self) -> usize {
        self.tiles().div_ceil(self.group_tiles())
    }

    #[inline(always)]
    fn run<const L: usize>(&self, group: usize, outputs: &[Output], scratch: &mut Vec<f32>) {
        let (method, most, depth) = (self.method, self.group_tiles(), self.depth());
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
            Method::Point => point::read(&self.call, tiles.clone(), &mut points),
            Method::Line(line) => line.read(&self.call, &places, &mut points),
            Method::Square => square::read(&self.call, &places, &mut points),
        }
        for blocks in panels(L, self.call.to[1]) {
            let floats = method.points() * depth * L;
            let weights = &self.call.weights[blocks.start * floats..blocks.end * floats];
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
                    Method::Point => {
                        point::finish(&self.call, block, tiles.clone(), sums, outputs[0])
                    }
                    Method::Line(line) => line.finish(&self.call, block, &places, sums, outputs[0]),
                    Method::Square => square::finish(&self.call, block, &places, sums, outputs[0]),
                }
            }
        }
    }
}
