//! `channels_first`, and the feeds that would mix up an image's axes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::Float32Type;

use crate::base::faults::Faults;
use crate::base::shape::{self, is_channels_first};
use crate::base::tensor::Shape;
use crate::feed::rows::dense::Dense;
use crate::{Result, usage};

/// How to order an image's axes, for an error to show.
pub const CURE: &str = "Put channels_first around the other functions, as in \
                    channels_first(normalize(resize(decode_image(column)), mean, std)).";

/// The shape of an image that `channels_first` turns into `declared`.
pub fn channels_last(declared: &Shape) -> Shape {
    let &[.., channels, height, width] = declared.as_deref()? else { return None };
    Some(vec![height, width, channels])
}

/// Refuses to make an image for an input that wants its channels at the other end.
pub fn check_input(declared: &Shape, gives_first: bool) -> Result<()> {
    let sizes = declared.as_deref().unwrap_or_default();
    match gives_first {
        true if is_colour_last(sizes) => {
            Err(usage!("The input takes the channels last, so leave channels_first out."))
        }
        false if is_channels_first(sizes) => {
            Err(usage!("The input takes the channels first, which no reshape gives. {CURE}"))
        }
        _ => Ok(()),
    }
}

/// Whether a shape is plainly `[height, width, channels]`.
pub fn is_colour_last(sizes: &[Option<usize>]) -> bool {
    matches!(sizes, [.., height, _, Some(3 | 4)] if !matches!(height, Some(1 | 3 | 4)))
}

/// Turns each `[height, width, channels]` row into `[channels, height, width]`.
pub fn channels_first(rows: Dense, faults: &mut Faults) -> Result<Dense> {
    let rows = rows.map_shapes(faults, |row| match *row {
        [height, width] => Ok(vec![1, height, width]),
        [height, width, channels] => Ok(vec![channels, height, width]),
        _ => Err(format!("the shape {} is no [height, width, channels]", shape::show(row))),
    });
    let values: ArrayRef = match rows.values.as_primitive_opt::<Float32Type>() {
        // The usual type is moved directly, which is several times as fast as by its places.
        Some(floats) => Arc::new(Float32Array::from(to_planes(floats.values(), &rows, faults))),
        None => {
            let places: Vec<u64> = (0..rows.values.len() as u64).collect();
            take(&rows.values, &UInt64Array::from(to_planes(&places, &rows, faults)), None)?
        }
    };
    Ok(Dense { values, filled: None, ..rows })
}

/// `rows` already have their new shapes.
fn to_planes<T: Copy>(all: &[T], rows: &Dense, faults: &Faults) -> Vec<T> {
    let mut planes = Vec::with_capacity(all.len());
    for row in (0..rows.rows()).filter(|row| rows.is_good(*row, faults)) {
        let (span, channels) = (rows.span(row), rows.shapes.of(row)[0]);
        planes.extend_from_slice(&all[planes.len()..span.start]);
        for at in 0..channels {
            planes.extend(all[span.clone()].chunks_exact(channels).map(|pixel| pixel[at]));
        }
    }
    planes.extend_from_slice(&all[planes.len()..]);
    planes
}
