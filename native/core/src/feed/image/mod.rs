//! Images. Each is decoded and edited before the next, so that only its final size is held.

mod decode;
mod edit;
mod file;
pub mod order;
mod pixels;
pub mod preprocess;
mod resample;
mod resize;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Array, UInt8Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, UInt8Type};
use serde::{Deserialize, Serialize};

pub use self::decode::{Decoding, is_spark_image};
use self::decode::{Depth, Stored};
pub use self::edit::Edit;
use self::pixels::{Pixels, Values};
use super::column::null_rows;
use super::dense::{Dense, Shapes};
use super::evaluate::Context;
use super::term::Term;
use crate::base::faults::Faults;
use crate::base::settings::Limits;
use crate::base::shape;
use crate::base::tensor::Shape;
use crate::{Error, Result};

/// The pixels of each row.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Image {
    pub source: Term,
    /// None if `source` is already an array of pixels.
    pub decoding: Option<Decoding>,
    pub edits: Vec<Edit>,
    /// Whether a `cast` follows, for which resizing must not push a pixel out of its range.
    pub is_cast: bool,
    /// The settings that `preprocess` read, if it made this.
    pub preprocessor: Option<String>,
}

/// The height, the width and the channels of an input that takes an image.
pub fn declared(row_shape: &Shape) -> [Option<usize>; 3] {
    match row_shape.as_deref() {
        Some(&[.., height, width, channels @ (None | Some(1 | 3 | 4))]) => {
            [height, width, channels]
        }
        Some(&[height, width]) => [height, width, Some(1)],
        _ => [None; 3],
    }
}

enum Source {
    Stored(Stored),
    /// Of `uint8` or `float32`.
    Arrays(Dense),
}

impl Image {
    pub fn new(source: Term, decoding: Option<Decoding>) -> Self {
        Self { source, decoding, edits: Vec::new(), is_cast: false, preprocessor: None }
    }

    pub fn evaluate(&self, context: &Context, faults: &mut Faults) -> Result<Dense> {
        let (source, null) = self.source(context, faults)?;
        // Floats also hold 16-bit pixels, exactly.
        let is_float = self.edits.iter().any(|edit| edit.gives_floats())
            || self.decoding.is_some_and(|how| matches!(how.depth, Depth::Sixteen | Depth::Own))
            || matches!(&source, Source::Arrays(rows) if rows.values.data_type().is_floating());
        let (mut floats, mut bytes) = (Vec::<f32>::new(), Vec::<u8>::new());
        let (mut spans, mut shapes) = (vec![0], Shapes::with_capacity(null.len()));
        let mut shape = [0; 3];
        for (row, is_null) in null.iter().enumerate() {
            if !is_null && !faults.has(row) {
                match self.pixels(&source, row, context) {
                    Ok(image) => {
                        // Room for all at once, where they are sure to be alike.
                        let alike = if self.size().is_some() { null.len() - row } else { 1 };
                        match &image.values {
                            Values::U8(all) if !is_float => append(&mut bytes, all, alike),
                            Values::U8(all) => append(&mut floats, all, alike),
                            Values::U16(all) => append(&mut floats, all, alike),
                            Values::F32(all) => append(&mut floats, all, alike),
                        }
                        shape = image.shape;
                    }
                    Err(Error::Rejected(reason)) => faults.add(row, || reason),
                    Err(other) => return Err(other),
                }
            }
            spans.push(floats.len() + bytes.len());
            shapes.push(&shape);
        }
        let values: ArrayRef = match is_float {
            true => Arc::new(Float32Array::from(floats)),
            false => Arc::new(UInt8Array::from(bytes)),
        };
        Ok(Dense::new(values, spans, shapes, null))
    }

    /// The height and the width of every row, if an edit settles them.
    pub fn size(&self) -> Option<[usize; 2]> {
        self.edits.iter().rfind(|edit| **edit != Edit::Bgr)?.size()
    }

