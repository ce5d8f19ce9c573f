//! One image in memory, and the changes that only move its values.

use num_traits::AsPrimitive;

/// Values in the order `[height, width, channels]`. No size is 0.
pub struct Pixels {
    pub shape: [usize; 3],
    pub values: Values,
}

pub enum Values {
    U8(Vec<u8>),
    U16(Vec<u16>),
    F32(Vec<f32>),
}

/// Evaluates an expression that gives a vector of the type that it is given.
macro_rules! map_values {
    ($values:expr, $all:ident => $body:expr) => {
        match $values {
            Values::U8($all) => Values::U8($body),
            Values::U16($all) => Values::U16($body),
            Values::F32($all) => Values::F32($body),
        }
    };
}

impl Pixels {
    /// The size of one value.
    pub fn value_bytes(&self) -> usize {
        match self.values {
            Values::U8(_) => 1,
            Values::U16(_) => 2,
            Values::F32(_) => 4,
        }
    }

    /// The pixels where the given rows and columns cross.
    pub fn pick(self, rows: &[usize], columns: &[usize]) -> Self {
        let [_, width, channels] = self.shape;
        let shape = [rows.len(), columns.len(), channels];
        let places: Vec<_> =
            columns.iter().flat_map(|x| x * channels..(x + 1) * channels).collect();
        let values = map_values!(self.values, all => {
            let mut picked = Vec::with_capacity(shape.iter().product());
            for row in rows {
                let line = &all[row * width * channels..];
                picked.extend(places.iter().map(|at| line[*at]));
            }
            picked
        });
        Self { shape, values }
    }

    /// The middle, with zeros around an image that is smaller. `round` gives what is cut before it.
    pub fn middle(self, [height, width]: [usize; 2], round: fn(f64) -> f64) -> Self {
        let [own_height, own_width, channels] = self.shape;
        // Where the overlap starts in the image, where in the result, and its length.
        let overlap = |own: usize, wanted: usize| {
            (
                round(own.saturating_sub(wanted) as f64 / 2.0) as usize,
                wanted.saturating_sub(own).div_ceil(2),
                own.min(wanted),
            )
        };
        let (top, above, rows) = overlap(own_height, height);
        let (left, before, columns) = overlap(own_width, width);
        let values = map_values!(self.values, all => {
            let mut middle = vec![Default::default(); height * width * channels];
            for row in 0..rows {
                let from = ((top + row) * own_width + left) * channels;
                let into = ((above + row) * width + before) * channels;
                let length = columns * channels;
                middle[into..][..length].copy_from_slice(&all[from..][..length]);
            }
            middle
        });
        Self { shape: [height, width, channels], values }
    }

    pub fn reverse_channels(self) -> Self {
        let values = map_values!(self.values, all => {
            let mut all = all;
            all.chunks_exact_mut(self.shape[2]).for_each(<[_]>::reverse);
            all
        });
        Self { values, ..self }
    }

    /// Drops or adds alpha, and goes between grey and colour, as Pillow's `convert` does.
    pub fn with_channels(self, wanted: usize) -> Self {
        let [height, width, own] = self.shape;
        let values = match self.values {
            Values::U8(all) if own != wanted => Values::U8(convert(&all, own, wanted, u8::MAX)),
            Values::U16(all) if own != wanted => Values::U16(convert(&all, own, wanted, u16::MAX)),
            _ => return self,
        };
        Self { shape: [height, width, wanted], values }
    }
}

fn convert<T: AsPrimitive<u32>>(all: &[T], own: usize, wanted: usize, opaque: T) -> Vec<T>
where
    u32: AsPrimitive<T>,
{
    let mut converted = vec![opaque; all.len() / own * wanted];
    for (into, pixel) in converted.chunks_exact_mut(wanted).zip(all.chunks_exact(own)) {
        let color = if own < 3 { [pixel[0]; 3] } else { [pixel[0], pixel[1], pixel[2]] };
        if let [grey] = into {
            let [red, green, blue] = color.map(T::as_);
            *grey = ((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16).as_();
        } else {
            into[..3].copy_from_slice(&color);
        }
        if let ([_, _, _, alpha], [_, own_alpha]) = (into, pixel) {
            *alpha = *own_alpha;
        }
    }
    converted
}

/// The pixels of one axis that make a resized pixel: a weight for each, from `start` on.
pub struct Taps<W> {
    pub start: usize,
    pub weights: Vec<W>,
}
