//! The matrix product of all the kernels. Its rows may lie anywhere, so leaving some out costs no copy.

use std::array::from_fn;
use std::cell::Cell;
use std::ops::Range;

use super::Output;
use super::vectors::{as_vectors, prefetch, raised, scaled_sum, with_vectors};

/// A product takes so many rows at once, whose sums then fill most of the registers.
pub const ROWS: usize = 6;
/// A matrix has a multiple of so many columns.
pub const COLUMNS: usize = 16;
/// So many rows of a panel, and the next as many, stay in the second cache.
const DEPTH: usize = 1024;

/// The columns that a product takes at once.
pub const fn panel_width(lanes: usize) -> usize {
    if lanes == 16 { 4 * COLUMNS } else { COLUMNS }
}

/// A matrix as `[panels, depth, panel_width]`. Its last panel may be narrower.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [f32],
    pub depth: usize,
}

/// Where a product goes.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub floats: Output<'a>,
    /// The floats from one row to the next.
    pub stride: usize,
    /// The row for each of the product's, if that is not the one at the same place.
    pub rows: Option<&'a [usize]>,
    /// Lower results are raised to this.
    pub floor: f32,
}

impl<'a> Destination<'a> {
    /// Rows of `stride` floats, one after another.
    pub fn of(floats: Output<'a>, stride: usize) -> Self {
        Self { floats, stride, rows: None, floor: f32::NEG_INFINITY }
    }
}

/// What a tile does with an item of a row.
pub trait Multiply {
    /// `sums + item * weights`.
    fn add<const L: usize>(item: f32, weights: [f32; L], sums: [f32; L]) -> [f32; L];
}

pub struct Floats;

impl Multiply for Floats {
    #[inline(always)]
    fn add<const L: usize>(item: f32, weights: [f32; L], sums: [f32; L]) -> [f32; L] {
        scaled_sum(item, weights, sums)
    }
}

/// Writes a [`Matrix`] over `all`. `fill` is given a row, some of its `columns`, and their place.
#[inline(always)]
pub fn pack(
    all: &mut [f32],
    lanes: usize,
    [depth, columns]: [usize; 2],
    fill: impl Fn(usize, Range<usize>, &mut [f32]),
) {
    for (index, panel) in all.chunks_mut(depth * panel_width(lanes)).enumerate() {
        let (first, width) = (index * panel_width(lanes), panel.len() / depth);
        let own = first..columns.min(first + width);
        for (row, into) in panel.chunks_mut(width).enumerate() {
            fill(row, own.clone(), &mut into[..own.len()]);
        }
    }
}

impl Matrix<'_> {
    pub fn columns(self) -> usize {
        self.values.len() / self.depth
    }

    /// Each panel, with its first column.
    #[inline(always)]
    pub fn panels<const L: usize>(self) -> impl Iterator<Item = (usize, Self)> {
        let panels = self.values.chunks(self.depth * panel_width(L));
        (0..).step_by(panel_width(L)).zip(panels.map(move |values| Self { values, ..self }))
    }

    /// Writes `rows · self + bias` over the start of `sums`.
    #[inline(always)]
    pub fn multiply<const L: usize>(self, rows: &[&[f32]], bias: Option<&[f32]>, sums: &mut [f32]) {
        let floats = Cell::from_mut(sums).as_slice_of_cells();
        self.multiply_into::<L>(rows, bias, Destination::of(floats, self.columns()));
    }

    #[inline(always)]
    pub fn multiply_into<const L: usize>(
        self,
        rows: &[&[f32]],
        bias: Option<&[f32]>,
        into: Destination,
    ) {
        with_vectors::<L>(
            #[inline(always)]
            || {
                for (first, panel) in self.panels::<L>() {
                    let bias = bias.map_or(&[0.0; 4 * COLUMNS][..], |bias| &bias[first..]);
                    let into = Destination { floats: &into.floats[first..], ..into };
                    match (L, panel.columns() / L) {
                        (16, 1) => panel.by_tiles::<L, 1>(rows, bias, into),
                        (8, _) | (16, 2) => panel.by_tiles::<L, 2>(rows, bias, into),
                        (16, 3) => panel.by_tiles::<L, 3>(rows, bias, into),
                        _ => panel.by_tiles::<L, 4>(rows, bias, into),
                    }
                }
            },
        );
    }

    /// The same for one panel of `V` vectors. The last row fills up the last tile.
    #[inline(always)]
    fn by_tiles<const L: usize, const V: usize>(
        self,
        rows: &[&[f32]],
        bias: &[f32],
        into: Destination,
    ) {
        let (weights, tiles) = (vectors::<L, V>(self.values), rows.len().div_ceil(ROWS));
        for (block, weights) in weights.chunks(DEPTH).enumerate() {
            // Between them, the tiles fetch what follows this block.
            let step = (size_of::<[[f32; L]; V]>() / tiles.max(1)).min(64);
            let floor =
                if (block + 1) * DEPTH < self.depth { f32::NEG_INFINITY } else { into.floor };
            for (tile, first) in (0..rows.len()).step_by(ROWS).enumerate() {
                let (mut own, mut places) = ([&[][..]; ROWS], [&[][..]; ROWS]);
                let mut sums = [vectors::<L, V>(bias)[0]; ROWS];
                for at in 0..ROWS {
                    let row = (first + at).min(rows.len() - 1);
                    let start = into.rows.map_or(row, |rows| rows[row]) * into.stride;
                    own[at] = &rows[row][block * DEPTH..];
                    places[at] = &as_vectors::<L>(&into.floats[start..])[..V];
                }
                for at in 0..if block > 0 { ROWS } else { 0 } {
                    sums[at] = from_fn(|vector| places[at][vector].get());
                }
                let ahead = weights.as_ptr_range().end as usize + tile * weights.len() * step;
                sums = tile_product::<Floats, L, V>(own, weights, sums, [ahead, step]);
                for at in 0..ROWS {
                    for vector in 0..V {
                        places[at][vector].set(raised(sums[at][vector], floor));
                    }
                }
            }
        }
    }
}

#[inline(always)]
pub fn vectors<const L: usize, const V: usize>(values: &[f32]) -> &[[[f32; L]; V]] {
    values.as_chunks::<L>().0.as_chunks::<V>().0
}

/// `sums + rows · weights`. Each turn fetches the address `ahead`, and moves that on by `step`.
#[inline(always)]
pub fn tile_product<M: Multiply, const L: usize, const V: usize>(
    rows: [&[f32]; ROWS],
    weights: &[[[f32; L]; V]],
    mut sums: [[[f32; L]; V]; ROWS],
    [mut ahead, step]: [usize; 2],
) -> [[[f32; L]; V]; ROWS] {
    // With these lengths, and a copy of the weights, the loop checks nothing and loads them once.
    let (depth, [a, b, c, d, e, f]) = (weights.len(), rows);
    let (a, b, c, d, e, f) =
        (&a[..depth], &b[..depth], &c[..depth], &d[..depth], &e[..depth], &f[..depth]);
    for input in 0..depth {
        let (factors, weights) =
            ([a[input], b[input], c[input], d[input], e[input], f[input]], weights[input]);
        prefetch(ahead);
        ahead += step;
        for at in 0..ROWS {
            for vector in 0..V {
                sums[at][vector] = M::add(factors[at], weights[vector], sums[at][vector]);
            }
        }
    }
    sums
}
