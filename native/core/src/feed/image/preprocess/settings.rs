//! The keys of a `preprocessor_config.json`. Each is taken as it is read, so that none is missed.

use serde_json::{Map, Value};

use super::super::edit::Size;
use super::super::resample::{FILTERS, Filter};
use crate::base::spec::Expr;

/// Keys that say nothing of the pixels of an image.
const INERT: [&str; 11] = [
    "_processor_class",
    "_valid_processor_keys",
    "data_format",
    "device",
    "disable_grouping",
    "do_reduce_labels",
    "feature_extractor_type",
    "processor_class",
    "reduce_labels",
    "return_tensors",
    "transformers_version",
];
/// Steps that a class may lack, and that its file may then still turn off.
const OPTIONAL: [&str; 4] = ["do_center_crop", "do_flip_channel_order", "do_normalize", "do_pad"];

/// The keys that are yet to be read. An error says what is wrong with the file.
pub struct Settings(pub Map<String, Value>);

impl Settings {
    /// A null stands for the default.
    pub fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(value) = self.0.remove(key).filter(|value| !value.is_null()) else {
            return Ok(None);
        };
        read(&value).map(Some).ok_or_else(|| format!("its '{key}' is {value}, not {expected}"))
    }

    /// A null turns a step off, as it does in Python.
    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool, String> {
        let default = default && !self.0.contains_key(key);
        Ok(self.take(key, "true or false", Value::as_bool)?.unwrap_or(default))
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        self.take(key, "a name", |value| value.as_str().map(str::to_owned))
    }

    pub fn positive(&mut self, key: &str) -> Result<Option<f64>, String> {
        self.take(key, "a positive number", |value| value.as_f64().filter(|number| *number > 0.0))
    }

    /// One number for all channels, or one for each.
    pub fn by_channel(&mut self, key: &str) -> Result<Option<Vec<f64>>, String> {
        self.take(key, "a number, or a list of 1 or 3", |value| match value.as_array() {
            Some(list) if matches!(list.len(), 1 | 3) => list.iter().map(Value::as_f64).collect(),
            _ => value.as_f64().map(|number| vec![number]),
        })
    }

    pub fn filter(&mut self) -> Result<Option<Filter>, String> {
        self.take("resample", "one of Pillow's codes from 0 to 5", |code| {
            Some(FILTERS.get(usize::try_from(code.as_u64()?).ok()?)?.1)
        })
    }

    /// A lone number is the same kind of size as `default`.
    pub fn size(&mut self, key: &str, default: Size) -> Result<Size, String> {
        let count = |value: &Value| Expr::Literal(value.clone()).as_count();
        let read = |value: &Value| match (value, default) {
            (Value::Object(sizes), _) => match sizes.values().filter(|at| !at.is_null()).count() {
                1 => count(&value["shortest_edge"]).map(Size::Shorter),
                2 => Some(Size::Exact([count(&value["height"])?, count(&value["width"])?])),
                _ => None,
            },
            (Value::Array(pair), _) if pair.len() == 2 => {
                Some(Size::Exact([count(&pair[0])?, count(&pair[1])?]))
            }
            (_, Size::Exact(_)) => Some(Size::Exact([count(value)?; 2])),
            (_, Size::Shorter(_)) => count(value).map(Size::Shorter),
        };
        Ok(self.take(key, "a height and a width, or a shortest_edge", read)?.unwrap_or(default))
    }

    /// Refuses a key that was not read and that could change the pixels.
    pub fn finish(self, class: &str) -> Result<(), String> {
        let matters = |(key, value): &(&String, &Value)| {
            let is_off = OPTIONAL.contains(&key.as_str()) && **value == false;
            !(value.is_null() || is_off || INERT.contains(&key.as_str()))
        };
        match self.0.iter().find(matters) {
            Some((key, _)) => Err(format!(
                "its key '{key}' is not one that we know for {class}ImageProcessor. If that key \
                 changes no pixel, remove it from the file"
            )),
            None => Ok(()),
        }
    }
}
