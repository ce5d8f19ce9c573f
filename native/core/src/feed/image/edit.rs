//! `resize`, `resample`, `center_crop` and `bgr`: from one image to another.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pixels::Pixels;
use super::resample::{FILTERS, Filter, order, resample};
use super::resize::{METHODS, Method, resize};
use super::{check_size, declared, rejected};
use crate::base::names::unknown;
use crate::base::settings::Limits;
use crate::base::spec::{Expr, wrong_arguments};
use crate::base::tensor::Shape;
use crate::{Result, usage};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Edit {
    Resize(Size, Method),
    Resample(Size, Filter),
    Crop([usize; 2]),
    /// A crop as torchvision's, which rounds a margin of half a pixel to an even one.
    RoundedCrop([usize; 2]),
    /// A crop that puts zeros around a smaller image.
    CropOrPad([usize; 2]),
    Bgr,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Size {
    /// The height and the width.
    Exact([usize; 2]),
    /// That of the shorter side, with the other in proportion.
    Shorter(usize),
}

impl Edit {
    /// `arguments` are those after the image.
    pub fn parse(function: &str, arguments: &[Expr], row_shape: &Shape) -> Result<Self> {
        let (arguments, method) = match arguments {
            [sizes @ .., Expr::Literal(Value::String(name))] => (sizes, Some(name.as_str())),
            _ => (arguments, None),
        };
        let sizes: Option<Vec<_>> = arguments.iter().map(Expr::as_count).collect();
        let size = match (sizes.as_deref(), declared(row_shape)) {
            (Some([]), _) if function == "bgr" => None,
            (Some([]), [Some(height), Some(width), _]) => Some(Size::Exact([height, width])),
            (Some([]), _) => {
                return Err(usage!(
                    "The input declares no height and width, so state them, as in \
                     {function}(x, 224, 224)."
                ));
            }
            (Some(&[shorter]), _) => Some(Size::Shorter(shorter)),
            (Some(&[height, width]), _) => Some(Size::Exact([height, width])),
            _ => None,
        };
        Ok(match (function, size, method) {
            ("resize", Some(size), name) => {
                Self::Resize(size, named(function, name.unwrap_or("bilinear"), &METHODS)?)
            }
            ("resample", Some(size), name) => {
                Self::Resample(size, named(function, name.unwrap_or("bicubic"), &FILTERS)?)
            }
            ("center_crop", Some(size), name) => {
                let size = match size {
                    Size::Exact(size) => size,
                    Size::Shorter(side) => [side; 2],
                };
                match name {
                    None => Self::Crop(size),
                    Some(name) => {
                        named(function, name, &[("torchvision", Self::RoundedCrop(size))])?
                    }
                }
            }
            ("center_crop", ..) => return Err(wrong_arguments("center_crop(x, height, width)")),
            ("bgr", _, None) if arguments.is_empty() => Self::Bgr,
            ("bgr", ..) => return Err(wrong_arguments("bgr(x)")),
            _ => {
                return Err(wrong_arguments(&format!(
                    "{function}(x, height, width) or {function}(x, shorter), and then a method \
                     such as 'bicubic' if need be"
                )));
            }
        })
    }

    /// The height and the width of any result, if they are always the same.
    pub fn size(self) -> Option<[usize; 2]> {
        match self {
            Self::Resize(Size::Exact(size), _)
            | Self::Resample(Size::Exact(size), _)
            | Self::Crop(size)
            | Self::RoundedCrop(size)
            | Self::CropOrPad(size) => Some(size),
            _ => None,
        }
    }

    pub fn gives_floats(self) -> bool {
        matches!(self, Self::Resize(_, method) if method != Method::Nearest)
    }

    /// The shape that it gives an image, which is not empty.
    pub fn shape(self, [height, width, channels]: [usize; 3]) -> [usize; 3] {
        let scaled = |shorter: usize, round: fn(f64) -> f64| {
            [height, width]
                .map(|side| round(side as f64 * shorter as f64 / height.min(width) as f64) as usize)
        };
        let [height, width] = match self {
            Self::Resize(Size::Shorter(shorter), _) => scaled(shorter, f64::round_ties_even),
            // As `transformers` and `torchvision` size what they ask of Pillow.
            Self::Resample(Size::Shorter(shorter), _) => scaled(shorter, f64::floor),
            _ => self.size().unwrap_or([height, width]),
        };
        [height, width, channels]
    }

    pub fn apply(self, image: Pixels, limits: &Limits) -> Result<Pixels> {
        let shape @ [height, width, _] = self.shape(image.shape);
        let [own_height, own_width, _] = image.shape;
        if shape.contains(&0) {
            return Err(rejected("the input takes an image with no pixels"));
        }
        match self {
            Self::Resize(_, method) => {
                check_size(shape, size_of::<f32>(), limits)?;
                Ok(resize(image, [height, width], method))
            }
            Self::Resample(_, filter) => {
                // Between its two passes, one side may still have a larger old size.
                let [_, later] = order(image.shape, [height, width]);
                let mut largest = shape;
                largest[later] = shape[later].max(image.shape[later]);
                check_size(largest, image.value_bytes(), limits)?;
                Ok(resample(image, [height, width], filter))
            }
            Self::Crop(_) | Self::RoundedCrop(_) if own_height < height || own_width < width => {
                Err(rejected(format!(
                    "the image is {own_height} high and {own_width} wide, too small for a crop of \
                     {height} by {width}; resize it first, as in center_crop(resize(x, {}), \
                     {height}, {width})",
                    height.max(width)
                )))
            }
            Self::Crop(size) | Self::RoundedCrop(size) | Self::CropOrPad(size) => {
                check_size(shape, image.value_bytes(), limits)?;
                let is_rounded = matches!(self, Self::RoundedCrop(_));
                Ok(image.middle(size, if is_rounded { f64::round_ties_even } else { f64::floor }))
            }
            Self::Bgr => Ok(image.reverse_channels()),
        }
    }
}

fn named<T: Copy>(function: &str, name: &str, all: &[(&str, T)]) -> Result<T> {
    let found = all.iter().find(|(own, _)| *own == name).map(|(_, method)| *method);
    found.ok_or_else(|| unknown(&format!("{function} method"), name, all.iter().map(|at| at.0)))
}
