//! The names that `label` gives to indices.

mod file;
mod lines;
mod printed;

use arrow::array::{AsArray, BinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};

pub use self::file::read_names;
use super::values::values_of;
use crate::base::settings::Limits;
use crate::base::spec::{Expr, wrong_arguments};
use crate::base::storage::Storage;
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
            Place::File(path) => self.names = read_names(storage, path, limits)?,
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
