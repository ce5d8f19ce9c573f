//! The values of Pillow's `Image.resize`, which goes one axis at a time and rounds after each.

use std::f64::consts::PI;

use multiversion::multiversion;
use num_traits::AsPrimitive;
use serde::{Deserialize, Serialize};

use super::pixels::{Pixels, Taps, Values};

/// A filter of Pillow's.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Filter {
    Nearest,
    Lanczos,
    Bilinear,
    Bicubic,
    Box,
    Hamming,
}

/// In the order of Pillow's codes for them.
pub const FILTERS: [(&str, Filter); 6] = [
    ("nearest", Filter::Nearest),
    ("lanczos", Filter::Lanczos),
    ("bilinear", Filter::Bilinear),
    ("bicubic", Filter::Bicubic),
    ("box", Filter::Box),
    ("hamming", Filter::Hamming),
];

/// The fraction bits of a weight for 8-bit pixels.
const PRECISION: u32 = 22;

/// Keeps the type of the values.
pub fn resample(mut image: Pixels, size: [usize; 2], filter: Filter) -> Pixels {
    if image.shape[..2] == size {
        return image;
    }
    if filter == Filter::Nearest {
        let [rows, columns] = [0, 1].map(|axis| nearest(image.shape[axis], size[axis]));
        return image.pick(&rows, &columns);
    }
    // Colours count by their opacity, so that hidden ones do not bleed into the others.
    change_colors(&mut image, |color, alpha| (color * alpha + 127) / 255);
    for axis in order(image.shape, size) {
        if image.shape[axis] != size[axis] {
            image = along(axis, &image, &taps(image.shape[axis], size[axis], filter));
        }
    }
    change_colors(&mut image, |color, alpha| (255 * color).checked_div(alpha).unwrap_or(color));
    image
}

/// The width goes first, unless the height shrinks by more than twice as much. Before version 13,
/// Pillow made almost no such exception, which moves some values by rounding.
pub fn order([height, width, _]: [usize; 3], size: [usize; 2]) -> [usize; 2] {
    if height.saturating_sub(size[0]) > 2 * width.saturating_sub(size[1]) { [0, 1] } else { [1, 0] }
}

/// Pillow adds the step up, which rounds otherwise than a product.
fn nearest(from: usize, to: usize) -> Vec<usize> {
    let step = from as f64 / to as f64;
    let places = std::iter::successors(Some(step * 0.5), |place| Some(place + step));
    places.take(to).map(|place| (place as usize).min(from - 1)).collect()
}

/// Changes the colours of an 8-bit image that has alpha.
fn change_colors(image: &mut Pixels, change: impl Fn(u32, u32) -> u32) {
    let (Values::U8(all), channels @ (2 | 4)) = (&mut image.values, image.shape[2]) else { return };
    for pixel in all.chunks_exact_mut(channels) {
        let alpha = pixel[channels - 1].into();
        for color in &mut pixel[..channels - 1] {
            *color = change((*color).into(), alpha).min(255) as u8;
        }
    }
}

fn taps(from: usize, to: usize, filter: Filter) -> Vec<Taps<f64>> {
    let (radius, kernel): (f64, fn(f64) -> f64) = match filter {
        Filter::Nearest | Filter::Box => (0.5, |x| f64::from(x > -0.5 && x <= 0.5)),
        Filter::Bilinear => (1.0, |x| (1.0 - x.abs()).max(0.0)),
        Filter::Hamming => (1.0, hamming),
        Filter::Bicubic => (2.0, cubic),
        Filter::Lanczos => (3.0, |x| if x.abs() < 3.0 { sinc(x) * sinc(x / 3.0) } else { 0.0 }),
    };
    let scale = from as f64 / to as f64;
    // The kernel widens as the image shrinks, which is the antialiasing.
    let (reach, narrowing) = (radius * scale.max(1.0), 1.0 / scale.max(1.0));
    let of = |at: usize| {
        let center = (at as f64 + 0.5) * scale;
        let (start, end) = ((center - reach + 0.5) as usize, (center + reach + 0.5) as usize);
        let weight = |source: usize| kernel((source as f64 - center + 0.5) * narrowing);
        let mut weights: Vec<_> = (start..end.min(from)).map(weight).collect();
        let sum: f64 = weights.iter().sum();
        if sum != 0.0 {
            weights.iter_mut().for_each(|weight| *weight /= sum);
        }
        Taps { start, weights }
    };
    (0..to).map(of).collect()
}

/// Keys' kernel, with a = -0.5.
pub fn cubic(x: f64) -> f64 {
    match x.abs() {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        _ => 0.0,
    }
}

fn hamming(x: f64) -> f64 {
    if x.abs() < 1.0 { sinc(x) * (0.54 + 0.46 * (x * PI).cos()) } else { 0.0 }
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) }
}

