//! Dense convolutions: `tiled` in floats and `rounded` in integers, and how both read and write images.
//!
//! Images are `[rows, channels / block, height, width, block]`, so a block of channels is one vector.
//! The inputs are the packed weights, a bias, perhaps a residual, perhaps a scale and a shift for the
//! image, and then the image, in parts that are joined along its channels.

mod line;
mod point;
mod rounded;
mod square;
#[cfg(test)]
mod tests;
mod tiled;
mod views;

use std::array::from_fn;

pub use line::Line;
pub use rounded::{Rounded, Window};
use serde::{Deserialize, Serialize};
pub use tiled::{Method, Tiled};

use self::views::{Block, Plane, Points, Sums};
use super::math::{Activation, activate};
use super::vectors::{as_vectors, lower, raised, scaled_sum};
use super::{OTHER_SHAPES, Operand, Outcome, Output};

#[derive(Debug, Deserialize, Serialize)]
pub struct Settings {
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
    /// The least and the highest result, and the activation if it does more than set those.
    bounds: (f32, f32, Option<Activation>),
}

impl<'a> Convolution<'a> {
    /// The kernel's last tap lies `reach` from its first.
    fn new(
        settings: &'a Settings,
        inputs: &'a [Operand<'a>],
        reach: [usize; 2],
        strides: [usize; 2],
    ) -> Outcome<Self> {
        let [weights, bias, rest @ ..] = inputs else { return Err(OTHER_SHAPES.into()) };
        let (residual, rest) = rest.split_at(usize::from(settings.has_residual));
        let (prelude, parts) = rest.split_at(if settings.prelude.is_some() { 2 } else { 0 });
        let [scale, shift] = from_fn(|at| prelude.get(at).map_or(&[][..], |own| own.floats));
        let mut from: [usize; 4] = parts[0].shape[..].try_into().map_err(|_| OTHER_SHAPES)?;
        from[1] = parts.iter().map(|part| part.shape[1]).sum();
        let pads = settings.pads;
        let [height, width] = from_fn(|axis| {
            (pads[axis] + from[2 + axis] + pads[2 + axis])
                .saturating_sub(reach[axis])
                .div_ceil(strides[axis])
        });
        let to = [from[0], bias.floats.len(), height, width];
        if to.contains(&0)
            || parts.iter().any(|part| part.shape != [from[0], part.shape[1], from[2], from[3]])
            || residual.iter().any(|added| added.shape != to)
            || ![0, from[1], from[0] * from[1]].contains(&scale.len())
        {
            return Err("an image is too small, or its size is not that of another".into());
        }
        let residual = residual.first().map(|added| added.floats);
        let (weights, bias) = (weights.floats, bias.floats);
        let bounds = match settings.activation {
            Some(Activation::Relu) => (0.0, f32::INFINITY, None),
            Some(Activation::Relu6) => (0.0, 6.0, None),
            other => (f32::NEG_INFINITY, f32::INFINITY, other),
        };
        Ok(Self { settings, parts, from, to, weights, bias, residual, scale, shift, bounds })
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
        let (bias, (floor, ceiling, other)) = (self.bias.as_chunks::<L>().0[block], self.bounds);
        let span = start..start + (count - 1) * step + 1;
        for at in 0..N {
            results[at] = scaled_sum(1.0, bias, results[at]);
        }
        if let Some(residual) = self.residual {
            let residual = &residual.as_chunks::<L>().0[span.clone()];
            for at in 0..N {
                if at < count {
                    results[at] = scaled_sum(1.0, residual[at * step], results[at]);
                }
            }
        }
        if other.is_some() {
            let mut bent = results;
            activate::<L>(other, bent[..count].as_flattened_mut());
            results = bent;
        }
        let output = &as_vectors::<L>(output)[span];
        for at in 0..N {
            if at < count {
                output[at * step].set(lower(raised(results[at], floor), [ceiling; L]));
            }
        }
    }
}
