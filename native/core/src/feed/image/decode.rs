//! The pixels of encoded bytes, or of Spark's `image` struct.

use arrow::array::{Array, AsArray, BinaryArray, Int32Array};
use arrow::datatypes::{DataType, Int32Type};

use super::header::Header;
use super::{bytes_of, rejected};
use crate::backend::tensorflow::images;
use crate::base::tensor::Tensor;
use crate::feed::Tools;
use crate::{Error, Result};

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
    /// How many the pixels should have; by default, each image's own.
    channels: Option<usize>,
}

impl Stored {
    pub fn encoded(bytes: BinaryArray, channels: Option<usize>) -> Self {
        Self { bytes, sizes: None, channels }
    }

    pub fn of_spark(column: &dyn Array, channels: Option<usize>) -> Option<Self> {
        let field = |name| column.as_struct_opt()?.column_by_name(name);
        let size = |name| field(name)?.as_primitive_opt::<Int32Type>().cloned();
        let sizes = SIZES.into_iter().map(size).collect::<Option<_>>()?;
        Some(Self { bytes: field("data")?.as_binary_opt()?.clone(), sizes: Some(sizes), channels })
    }

    /// The shape that a row declares.
    pub fn shape(&self, row: usize) -> Result<[usize; 3]> {
        let [height, width, own] = match &self.sizes {
            Some(sizes) => self.spark_shape(sizes, row)?,
            None => Header::read(self.bytes.value(row)).map_err(Error::Rejected)?.shape,
        };
        Ok([height, width, self.channels.unwrap_or(own)])
    }

    pub fn pixels(&self, row: usize, tools: &Tools) -> Result<Tensor> {
        let bytes = self.bytes.value(row);
        let image = match &self.sizes {
            Some(sizes) => {
                let shape = self.spark_shape(sizes, row)?;
                let mut pixels = bytes.to_vec();
                if shape[2] > 1 {
                    pixels.chunks_exact_mut(shape[2]).for_each(|pixel| pixel.swap(0, 2));
                }
                Tensor::of(shape.to_vec(), pixels)
            }
            None => {
                let header = Header::read(bytes).map_err(Error::Rejected)?;
                let [height, width, own] = header.shape;
                let size = bytes_of([height, width, own.max(self.channels.unwrap_or(0))], 1);
                let what = || format!("the size in bytes of this {width}x{height} image");
                let size = size.saturating_add(header.other_bytes);
                tools.limits.tensor_bytes.check(size as u64, what).map_err(rejected)?;
                let asked = self.channels.filter(|channels| header.offers(*channels));
                let encoded = self.bytes.slice(row, 1);
                images::decode(tools.runtime, encoded, asked.unwrap_or(0)).map_err(broken)?
            }
        };
        Ok(with_channels(image, self.channels))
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

fn broken(error: Error) -> Error {
    match error {
        Error::Rejected(cause) => rejected(format!("the image is broken: {cause}")),
        other => other,
    }
}

/// Drops or adds alpha, and goes between grey and colour as `tf.image` does.
fn with_channels(image: Tensor, wanted: Option<usize>) -> Tensor {
    let own = image.shape[2];
    let (Some(wanted), Some(all)) = (wanted.filter(|n| *n != own), image.numbers::<u8>()) else {
        return image;
    };
    let mut converted = vec![0; all.len() / own * wanted];
    for (into, pixel) in converted.chunks_exact_mut(wanted).zip(all.chunks_exact(own)) {
        let color = if own < 3 { [pixel[0]; 3] } else { [pixel[0], pixel[1], pixel[2]] };
        match into {
            [grey] => *grey = if own < 3 { pixel[0] } else { luma(color) },
            [red, green, blue] => [*red, *green, *blue] = color,
            _ => {
                into[..3].copy_from_slice(&color);
                into[3] = if own == 2 { pixel[1] } else { u8::MAX };
            }
        }
    }
    Tensor::of(vec![image.shape[0], image.shape[1], wanted], converted)
}

fn luma(color: [u8; 3]) -> u8 {
    let [red, green, blue] = color.map(|value| f32::from(value) * (1.0 / 255.0));
    ((red * 0.2989 + green * 0.5870 + blue * 0.1140) * 255.5) as u8
}