fn along(axis: usize, image: &Pixels, taps: &[Taps<f64>]) -> Pixels {
    // The values that move together: a pixel along a row, or a whole row down the columns.
    let unit: usize = image.shape[axis + 1..].iter().product();
    let run = image.shape[axis] * unit;
    let values = match &image.values {
        Values::U8(all) if axis == 1 && unit <= 4 => {
            Values::U8(bytes_across(all, run, unit, &fixed_point(taps)))
        }
        Values::U8(all) => Values::U8(bytes_down(all, run, unit, &fixed_point(taps))),
        Values::U16(all) => Values::U16(in_doubles(all, run, unit, taps, |sum| sum.round() as u16)),
        Values::F32(all) => Values::F32(in_doubles(all, run, unit, taps, |sum| sum as f32)),
    };
    let mut shape = image.shape;
    shape[axis] = taps.len();
    Pixels { shape, values }
}

fn fixed_point(taps: &[Taps<f64>]) -> Vec<Taps<i32>> {
    let fixed = |weight: &f64| (weight * f64::from(1 << PRECISION)).round() as i32;
    let of = |own: &Taps<f64>| Taps {
        start: own.start,
        weights: own.weights.iter().map(fixed).collect(),
    };
    taps.iter().map(of).collect()
}

const HALF: i32 = 1 << (PRECISION - 1);

#[inline(always)]
fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, 255) as u8
}

/// Along rows of `run` bytes. A few rows go at once, so that each weight meets a full vector.
#[multiversion(targets("x86_64+avx2"))]
fn bytes_across(all: &[u8], run: usize, channels: usize, taps: &[Taps<i32>]) -> Vec<u8> {
    const LANES: usize = 24;
    let (rows, new_run) = (LANES / channels, taps.len() * channels);
    let mut resized = vec![0; all.len() / run * new_run];
    let (mut old, mut new) = (vec![[0_u8; LANES]; run / channels], vec![[0_u8; LANES]; taps.len()]);
    for (from, into) in all.chunks(rows * run).zip(resized.chunks_mut(rows * new_run)) {
        for (row, line) in from.chunks_exact(run).enumerate() {
            for (column, pixel) in old.iter_mut().zip(line.chunks_exact(channels)) {
                copy_pixel(&mut column[row * channels..], pixel, channels);
            }
        }
        for (column, taps) in new.iter_mut().zip(taps) {
            let mut sums = [HALF; LANES];
            for (values, weight) in old[taps.start..].iter().zip(&taps.weights) {
                (0..LANES).for_each(|lane| sums[lane] += i32::from(values[lane]) * weight);
            }
            (0..LANES).for_each(|lane| column[lane] = to_byte(sums[lane]));
        }
        for (row, line) in into.chunks_exact_mut(new_run).enumerate() {
            for (column, pixel) in new.iter().zip(line.chunks_exact_mut(channels)) {
                copy_pixel(pixel, &column[row * channels..], channels);
            }
        }
    }
    resized
}

/// A copy of a known length needs no call.
#[inline(always)]
fn copy_pixel(into: &mut [u8], from: &[u8], channels: usize) {
    match channels {
        1 => into[0] = from[0],
        2 => into[..2].copy_from_slice(&from[..2]),
        3 => into[..3].copy_from_slice(&from[..3]),
        _ => into[..4].copy_from_slice(&from[..4]),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn bytes_down(all: &[u8], run: usize, unit: usize, taps: &[Taps<i32>]) -> Vec<u8> {
    let mut resized = Vec::with_capacity(all.len() / run * taps.len() * unit);
    let mut sums = vec![0; unit];
    for units in all.chunks_exact(run) {
        for Taps { start, weights } in taps {
            sums.fill(HALF);
            for (values, weight) in units[start * unit..].chunks_exact(unit).zip(weights) {
                sums.iter_mut().zip(values).for_each(|(sum, at)| *sum += i32::from(*at) * weight);
            }
            resized.extend(sums.iter().map(|sum| to_byte(*sum)));
        }
    }
    resized
}

fn in_doubles<T: AsPrimitive<f64>>(
    all: &[T],
    run: usize,
    unit: usize,
    taps: &[Taps<f64>],
    round: impl Fn(f64) -> T,
) -> Vec<T> {
    let mut resized = Vec::with_capacity(all.len() / run * taps.len() * unit);
    let mut sums = vec![0.0; unit];
    for units in all.chunks_exact(run) {
        for Taps { start, weights } in taps {
            sums.fill(0.0);
            for (values, weight) in units[start * unit..].chunks_exact(unit).zip(weights) {
                sums.iter_mut().zip(values).for_each(|(sum, at)| *sum += at.as_() * weight);
            }
            resized.extend(sums.iter().map(|sum| round(*sum)));
        }
    }
    resized
}
