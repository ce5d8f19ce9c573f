//! The values of `tf.image.resize` without antialiasing. Positions are computed in `f32`, as there.

use std::f32::consts::PI;

use multiversion::multiversion;
use num_traits::AsPrimitive;
use serde::{Deserialize, Serialize};

use super::pixels::{Pixels, Taps, Values};

/// A method of `tf.image.resize`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Method {
    Bilinear,
    Nearest,
    Bicubic,
    Area,
    Lanczos3,
    Lanczos5,
    Gaussian,
    MitchellCubic,
}

pub const METHODS: [(&str, Method); 8] = [
    ("bilinear", Method::Bilinear),
    ("nearest", Method::Nearest),
    ("bicubic", Method::Bicubic),
    ("area", Method::Area),
    ("lanczos3", Method::Lanczos3),
    ("lanczos5", Method::Lanczos5),
    ("gaussian", Method::Gaussian),
    ("mitchellcubic", Method::MitchellCubic),
];

/// The channels of a pixel are computed as a vector of so many, whether or not it has them all.
const LANES: usize = 4;
/// How far the vector of the last pixel may reach past the end of its line.
const SPARE: usize = LANES - 1;

/// Gives floats, except by `Nearest`, which keeps the type.
pub fn resize(image: Pixels, size: [usize; 2], method: Method) -> Pixels {
    let axes = [0, 1].map(|axis| Axis { from: image.shape[axis], to: size[axis] });
    let channels = image.shape[2];
    let floats = match &image.values {
        _ if method == Method::Nearest => {
            let [rows, columns] = axes.map(|axis| axis.each(Axis::nearest));
            return image.pick(&rows, &columns);
        }
        Values::U8(all) => interpolate(all, channels, axes, method),
        Values::U16(all) => interpolate(all, channels, axes, method),
        Values::F32(all) => interpolate(all, channels, axes, method),
    };
    Pixels { shape: [size[0], size[1], channels], values: Values::F32(floats) }
}

fn interpolate<T: AsPrimitive<f32>>(
    all: &[T],
    channels: usize,
    axes: [Axis; 2],
    method: Method,
) -> Vec<f32> {
    let taps: fn(Axis, usize) -> Taps<f32> = match method {
        Method::Bilinear | Method::Nearest => return bilinear(all, channels, axes),
        Method::Bicubic => Axis::bicubic,
        Method::Area => Axis::area,
        Method::Lanczos3 => |axis, at| axis.sampled(at, 3.0, |x| lanczos(x, 3.0)),
        Method::Lanczos5 => |axis, at| axis.sampled(at, 5.0, |x| lanczos(x, 5.0)),
        Method::Gaussian => |axis, at| axis.sampled(at, 1.5, gaussian),
        Method::MitchellCubic => |axis, at| axis.sampled(at, 2.0, mitchell),
    };
    let [rows, columns] = axes.map(|axis| axis.each(taps));
    convolve(all, axes[1].from * channels, channels, &rows, &columns)
}

/// The usual method has a loop of its own, which also rounds as TensorFlow's does.
#[multiversion(targets("x86_64+avx2"))]
fn bilinear<T: AsPrimitive<f32>>(all: &[T], channels: usize, axes: [Axis; 2]) -> Vec<f32> {
    let [rows, columns] = axes.map(|axis| axis.each(Axis::neighbours));
    let (stride, length) = (axes[1].from * channels, columns.len() * channels);
    let mut resized = vec![0.0; rows.len() * length + SPARE];
    let (mut top, mut bottom) = (vec![all[0]; stride + SPARE], vec![all[0]; stride + SPARE]);
    for (y, &(above, below, down)) in rows.iter().enumerate() {
        top[..stride].copy_from_slice(&all[above * stride..][..stride]);
        bottom[..stride].copy_from_slice(&all[below * stride..][..stride]);
        let (top, bottom) = (&top[..stride + SPARE], &bottom[..stride + SPARE]);
        let line = &mut resized[y * length..][..length + SPARE];
        // The last channels go first, since their spare lanes spill into the next pixel.
        for first in (0..channels).step_by(LANES).rev() {
            for (x, &(left, right, across)) in columns.iter().enumerate() {
                let (left, right) = (left * channels + first, right * channels + first);
                let (a, b) = (&top[left..left + LANES], &top[right..right + LANES]);
                let (c, d) = (&bottom[left..left + LANES], &bottom[right..right + LANES]);
                let mut mixed = [0.0; LANES];
                for at in 0..LANES {
                    let upper = lerp(a[at].as_(), b[at].as_(), across);
                    mixed[at] = lerp(upper, lerp(c[at].as_(), d[at].as_(), across), down);
                }
                line[x * channels + first..][..LANES].copy_from_slice(&mixed);
            }
        }
    }
    resized.truncate(rows.len() * length);
    resized
}

