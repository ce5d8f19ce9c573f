//! `preprocess`: the steps of a `preprocessor_config.json`, as the other image functions.

mod classes;
mod settings;

use serde_json::{Map, Value};

use self::classes::{CLASSES, Class, Quirk};
use self::settings::Settings;
use super::Image;
use super::decode::{AS_STORED, Decoding, Depth};
use super::edit::{Edit, Size};
use crate::base::names::listed;
use crate::base::spec::{Expr, wrong_arguments};
use crate::base::tensor::Shape;
use crate::{Result, usage};

const BY_HAND: &str = "write the steps out, as in channels_first(normalize(center_crop(resample(\
                       decode_image(column, 3), 256, 'bicubic'), 224), 127.5, 127.5))";

/// What `preprocess` does to an encoded image, in the order of the fields.
pub struct Preprocessing {
    pub image: Image,
    /// The means and the standard deviations to normalize by.
    pub scaling: [Vec<f64>; 2],
    pub puts_channels_first: bool,
}

/// `arguments` are those after the column, and `config` is the text of the file.
pub fn read(arguments: &[Expr], config: Option<&str>, row_shape: &Shape) -> Result<Preprocessing> {
    let is_upright = match arguments {
        [] => true,
        [Expr::Literal(word)] if word == AS_STORED => false,
        _ => return Err(wrong_arguments("preprocess(column) or preprocess(column, 'as_stored')")),
    };
    let Some(config) = config else {
        return Err(usage!(
            "The model has no preprocessor_config.json. Put that file beside it, or {BY_HAND}."
        ));
    };
    let refuse = |reason| {
        usage!("The model's preprocessor_config.json cannot be obeyed: {reason}. Or {BY_HAND}.")
    };
    let mut keys: Map<String, Value> = serde_json::from_str(config)
        .map_err(|error| refuse(format!("it is no JSON object ({error}). Save it again")))?;
    keys.sort_keys();
    let preprocessor = Some(Value::from(keys.clone()).to_string());
    // `transformers` puts the channels first, so only an input that says otherwise gets them last.
    let (is_last, declared) = match row_shape.as_deref() {
        Some(&[.., channels @ Some(1 | 3), _, width])
            if channels == width || !is_channels(width) =>
        {
            (false, channels)
        }
        Some(&[.., _, _, channels]) if is_channels(channels) => (true, channels),
        _ => (false, None),
    };
    let steps = Steps::read(Settings(keys), declared == Some(1)).map_err(refuse)?;
    let decoding = Decoding { channels: Some(steps.channels), depth: Depth::Eight, is_upright };
    let image = Image { edits: steps.edits, preprocessor, ..Image::new(Some(decoding)) };
    Ok(Preprocessing { image, scaling: steps.scaling, puts_channels_first: !is_last })
}

fn is_channels(size: Option<usize>) -> bool {
    matches!(size, Some(1 | 3))
}

struct Steps {
    channels: usize,
    edits: Vec<Edit>,
    scaling: [Vec<f64>; 2],
}

impl Steps {
    fn read(mut settings: Settings, takes_grey: bool) -> Result<Self, String> {
        let named = settings.0.get("image_processor_type").and_then(Value::as_str);
        let is_fast = named.is_some_and(|name| name.ends_with("Fast"));
        let class = class(&mut settings)?;
        // A fast class crops and pads where its twin does not, so there these keys are refused.
        if !is_fast {
            settings.0.retain(|key, _| !class.ignored_keys().contains(&key.as_str()));
        }
        // Without this key the pipelines of `transformers` still convert, as they load the file.
        let is_grey = !settings.flag("do_convert_rgb", false)? && takes_grey;
        let channels = if is_grey { 1 } else { 3 };
        let mut edits = resizing(class, &mut settings)?;
        edits.extend(cropping(class, &mut settings)?);
        if class.quirk == Quirk::MobileVit && settings.flag("do_flip_channel_order", true)? {
            edits.push(Edit::Bgr);
        }
        let scaling = scaling(class, &mut settings, channels)?;
        settings.finish(class.name)?;
        Ok(Self { channels, edits, scaling })
    }
}

/// In the order in which `AutoImageProcessor` looks.
fn class(settings: &mut Settings) -> Result<&'static Class, String> {
    let model = settings.text("model_type")?;
    let named = settings.text("image_processor_type")?.or(settings.text("feature_extractor_type")?);
    let known = || listed(CLASSES.iter().map(|class| format!("{}ImageProcessor", class.name)));
    let Some(name) = named else {
        let is_its = |class: &&Class| class.models.contains(&model.as_deref().unwrap_or_default());
        return CLASSES.iter().find(is_its).ok_or_else(|| {
            format!(
                "it has no image_processor_type, and no config.json beside it has a model_type \
                 that we know. Set image_processor_type to one of {}",
                known()
            )
        });
    };
    let kinds = ["ImageProcessor", "ImageProcessorFast", "FeatureExtractor"];
    let stem = kinds.iter().find_map(|kind| name.strip_suffix(kind));
    CLASSES.iter().find(|class| stem == Some(class.name)).ok_or_else(|| {
        format!("we do not know the processor {name}. Use a model with one of {}", known())
    })
}

