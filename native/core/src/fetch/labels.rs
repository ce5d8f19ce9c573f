//! The names that `label` gives to indices.

use arrow::array::{AsArray, BinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::values::values_of;
use crate::base::names::redact;
use crate::base::settings::Limits;
use crate::base::spec::{Expr, wrong_arguments};
use crate::base::storage::{Storage, read_all, without_bom};
use crate::base::tensor::{DType, Elements, Tensor};
use crate::model::ModelRef;
use crate::{Error, Result, usage};

/// Where the names are, until the driver has read them.
#[derive(Clone, Debug, Deserialize, Serialize)]
enum Place {
    Spec,
    File(String),
    Model,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Labels {
    place: Place,
    pub names: Vec<String>,
}

impl Labels {
    /// From the arguments of `label` after the first.
    pub fn parse(arguments: &[Expr]) -> Result<Self> {
        let wrong = || wrong_arguments(r#"label(x, ["cat", "dog"]) or label(x, 'names.txt')"#);
        let (place, names) = match arguments {
            [] => (Place::Model, Vec::new()),
            [Expr::Literal(value)] => match value.as_str() {
                Some(path) if !path.is_empty() => (Place::File(path.to_owned()), Vec::new()),
                _ => (Place::Spec, Vec::deserialize(value).map_err(|_| wrong())?),
            },
            _ => return Err(wrong()),
        };
        Ok(Self { place, names })
    }

    pub fn read(&mut self, storage: &dyn Storage, model: &ModelRef, limits: &Limits) -> Result<()> {
        match &self.place {
            Place::Spec => {}
            Place::Model => self.names = model.labels(storage)?,
            Place::File(path) => {
                let shown = redact(path);
                let file = storage.status(path).map_err(Error::io(path))?;
                let file = file.filter(|file| !file.is_directory);
                let file = file.ok_or_else(|| usage!("There is no file of names at {shown}."))?;
                limits.record_bytes.check(file.length, || format!("The size of {shown}"))?;
                self.names = names_in(&read_all(storage, &file.path)?)
                    .map_err(|fault| usage!("The file of names {shown} {fault}."))?;
            }
        }
        if self.names.is_empty() {
            return Err(usage!("label was given no names."));
        }
        Ok(())
    }

    /// Another number of names is a sign that all are off, as by a header or a background class.
    pub fn check_count(&self, classes: Option<usize>) -> Result<()> {
        match classes.filter(|classes| *classes != self.names.len()) {
            None => Ok(()),
            Some(classes) => Err(usage!(
                "label has {} names for {classes} classes. Give one name for each, in order, with \
                 no header; a model may have a first class for the background.",
                self.names.len()
            )),
        }
    }

    /// The name of each of `indices`.
    pub fn of(&self, indices: &Tensor) -> Result<Tensor> {
        let values = cast(&values_of(indices)?, &DataType::Int64)?;
        let name = |index: Option<i64>| {
            // The cast makes a null of what is too large.
            let index = index.unwrap_or(i64::MAX);
            let name = usize::try_from(index).ok().and_then(|index| self.names.get(index));
            name.ok_or_else(|| {
                let count = self.names.len();
                Error::Rejected(format!("it gave the class {index}, and label has {count} names"))
            })
        };
        let names = values.as_primitive::<Int64Type>().iter().map(name);
        let names = BinaryArray::from_iter_values(names.collect::<Result<Vec<_>>>()?);
        let (dtype, shape) = (DType::String, indices.shape.clone());
        Ok(Tensor { dtype, shape, elements: Elements::Strings(names) })
    }
}

/// A name a line, or a JSON list. The error ends a sentence about the file.
fn names_in(file: &[u8]) -> Result<Vec<String>, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match file {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(without_bom(file).to_vec()).ok(),
    };
    let text = text.filter(|text| !text.contains('\0')).ok_or("is not UTF-8; save it as that")?;
    if let Ok(json @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(&text) {
        return Vec::deserialize(json)
            .map_err(|_| "is JSON, but not a list of strings; give a name a line".to_owned());
    }
    let text = text.trim_end().replace("\r\n", "\n");
    let names: Vec<_> =
        text.split_terminator(['\n', '\r']).map(|name| name.trim().to_owned()).collect();
    match names.iter().position(String::is_empty) {
        None => Ok(names),
        Some(blank) => Err(format!(
            "is blank at line {}, which may or may not be a class; delete that line or name it",
            blank + 1
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_the_same_names_however_it_was_saved() {
        let utf16: Vec<u8> =
            "\u{feff}sea lion\r\ncafé\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            "sea lion\ncafé",
            "\u{feff}sea lion\r\ncafé\r\n\r\n",
            "sea lion \rcafé\r",
            "[\"sea lion\",\n \"caf\\u00e9\"]\n",
        ];
        for file in texts.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
            assert_eq!(names_in(file).unwrap(), ["sea lion", "café"]);
        }
    }

    #[test]
    fn a_file_that_can_be_read_in_two_ways_is_refused() {
        assert!(names_in(b"a\n\nb\n").unwrap_err().contains("blank at line 2"));
        assert!(names_in(b"caf\xe9\n").unwrap_err().contains("not UTF-8"));
        assert!(names_in(br#"{"0": "a"}"#).unwrap_err().contains("not a list"));
    }
}