#[inline(always)]
fn lerp(from: f32, to: f32, share: f32) -> f32 {
    from + (to - from) * share
}

/// Down the columns into one line, and then along it.
#[multiversion(targets("x86_64+avx2"))]
fn convolve<T: AsPrimitive<f32>>(
    all: &[T],
    stride: usize,
    channels: usize,
    rows: &[Taps<f32>],
    columns: &[Taps<f32>],
) -> Vec<f32> {
    let mut resized = Vec::with_capacity(rows.len() * columns.len() * channels);
    let mut line = vec![0.0_f32; stride + SPARE];
    for row in rows {
        line.fill(0.0);
        for (source, weight) in all[row.start * stride..].chunks_exact(stride).zip(&row.weights) {
            line.iter_mut().zip(source).for_each(|(sum, value)| *sum += value.as_() * weight);
        }
        for column in columns {
            for first in (0..channels).step_by(LANES) {
                let mut sums = [0.0; LANES];
                for (x, weight) in (column.start..).zip(&column.weights) {
                    let values = &line[x * channels + first..][..LANES];
                    for (sum, value) in sums.iter_mut().zip(values) {
                        *sum += value * weight;
                    }
                }
                resized.extend(sums.into_iter().take(channels - first));
            }
        }
    }
    resized
}

/// The height or the width, before and after.
#[derive(Clone, Copy)]
struct Axis {
    from: usize,
    to: usize,
}

impl Axis {
    fn each<T>(self, of: impl Fn(Self, usize) -> T) -> Vec<T> {
        (0..self.to).map(|at| of(self, at)).collect()
    }

    fn scale(self) -> f32 {
        self.from as f32 / self.to as f32
    }

    /// Where the middle of a new pixel lies among the old ones.
    fn center(self, at: usize) -> f32 {
        (at as f32 + 0.5) * self.scale()
    }

    fn clamp(self, place: f32) -> usize {
        (place as usize).min(self.from - 1)
    }

    fn nearest(self, at: usize) -> usize {
        self.clamp(self.center(at))
    }

    /// The pixels on both sides, and the share of the second.
    fn neighbours(self, at: usize) -> (usize, usize, f32) {
        let place = self.center(at) - 0.5;
        (self.clamp(place.floor()), self.clamp(place.ceil()), place - place.floor())
    }

    fn bicubic(self, at: usize) -> Taps<f32> {
        let place = self.center(at) - 0.5;
        let floor = place.floor();
        // TensorFlow looks its weights up in a table of 1,024 steps.
        let offset = ((place - floor) * 1024.0).round_ties_even() / 1024.0;
        self.normalized(floor - 1.0, floor + 2.0, |source| {
            super::resample::cubic(f64::from(source - floor - offset)) as f32
        })
    }

    fn area(self, at: usize) -> Taps<f32> {
        let scale = self.scale();
        let (low, high) = (at as f32 * scale, (at + 1) as f32 * scale);
        let start = self.clamp(low);
        let mut weights = vec![0.0; self.clamp(high.ceil() - 1.0).max(start) + 1 - start];
        for source in (low as usize..high.ceil() as usize).map(|source| source as f32) {
            let covered = match source < low && source + 1.0 > high {
                true => scale,
                false => high.min(source + 1.0) - low.max(source),
            };
            weights[self.clamp(source) - start] += covered / scale;
        }
        Taps { start, weights }
    }

    /// As the op `ScaleAndTranslate`, which is given the inverse of the scale.
    fn sampled(self, at: usize, radius: f32, kernel: fn(f32) -> f32) -> Taps<f32> {
        let center = (at as f32 + 0.5) * (1.0 / (self.to as f32 / self.from as f32));
        let (first, last) = ((center - radius - 0.5).ceil(), (center + radius - 0.5).floor());
        self.normalized(first, last, |source| kernel((source + 0.5 - center).abs()))
    }

    /// The weights of those pixels from `first` to `last` that exist, scaled to a sum of 1.
    fn normalized(self, first: f32, last: f32, weight: impl Fn(f32) -> f32) -> Taps<f32> {
        let start = self.clamp(first);
        let mut weights: Vec<_> = (start..=self.clamp(last)).map(|at| weight(at as f32)).collect();
        let inverse = 1.0 / weights.iter().sum::<f32>();
        weights.iter_mut().for_each(|weight| *weight *= inverse);
        Taps { start, weights }
    }
}

fn lanczos(x: f32, radius: f32) -> f32 {
    match x {
        _ if x > radius => 0.0,
        ..=1e-3 => 1.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x),
    }
}

fn gaussian(x: f32) -> f32 {
    if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }
}

fn mitchell(x: f32) -> f32 {
    match x {
        ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
        ..2.0 => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
        _ => 0.0,
    }
}