fn resizing(class: &Class, settings: &mut Settings) -> Result<Vec<Edit>, String> {
    if settings.0.get("size").is_some_and(Value::is_object) {
        // It only says how to read a lone number.
        settings.0.remove("default_to_square");
    }
    let is_square = class.quirk == Quirk::Clip && settings.flag("use_square_size", false)?;
    let size = match settings.size("size", class.size)? {
        Size::Shorter(side) if is_square => Size::Exact([side; 2]),
        Size::Exact(_) if is_square => return Err("its 'size' has no shortest_edge".to_owned()),
        size => size,
    };
    let filter = settings.filter()?.unwrap_or(class.filter);
    let is_unset = settings.0.get("crop_pct").is_some_and(Value::is_null);
    let share = match class.quirk {
        Quirk::ConvNext => settings.positive("crop_pct")?.or(Some(224.0 / 256.0)),
        Quirk::PoolFormer if !is_unset => settings.positive("crop_pct")?.or(Some(0.9)),
        _ => None,
    };
    if !settings.flag("do_resize", true)? {
        return Ok(Vec::new());
    }
    let larger = |side: usize| (side as f64 / share.unwrap_or(1.0)) as usize;
    let to = |size| Edit::Resample(size, filter);
    Ok(match (class.quirk, size, class.size) {
        (Quirk::ConvNext, Size::Shorter(side @ 384..), _) => vec![to(Size::Exact([side; 2]))],
        (Quirk::ConvNext, Size::Shorter(side), _) => {
            vec![to(Size::Shorter(larger(side))), Edit::CropOrPad([side; 2])]
        }
        (Quirk::ConvNext, ..) => return Err("its 'size' has no shortest_edge".to_owned()),
        (_, Size::Shorter(_), Size::Exact(_)) => {
            return Err("its 'size' has no height and width".to_owned());
        }
        (Quirk::Levit, Size::Shorter(side), _) => {
            vec![to(Size::Shorter((256.0 / 224.0 * side as f64) as usize))]
        }
        (_, Size::Exact([height, width]), _) if share.is_some() && height == width => {
            vec![to(Size::Shorter(larger(height)))]
        }
        (_, Size::Exact(sides), _) => vec![to(Size::Exact(sides.map(larger)))],
        (_, Size::Shorter(side), _) => vec![to(Size::Shorter(larger(side)))],
    })
}

fn cropping(class: &Class, settings: &mut Settings) -> Result<Option<Edit>, String> {
    let size = settings.size("crop_size", Size::Exact([class.crop.unwrap_or(1); 2]))?;
    let by_default = class.quirk != Quirk::EfficientNet;
    match size {
        _ if class.crop.is_none() || !settings.flag("do_center_crop", by_default)? => Ok(None),
        Size::Exact(size) => Ok(Some(Edit::CropOrPad(size))),
        Size::Shorter(_) => Err("its 'crop_size' has no height and width".to_owned()),
    }
}

/// Rescaling and normalizing, as one `(x - mean) / std`.
fn scaling(
    class: &Class,
    settings: &mut Settings,
    channels: usize,
) -> Result<[Vec<f64>; 2], String> {
    let is_efficientnet = class.quirk == Quirk::EfficientNet;
    let factor = settings.positive("rescale_factor")?.unwrap_or(1.0 / 255.0);
    let has_offset = is_efficientnet && settings.flag("rescale_offset", false)?;
    let (factor, offset) = match settings.flag("do_rescale", true)? {
        true => (factor, f64::from(has_offset)),
        false => (1.0, 0.0),
    };
    let normalizes = class.quirk != Quirk::MobileVit && settings.flag("do_normalize", true)?;
    let divides_again = is_efficientnet && settings.flag("include_top", true)?;
    let means = settings.by_channel("image_mean")?.unwrap_or(class.statistics[0].to_vec());
    let stds = settings.by_channel("image_std")?.unwrap_or(class.statistics[1].to_vec());
    if normalizes && means.len().max(stds.len()) > channels {
        return Err("its 'image_mean' and 'image_std' are for colour, but the input is grey".into());
    }
    let divisions = i32::from(normalizes) + i32::from(divides_again);
    let of = |channel: usize| {
        let mean = if normalizes { means[channel % means.len()] } else { 0.0 };
        ((mean + offset) / factor, stds[channel % stds.len()].powi(divisions) / factor)
    };
    let (mean, std): (Vec<_>, Vec<_>) = (0..channels).map(of).unzip();
    if std.contains(&0.0) {
        return Err("its 'image_std' holds a 0".to_owned());
    }
    Ok([mean, std])
}
