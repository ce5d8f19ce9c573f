//! The image processors of `transformers` that we know, with what each does where its file is silent.

use super::super::edit::Size::{self, Exact, Shorter};
use super::super::resample::Filter::{self, Bicubic, Bilinear, Nearest};

/// The mean and the standard deviation of each channel.
type Statistics = [[f64; 3]; 2];

const HALVES: Statistics = [[0.5; 3], [0.5; 3]];
const IMAGENET: Statistics = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const CLIP: Statistics =
    [[0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_58, 0.275_777_11]];

/// What a class does beyond resizing, cropping, rescaling and normalizing.
#[derive(Clone, Copy, PartialEq)]
pub enum Quirk {
    None,
    /// It may squeeze to a square of its shortest edge.
    Clip,
    /// Below 384 it resizes to `size / crop_pct` and crops to `size`; from there on it squeezes.
    ConvNext,
    /// It may subtract 1 after rescaling, and may divide by the deviation twice.
    EfficientNet,
    /// It resizes the shorter side to 256/224 of `size`.
    Levit,
    /// It reverses the channels, and does not normalize.
    MobileVit,
    /// It resizes to `size / crop_pct`.
    PoolFormer,
}

pub struct Class {
    /// Its name, less `ImageProcessor`.
    pub name: &'static str,
    /// The `model_type`s of a `config.json` that stand for it where its own file names no class.
    pub models: &'static [&'static str],
    /// A lone number as `size` is read as this kind of size.
    pub size: Size,
    pub filter: Filter,
    /// The side of its crop, if it can crop.
    pub crop: Option<usize>,
    pub statistics: Statistics,
    pub quirk: Quirk,
}

impl Class {
    /// Keys that published files have, and that this class never reads.
    pub fn ignored_keys(&self) -> &'static [&'static str] {
        match self.name {
            "Blip" => &["do_pad", "size_divisor"],
            "MobileViT" => &["do_flip_channels"],
            "PoolFormer" => &["do_resize_and_center_crop"],
            "ViT" => &["do_center_crop"],
            _ => &[],
        }
    }
}

const fn class(
    name: &'static str,
    models: &'static [&'static str],
    (size, filter, crop): (Size, Filter, Option<usize>),
    statistics: Statistics,
    quirk: Quirk,
) -> Class {
    Class { name, models, size, filter, crop, statistics, quirk }
}

#[rustfmt::skip]
pub const CLASSES: [Class; 15] = [
    class("Beit", &["beit", "data2vec-vision"],
        (Exact([256; 2]), Bicubic, Some(224)), HALVES, Quirk::None),
    class("Bit", &["bit", "dinov2", "focalnet", "hiera"],
        (Shorter(224), Bicubic, Some(224)), CLIP, Quirk::None),
    class("Blip", &["blip", "blip-2"],
        (Exact([384; 2]), Bicubic, None), CLIP, Quirk::None),
    class("CLIP", &["clip", "git", "groupvit"],
        (Shorter(224), Bicubic, Some(224)), CLIP, Quirk::Clip),
    class("ConvNext", &["convnext", "convnextv2", "cvt", "regnet", "resnet", "van"],
        (Shorter(384), Bilinear, None), HALVES, Quirk::ConvNext),
    class("DeiT", &["deit"],
        (Exact([256; 2]), Bicubic, Some(224)), HALVES, Quirk::None),
    class("EfficientNet", &["efficientnet"],
        (Exact([346; 2]), Nearest, Some(289)), HALVES, Quirk::EfficientNet),
    class("Levit", &["levit"],
        (Shorter(224), Bicubic, Some(224)), IMAGENET, Quirk::Levit),
    class("MobileNetV1", &["mobilenet_v1"],
        (Shorter(256), Bilinear, Some(224)), HALVES, Quirk::None),
    class("MobileNetV2", &["mobilenet_v2"],
        (Shorter(256), Bilinear, Some(224)), HALVES, Quirk::None),
    class("MobileViT", &["mobilevit", "mobilevitv2"],
        (Shorter(224), Bilinear, Some(256)), HALVES, Quirk::MobileVit),
    class("PoolFormer", &["poolformer"],
        (Shorter(224), Bicubic, Some(224)), IMAGENET, Quirk::PoolFormer),
    class("Segformer", &["segformer", "upernet"],
        (Exact([512; 2]), Bilinear, None), IMAGENET, Quirk::None),
    class("Siglip", &["siglip"],
        (Exact([224; 2]), Bicubic, None), HALVES, Quirk::None),
    class("ViT",
        &["dinat", "ijepa", "nat", "swiftformer", "swin", "swinv2", "vit", "vit_mae", "vit_msn"],
        (Exact([224; 2]), Bilinear, None), HALVES, Quirk::None),
];
