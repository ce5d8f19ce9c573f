//! `resize`, `center_crop` and `bgr`: from one image to another.

use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::ArrowNativeType;
use serde::{Deserialize, Serialize};

use super::{declared, rejected};
use crate::backend::tensorflow::images::{self, Method};
use crate::base::names::unknown;
use crate::base::spec::{Expr, wrong_arguments};
use crate::base::tensor::{Elements, Shape, Tensor};
use crate::feed::Tools;
use crate::{Result, usage};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Edit {
    Resize([usize; 2], Method),
    /// To that size of the shorter side, in proportion.
    Scale(usize, Method),
    Crop([usize; 2]),
    Bgr,
}

impl Edit {
    /// `arguments` are those after the image.
    pub fn parse(function: &str, arguments: &[Expr], row_shape: &Shape) -> Result<Self> {
        let (arguments, method) = match arguments {
            [sizes @ .., Expr::Literal(name)] if function == "resize" && name.is_string() => {
                (sizes, method(name.as_str().unwrap_or_default())?)
            }
            _ => (arguments, Method::Bilinear),
        };
        let of_input = || match declared(row_shape) {
            [Some(height), Some(width), _] => Ok([height, width]),
            _ => Err(usage!(
                "The input declares no height and width, so state them, as in \
                 {function}(x, 224, 224)."
            )),
        };
        let sizes: Option<Vec<_>> = arguments.iter().map(Expr::as_count).collect();
        Ok(match (function, sizes.as_deref()) {
            ("resize", Some([])) => Self::Resize(of_input()?, method),
            ("resize", Some(&[shorter])) => Self::Scale(shorter, method),
            ("resize", Some(&[height, width])) => Self::Resize([height, width], method),
            ("resize", _) => {
                return Err(wrong_arguments(
                    "resize(x, height, width) or resize(x, shorter), and then a method such as \
                     'bicubic' if need be",
                ));
            }
            ("bgr", Some([])) => Self::Bgr,
            ("bgr", _) => return Err(wrong_arguments("bgr(x)")),
            (_, Some([])) => Self::Crop(of_input()?),
            (_, Some(&[side])) => Self::Crop([side; 2]),
            (_, Some(&[height, width])) => Self::Crop([height, width]),
            _ => return Err(wrong_arguments("center_crop(x, height, width)")),
        })
    }

    /// The height and the width of any result, if they are always the same.
    pub fn size(self) -> Option<[usize; 2]> {
        match self {
            Self::Resize(size, _) | Self::Crop(size) => Some(size),
            Self::Scale(..) | Self::Bgr => None,
        }
    }

    /// The shape that it gives an image, which is not empty.
    pub fn shape(self, [height, width, channels]: [usize; 3]) -> [usize; 3] {
        let [height, width] = match self {
            Self::Scale(shorter, _) => [height, width].map(|side| {
                (side as f64 * shorter as f64 / height.min(width) as f64).round_ties_even() as usize
            }),
            _ => self.size().unwrap_or([height, width]),
        };
        [height, width, channels]
    }

    pub fn apply(self, image: Tensor, tools: &Tools) -> Result<Tensor> {
        let shape = self.shape([0, 1, 2].map(|axis| image.shape[axis]));
        match self {
            Self::Resize(_, method) | Self::Scale(_, method) => {
                super::check_size(shape, size_of::<f32>(), tools)?;
                images::resize(tools.runtime, image, [shape[0], shape[1]], method)
            }
            Self::Crop(size) => crop(&image, size),
            Self::Bgr => Ok(reverse_channels(&image)),
        }
    }
}

fn method(name: &str) -> Result<Method> {
    let found = Method::ALL.into_iter().find(|method| method.name() == name);
    found.ok_or_else(|| unknown("resize method", name, Method::ALL.map(Method::name)))
}

/// Its bytes, and how many of them a pixel has.
fn bytes(image: &Tensor) -> (&[u8], usize) {
    let pixel = image.shape[2] * image.dtype.width().unwrap_or(1);
    match &image.elements {
        Elements::Plain(bytes) => (bytes, pixel),
        Elements::Strings(_) => (&[], pixel),
    }
}

fn crop(image: &Tensor, [height, width]: [usize; 2]) -> Result<Tensor> {
    let (own_height, own_width) = (image.shape[0], image.shape[1]);
    if own_height < height || own_width < width {
        return Err(rejected(format!(
            "the image is {own_height} high and {own_width} wide, too small for a crop of {height} \
             by {width}; resize it first, as in center_crop(resize(x, {}), {height}, {width})",
            height.max(width)
        )));
    }
    let (all, pixel) = bytes(image);
    let (top, left) = ((own_height - height) / 2, (own_width - width) / 2);
    let mut middle = MutableBuffer::new(height * width * pixel);
    for line in all.chunks_exact(own_width * pixel).skip(top).take(height) {
        middle.extend_from_slice(&line[left * pixel..][..width * pixel]);
    }
    let shape = vec![height, width, image.shape[2]];
    Ok(Tensor { dtype: image.dtype, shape, elements: Elements::Plain(middle.into()) })
}

fn reverse_channels(image: &Tensor) -> Tensor {
    fn of<T: ArrowNativeType>(values: &[T], channels: usize) -> Buffer {
        let mut values = values.to_vec();
        values.chunks_exact_mut(channels).for_each(<[T]>::reverse);
        Buffer::from_vec(values)
    }
    let reversed = match image.floats() {
        Some(floats) => of(floats, image.shape[2]),
        None => of(bytes(image).0, image.shape[2]),
    };
    Tensor { elements: Elements::Plain(reversed), ..image.clone() }
}
