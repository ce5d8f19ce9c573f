//! What a fetch does to its output, read from its spec and checked against the declared shape.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::functions::{float_type, pair_fields};
use crate::names::unknown;
use crate::schema::{column_type, list_of, vector_fields};
use crate::spec::{self, Expr, wrong_arguments};
use crate::tensor::{DType, Shape, show_shape};
use crate::{Result, shape, usage};

const FUNCTIONS: [&str; 10] = [
    "argmax",
    "binary",
    "reshape",
    "sigmoid",
    "softmax",
    "squeeze",
    "tensor_proto",
    "top_k",
    "unbatched",
    "vector",
];

/// A function from a tensor to a tensor.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Step {
    Reshape(Vec<Option<usize>>),
    /// Whether each axis of a row stays.
    Squeeze(Vec<bool>),
    /// Refuses a row that has not one axis, where the model did not declare a rank.
    ExpectFlat,
    Argmax,
    Softmax,
    Sigmoid,
}

/// How the last tensor becomes a column.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Ending {
    Values,
    TopK(usize),
    Vector,
    TensorProto,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Recipe {
    pub steps: Vec<Step>,
    pub ending: Ending,
    /// Whether strings stay bytes.
    pub binary: bool,
    /// The type and the shape of a row after the steps.
    pub dtype: DType,
    pub row_shape: Shape,
}

impl Recipe {
    pub fn new(dtype: DType, row_shape: Shape) -> Self {
        Self { steps: Vec::new(), ending: Ending::Values, binary: false, dtype, row_shape }
    }

    /// Adds a function; `arguments` are those after the output.
    pub fn apply(&mut self, function: &str, arguments: &[Expr]) -> Result<()> {
        if !FUNCTIONS.contains(&function) {
            return Err(unknown("fetch function", function, FUNCTIONS));
        }
        if self.ending != Ending::Values && function != "unbatched" {
            return Err(usage!("{function} cannot go around top_k, vector or tensor_proto."));
        }
        let takes_numbers = ["argmax", "softmax", "sigmoid", "top_k", "vector"].contains(&function);
        if takes_numbers && (self.dtype == DType::String || self.dtype.is_complex()) {
            return Err(usage!("{function} takes real numbers, not {}.", self.dtype));
        }
        match (function, arguments) {
            ("unbatched", []) => {}
            ("binary", []) if self.dtype == DType::String => self.binary = true,
            ("binary", []) => return Err(usage!("binary takes strings; see tensor_proto.")),
            ("reshape", sizes) => self.reshape(spec::sizes(sizes)?)?,
            ("squeeze", []) => self.squeeze()?,
            ("argmax", []) => {
                self.expect_last_axis(function, 2)?;
                self.row_shape.as_mut().map(Vec::pop);
                self.then(Step::Argmax, DType::Int64);
            }
            ("softmax", []) => {
                if self.row_shape.is_some() {
                    self.expect_last_axis(function, 2)?;
                }
                self.then(Step::Softmax, float_type(self.dtype));
            }
            ("sigmoid", []) => self.then(Step::Sigmoid, float_type(self.dtype)),
            ("top_k", [k]) => {
                let k = k.as_count().ok_or_else(|| wrong_arguments("top_k(output, 5)"))?;
                self.expect_last_axis(function, k)?;
                self.ending = Ending::TopK(k);
            }
            ("top_k", _) => return Err(wrong_arguments("top_k(output, 5)")),
            ("vector", []) => self.ending = Ending::Vector,
            ("tensor_proto", []) => self.ending = Ending::TensorProto,
            _ => return Err(wrong_arguments(&format!("{function}(output)"))),
        }
        Ok(())
    }

    fn then(&mut self, step: Step, dtype: DType) {
        self.steps.push(step);
        self.dtype = dtype;
    }

    fn reshape(&mut self, sizes: Vec<Option<usize>>) -> Result<()> {
        let known = self.row_shape.as_ref().filter(|declared| !declared.contains(&None));
        if known.is_some_and(|known| shape::fill(shape::known_elements(known), &sizes).is_none()) {
            let (found, wanted) = (show_shape(&self.row_shape), show_shape(&Some(sizes)));
            return Err(usage!("A row of the shape {found} does not fill {wanted}."));
        }
        self.row_shape = Some(sizes.clone());
        self.steps.push(Step::Reshape(sizes));
        Ok(())
    }

    /// The column's type must be known now, so where no axis is declared 1, a row is one value.
    fn squeeze(&mut self) -> Result<()> {
        match &mut self.row_shape {
            Some(sizes) if sizes.contains(&Some(1)) || sizes.iter().any(Option::is_some) => {
                self.steps.push(Step::Squeeze(sizes.iter().map(|size| *size != Some(1)).collect()));
                sizes.retain(|size| *size != Some(1));
                Ok(())
            }
            _ => self.reshape(Vec::new()),
        }
    }

    fn expect_last_axis(&mut self, function: &str, at_least: usize) -> Result<()> {
        if self.row_shape.is_none() {
            self.steps.push(Step::ExpectFlat);
        }
        let sizes = self.row_shape.get_or_insert(vec![None]);
        match sizes.last() {
            Some(None) => Ok(()),
            last => check_last_axis(function, last.copied().flatten(), at_least),
        }
    }

    pub fn data_type(&self) -> DataType {
        let leaf = if self.binary { DataType::Binary } else { column_type(self.dtype) };
        let rank = self.row_shape.as_ref().map_or(1, Vec::len);
        let nested = |leaf, rank| (0..rank).fold(leaf, |inner, _| list_of(inner));
        match self.ending {
            Ending::Values => nested(leaf, rank + usize::from(self.dtype.is_complex())),
            Ending::TopK(_) => {
                DataType::Struct(pair_fields(nested(DataType::Int64, rank), nested(leaf, rank)))
            }
            Ending::Vector => DataType::Struct(vector_fields()),
            Ending::TensorProto => DataType::Binary,
        }
    }
}

/// Refuses a row whose last axis, if it has one, is shorter than `function` needs.
pub fn check_last_axis(function: &str, size: Option<usize>, at_least: usize) -> Result<()> {
    match size {
        Some(size) if size >= at_least => Ok(()),
        Some(size) if function == "top_k" => {
            Err(usage!("top_k asks for {at_least} of the {size} values in the last axis."))
        }
        _ => Err(usage!(
            "{function} needs several values a row, but there is only one, so its result would \
             never vary. For one logit, use sigmoid; for one probability, squeeze."
        )),
    }
}
