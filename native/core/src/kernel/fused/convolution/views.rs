//! What a method reads and writes: the image, a group's points, and their sums.

use std::array::from_fn;

use super::super::product::{Floats, ROWS as TILES_AT_ONCE, tile_product, vectors};
use super::super::vectors::{one_at_a_time, product_sum, raised, with_vectors};
use super::{Convolution, Prelude};

/// The most blocks in a panel.
pub const WIDEST: usize = 4;

/// One block of the image's channels, in all rows.
pub struct Block<'a, const L: usize> {
    pub call: &'a Convolution<'a>,
    pub index: usize,
    pub pixels: &'a [[f32; L]],
    pub row_step: usize,
}

/// The same in one row.
pub struct Plane<'a, const L: usize> {
    pub pixels: &'a [[f32; L]],
    /// The scale, the shift and the least result.
    pub prelude: Option<(&'a [f32; L], &'a [f32; L], f32)>,
}

impl<'a, const L: usize> Block<'a, L> {
    #[inline(always)]
    pub fn plane(&self, row: usize) -> Plane<'a, L> {
        let Convolution { settings, scale, shift, from, .. } = self.call;
        let mut prelude = None;
        if let Some(Prelude { has_relu }) = settings.prelude {
            let first = if scale.len() > shift.len() { row * shift.len() } else { 0 };
            prelude = Some((
                &scale[first..].as_chunks::<L>().0[self.index],
                &shift.as_chunks::<L>().0[self.index],
                if has_relu { 0.0 } else { f32::NEG_INFINITY },
            ));
        }
        Plane { pixels: &self.pixels[row * self.row_step..][..from[2] * from[3]], prelude }
    }
}

impl<const L: usize> Plane<'_, L> {
    #[inline(always)]
    pub fn pixel(&self, index: usize) -> [f32; L] {
        match self.prelude {
            Some((scale, shift, floor)) => {
                raised(product_sum(*scale, self.pixels[index], *shift), floor)
            }
            None => self.pixels[index],
        }
    }

    /// Gives `visit` so many pixels, each with its number, from the one at `first` on.
    #[inline(always)]
    pub fn each(&self, [first, step, count]: [usize; 3], mut visit: impl FnMut(usize, [f32; L])) {
        if self.prelude.is_none() && step == 1 {
            for (at, pixel) in self.pixels[first..][..count].iter().enumerate() {
                one_at_a_time();
                visit(at, *pixel);
            }
            return;
        }
        for at in 0..count {
            one_at_a_time();
            visit(at, self.pixel(first + at * step));
        }
    }
}

/// A group's points, as `[points, tiles, pieces, blocks]`.
pub struct Points<'a, const L: usize> {
    pub all: &'a mut [[f32; L]],
    pub point_step: usize,
    pub tile_step: usize,
}

impl<const L: usize> Points<'_, L> {
    #[inline(always)]
    pub fn set(&mut self, point: usize, tile: usize, block: usize, values: [f32; L]) {
        self.all[point * self.point_step + tile * self.tile_step + block] = values;
    }

    /// Writes the sums for a panel of `V` blocks, in the order of [`Sums`].
    #[inline(always)]
    pub fn multiply<const V: usize>(
        &self,
        weights: &[f32],
        [tiles, depth]: [usize; 2],
        sums: &mut [Product<L>],
    ) {
        let weights = vectors::<L, V>(weights);
        let (count, step) =
            (weights.len() / depth, size_of::<[[f32; L]; V]>() / tiles.div_ceil(TILES_AT_ONCE));
        with_vectors::<L>(
            #[inline(always)]
            || {
                for (point, weights) in weights.chunks(depth).enumerate() {
                    let points = &self.all[point * self.point_step..];
                    // The last few may be left from another call. Each tile's sums are its own.
                    for first in (0..tiles).step_by(TILES_AT_ONCE) {
                        let rows =
                            from_fn(|at| points[(first + at) * self.tile_step..].as_flattened());
                        let ahead = weights.as_ptr_range().end as usize
                            + first / TILES_AT_ONCE * depth * step;
                        let zeros = [[[0.0; L]; V]; TILES_AT_ONCE];
                        let found =
                            tile_product::<Floats, L, V>(rows, weights, zeros, [ahead, step]);
                        let into = &mut sums[first / TILES_AT_ONCE * count + point];
                        for block in 0..V {
                            for at in 0..TILES_AT_ONCE {
                                into[block][at] = found[at][block];
                            }
                        }
                    }
                }
            },
        );
    }
}

/// The sums of one point of a few tiles, for each block of a panel.
pub type Product<const L: usize> = [[[f32; L]; TILES_AT_ONCE]; WIDEST];

/// The sums for the block at `index` of a panel. Each few tiles have a product for each point.
#[derive(Clone, Copy)]
pub struct Sums<'a, const L: usize> {
    pub all: &'a [Product<L>],
    pub index: usize,
}

impl<'a, const L: usize> Sums<'a, L> {
    /// Gives each of a tile's `P` sums.
    #[inline(always)]
    pub fn of<const P: usize>(self, tile: usize) -> impl Fn(usize) -> [f32; L] + 'a {
        let products = &self.all.as_chunks::<P>().0[tile / TILES_AT_ONCE];
        #[inline(always)]
        move |point| products[point][self.index % WIDEST][tile % TILES_AT_ONCE]
    }
}
