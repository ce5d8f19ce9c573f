//! Images. Each is decoded and edited before the next, so that only its final size is held.

mod decode;
mod edit;
mod header;
pub mod order;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Array, UInt8Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, UInt8Type};
use serde::{Deserialize, Serialize};

use self::decode::Stored;
pub use self::decode::is_spark_image;
pub use self::edit::Edit;
use super::Tools;
use super::column::null_rows;
use super::dense::{Dense, Shapes};
use super::evaluate::Context;
use super::term::Term;
use crate::backend::tensorflow::images::Method;
use crate::base::faults::Faults;
use crate::base::shape;
use crate::base::tensor::{DType, Elements, Shape, Tensor};
use crate::{Error, Result};

/// The pixels of each row.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Image {
    pub source: Term,
    /// Whether `source` is to be decoded, and is not yet an array of pixels.
    pub is_encoded: bool,
    /// How many it is decoded to; by default, each image's own.
    pub channels: Option<usize>,
    pub edits: Vec<Edit>,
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
    pub fn evaluate(&self, context: &Context, faults: &mut Faults) -> Result<Dense> {
        let (source, null) = self.source(context, faults)?;
        let changes_type = |edit: &Edit| matches!(edit, Edit::Resize(_, how) | Edit::Scale(_, how) if *how != Method::Nearest);
        let is_float = self.edits.iter().any(changes_type)
            || matches!(&source, Source::Arrays(rows) if rows.values.data_type().is_floating());
        let (mut floats, mut bytes) = (Vec::new(), Vec::new());
        let (mut spans, mut shapes) = (vec![0], Shapes::with_capacity(null.len()));
        let mut shape = vec![0; 3];
        for (row, is_null) in null.iter().enumerate() {
            if !is_null && !faults.has(row) {
                match self.pixels(&source, row, context) {
                    Ok(image) => {
                        // Room for all at once, where they are sure to be alike.
                        let alike = if self.size().is_some() { null.len() - row } else { 1 };
                        append(&mut floats, image.floats(), alike);
                        append(&mut bytes, image.numbers::<u8>(), alike);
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
        if !self.is_encoded {
            let fixed = self.size().map_or(0, |[height, width]| bytes_of([height, width, 3], 1));
            counts.iter_mut().for_each(|count| *count = count.saturating_add(fixed));
            return Ok(());
        }
        if let (Source::Stored(stored), _) = self.source(context, &mut Faults::default())? {
            for (row, count) in counts.iter_mut().enumerate() {
                let Ok(shape) = stored.shape(row) else { continue };
                let shape = self.edits.iter().fold(shape, |shape, edit| edit.shape(shape));
                *count = count.saturating_add(bytes_of(shape, 1));
            }
        }
        Ok(())
    }

    /// Also whether each row is null.
    fn source(&self, context: &Context, faults: &mut Faults) -> Result<(Source, Vec<bool>)> {
        if !self.is_encoded {
            let mut rows = Context { normalized: true, ..*context }.dense(&self.source, faults)?;
            if *rows.values.data_type() != DataType::UInt8 {
                rows.values = cast(&rows.values, &DataType::Float32)?;
            }
            let null = rows.null.clone();
            return Ok((Source::Arrays(rows), null));
        }
        if let Term::Column(path) = &self.source {
            let column = path.read(context.batch)?;
            if let Some(stored) = Stored::of_spark(&column, self.channels) {
                return Ok((Source::Stored(stored), null_rows(&column)));
            }
        }
        let (bytes, null) = context.strings(&self.source, faults)?;
        Ok((Source::Stored(Stored::encoded(bytes, self.channels)), null))
    }

    fn pixels(&self, source: &Source, row: usize, context: &Context) -> Result<Tensor> {
        let image = match source {
            Source::Stored(stored) => stored.pixels(row, context.tools)?,
            Source::Arrays(rows) => of_array(rows, row)?,
        };
        let image =
            self.edits.iter().try_fold(image, |image, edit| edit.apply(image, context.tools))?;
        let shape = [0, 1, 2].map(|axis| image.shape[axis]);
        check_size(shape, context.dtype.width().unwrap_or(1), context.tools)?;
        Ok(image)
    }
}

fn append<T: Copy>(all: &mut Vec<T>, more: Option<&[T]>, times: usize) {
    if let Some(more) = more {
        all.reserve(more.len() * times);
        all.extend_from_slice(more);
    }
}

fn of_array(rows: &Dense, row: usize) -> Result<Tensor> {
    let shape = match *rows.shapes.of(row) {
        [height @ (1..), width @ (1..)] => vec![height, width, 1],
        [height @ (1..), width @ (1..), channels @ (1..)] => vec![height, width, channels],
        ref other => {
            let found = shape::show(other);
            return Err(rejected(format!("the shape {found} is no [height, width, channels]")));
        }
    };
    let values = rows.values.slice(rows.spans[row], rows.span(row).len());
    let (dtype, buffer) = match values.as_primitive_opt::<UInt8Type>() {
        Some(bytes) => (DType::UInt8, bytes.values().inner()),
        None => (DType::Float32, values.as_primitive::<Float32Type>().values().inner()),
    };
    Ok(Tensor { dtype, shape, elements: Elements::Plain(buffer.clone()) })
}

fn bytes_of(shape: [usize; 3], width: usize) -> usize {
    shape.into_iter().fold(width, usize::saturating_mul)
}

fn check_size(shape: [usize; 3], width: usize, tools: &Tools) -> Result<()> {
    let what = || format!("the size in bytes of {} pixels", shape::show(&shape));
    tools.limits.tensor_bytes.check(bytes_of(shape, width) as u64, what).map_err(rejected)
}

/// A fault of one row.
fn rejected(reason: impl ToString) -> Error {
    Error::Rejected(reason.to_string())
}
