//! `decode_image`: the pixels of encoded bytes, or of Spark's `image` struct.

use arrow::array::{Array, AsArray, BinaryArray, Int32Array};
use arrow::datatypes::{DataType, Int32Type};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::file::File;
use super::pixels::{Pixels, Values};
use super::{bytes_of, declared, rejected};
use crate::Result;
use crate::base::settings::Limits;
use crate::base::spec::{Expr, wrong_arguments};
use crate::base::tensor::{DType, Shape};

/// The argument that leaves an image unturned.
pub const AS_STORED: &str = "as_stored";

/// What an image is decoded to.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Decoding {
    /// By default, each image's own.
    pub channels: Option<usize>,
    pub depth: Depth,
    /// Whether it is turned as its metadata says.
    pub is_upright: bool,
}

/// The range of the decoded values.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Depth {
    /// Up to 255; a 16-bit image gives its high bytes.
    Eight,
    /// Up to 65535; an 8-bit image is stretched to that.
    Sixteen,
    /// That of each file.
    Own,
    /// Up to 255, and a 16-bit image is a bad row: a float input could mean either range.
    Unstated,
}

impl Decoding {
    /// `arguments` are those after the column.
    pub fn parse(arguments: &[Expr], row_shape: &Shape, dtype: DType) -> Result<Self> {
        let depth = match dtype.width() {
            Some(1) => Depth::Eight,
            _ if dtype.is_float() => Depth::Unstated,
            _ => Depth::Own,
        };
        let mut arguments = arguments.iter().peekable();
        let channels = arguments.next_if(|at| matches!(at.as_count(), Some(1 | 3 | 4)));
        let mut has =
            |word: &str| arguments.next_if(|at| **at == Expr::Literal(Value::from(word))).is_some();
        let stated = [("uint8", Depth::Eight), ("uint16", Depth::Sixteen)];
        let decoding = Self {
            channels: channels.and_then(Expr::as_count).or(declared(row_shape)[2]),
            depth: stated.into_iter().find(|(name, _)| has(name)).map_or(depth, |at| at.1),
            is_upright: !has(AS_STORED),
        };
        match arguments.next() {
            None => Ok(decoding),
            Some(_) => Err(wrong_arguments(
                "decode_image(column), and then if need be, in this order: 1, 3 or 4 channels, \
                 'uint8' or 'uint16', and 'as_stored'",
            )),
        }
    }
}

impl Depth {
    fn apply(self, image: Pixels) -> Result<Pixels> {
        let values = match (self, image.values) {
            (Self::Eight, Values::U16(all)) => {
                Values::U8(all.into_iter().map(|value| (value >> 8) as u8).collect())
            }
            (Self::Sixteen, Values::U8(all)) => {
                Values::U16(all.into_iter().map(|value| u16::from(value) * 257).collect())
            }
            (Self::Unstated, Values::U16(_)) => {
                return Err(rejected(
                    "the image has 16 bits a channel, and a float input does not say which range \
                     it takes; write decode_image(column, 'uint8') for 0 to 255, or \
                     decode_image(column, 'uint16') for 0 to 65535",
                ));
            }
            (_, values) => values,
        };
        Ok(Pixels { values, ..image })
    }
}

/// Whether a column is the `image` of Spark's image data source.
pub fn is_spark_image(data_type: &DataType) -> bool {
    let DataType::Struct(fields) = data_type else { return false };
    let has = |name, wanted| fields.find(name).is_some_and(|at| *at.1.data_type() == wanted);
    SIZES.iter().all(|name| has(name, DataType::Int32)) && has("data", DataType::Binary)
}

const SIZES: [&str; 3] = ["height", "width", "nChannels"];

/// A column of images that are yet to be decoded.
pub struct Stored {
    bytes: BinaryArray,
    /// The sizes of Spark's images, whose bytes are pixels in the order BGR.
    sizes: Option<Vec<Int32Array>>,
    decoding: Decoding,
}

impl Stored {
    pub fn encoded(bytes: BinaryArray, decoding: Decoding) -> Self {
        Self { bytes, sizes: None, decoding }
    }

    pub fn of_spark(column: &dyn Array, decoding: Decoding) -> Option<Self> {
        let field = |name| column.as_struct_opt()?.column_by_name(name);
        let size = |name| field(name)?.as_primitive_opt::<Int32Type>().cloned();
        let sizes = SIZES.into_iter().map(size).collect::<Option<_>>()?;
        Some(Self { bytes: field("data")?.as_binary_opt()?.clone(), sizes: Some(sizes), decoding })
    }

    /// The shape that a row declares.
    pub fn shape(&self, row: usize, limits: &Limits) -> Result<[usize; 3]> {
        let [height, width, own] = match &self.sizes {
            Some(sizes) => self.spark_shape(sizes, row)?,
            None => self.file(row, limits)?.shape(),
        };
        Ok([height, width, self.decoding.channels.unwrap_or(own)])
    }

    pub fn pixels(&self, row: usize, limits: &Limits) -> Result<Pixels> {
        let Decoding { channels, depth, .. } = self.decoding;
        let Some(sizes) = &self.sizes else {
            let file = self.file(row, limits)?;
            let channels = channels.unwrap_or(file.shape()[2]);
            return depth.apply(file.decode(channels)?);
        };
        let shape @ [_, _, own] = self.spark_shape(sizes, row)?;
        let mut all = self.bytes.value(row).to_vec();
        if own > 1 {
            all.chunks_exact_mut(own).for_each(|pixel| pixel.swap(0, 2));
        }
        let image = Pixels { shape, values: Values::U8(all) };
        depth.apply(image.with_channels(channels.unwrap_or(own)))
    }

    fn file(&self, row: usize, limits: &Limits) -> Result<File<'_>> {
        File::open(self.bytes.value(row), self.decoding.is_upright, limits.tensor_bytes)
    }

    fn spark_shape(&self, sizes: &[Int32Array], row: usize) -> Result<[usize; 3]> {
        let shape = [0, 1, 2].map(|axis| sizes[axis].value(row).max(0) as usize);
        let ([height, width, channels], found) = (shape, self.bytes.value(row).len());
        if shape.contains(&0) {
            return Err(rejected("the image is broken: Spark could not decode it"));
        }
        if ![1, 3, 4].contains(&channels) || bytes_of(shape, 1) != found {
            return Err(rejected(format!(
                "its {found} bytes are no {width}x{height} image of {channels} 8-bit channels"
            )));
        }
        Ok(shape)
    }
}