    /// Adds to each row's count the values that it will have, by what its image declares.
    pub fn count_values(&self, context: &Context, counts: &mut [usize]) -> Result<()> {
        let channels = self.decoding.map_or(Some(3), |how| how.channels);
        if let (Some([height, width]), Some(channels)) = (self.size(), channels) {
            let fixed = bytes_of([height, width, channels], 1);
            counts.iter_mut().for_each(|count| *count = count.saturating_add(fixed));
        } else if self.decoding.is_some()
            && let (Source::Stored(stored), _) = self.source(context, &mut Faults::default())?
        {
            for (row, count) in counts.iter_mut().enumerate() {
                let Ok(shape) = stored.shape(row, &context.tools.limits) else { continue };
                let shape = self.edits.iter().fold(shape, |shape, edit| edit.shape(shape));
                *count = count.saturating_add(bytes_of(shape, 1));
            }
        }
        Ok(())
    }

    /// Also whether each row is null.
    fn source(&self, context: &Context, faults: &mut Faults) -> Result<(Source, Vec<bool>)> {
        let Some(decoding) = self.decoding else {
            let mut rows = Context { normalized: true, ..*context }.dense(&self.source, faults)?;
            if *rows.values.data_type() != DataType::UInt8 {
                rows.values = cast(&rows.values, &DataType::Float32)?;
            }
            let null = rows.null.clone();
            return Ok((Source::Arrays(rows), null));
        };
        if let Term::Column(path) = &self.source {
            let column = path.read(context.batch)?;
            if let Some(stored) = Stored::of_spark(&column, decoding) {
                return Ok((Source::Stored(stored), null_rows(&column)));
            }
        }
        let (bytes, null) = context.strings(&self.source, faults)?;
        Ok((Source::Stored(Stored::encoded(bytes, decoding)), null))
    }

    fn pixels(&self, source: &Source, row: usize, context: &Context) -> Result<Pixels> {
        let limits = &context.tools.limits;
        let image = match source {
            Source::Stored(stored) => stored.pixels(row, limits)?,
            Source::Arrays(rows) => of_array(rows, row)?,
        };
        let white = if image.value_bytes() == 1 { 255.0 } else { 65535.0 };
        let mut image =
            self.edits.iter().try_fold(image, |image, edit| edit.apply(image, limits))?;
        check_size(image.shape, context.dtype.width().unwrap_or(1), limits)?;
        if let Values::F32(all) = &mut image.values
            && self.is_cast
            && !context.dtype.is_float()
        {
            all.iter_mut().for_each(|value| *value = value.clamp(0.0, white));
        }
        Ok(image)
    }
}

fn append<S: Copy, T: From<S>>(all: &mut Vec<T>, more: &[S], times: usize) {
    all.reserve(more.len() * times);
    all.extend(more.iter().map(|value| T::from(*value)));
}

fn of_array(rows: &Dense, row: usize) -> Result<Pixels> {
    let shape = match *rows.shapes.of(row) {
        [height @ (1..), width @ (1..)] => [height, width, 1],
        [height @ (1..), width @ (1..), channels @ (1..)] => [height, width, channels],
        ref other => {
            let found = shape::show(other);
            return Err(rejected(format!("the shape {found} is no [height, width, channels]")));
        }
    };
    let span = rows.span(row);
    let values = match rows.values.as_primitive_opt::<UInt8Type>() {
        Some(bytes) => Values::U8(bytes.values()[span].to_vec()),
        None => Values::F32(rows.values.as_primitive::<Float32Type>().values()[span].to_vec()),
    };
    Ok(Pixels { shape, values })
}

fn bytes_of(shape: [usize; 3], width: usize) -> usize {
    shape.into_iter().fold(width, usize::saturating_mul)
}

fn check_size(shape: [usize; 3], width: usize, limits: &Limits) -> Result<()> {
    let what = || format!("the size in bytes of {} pixels", shape::show(&shape));
    limits.tensor_bytes.check(bytes_of(shape, width) as u64, what).map_err(rejected)
}

/// A fault of one row.
fn rejected(reason: impl ToString) -> Error {
    Error::Rejected(reason.to_string())
}
