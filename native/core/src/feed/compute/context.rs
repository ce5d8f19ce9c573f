//! What a term is computed from: the batch, the input, and the tools of the process.

use std::cell::RefCell;
use std::rc::Rc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;

use crate::base::settings::Limits;
use crate::base::tensor::{DType, Shape};
use crate::feed::rows::dense::Dense;
use crate::feed::term::Text;
use crate::model::{Tokenizer, Tokens};
use crate::{Error, Result};

/// What feeds need of the process that computes them.
pub struct Tools<'a> {
    /// The limits in force.
    pub limits: Limits,
    /// The model's, if a feed tokenizes.
    pub tokenizer: Option<&'a Tokenizer>,
}

impl<'a> Tools<'a> {
    pub(in crate::feed) fn tokenizer(&self) -> Result<&'a Tokenizer> {
        self.tokenizer.ok_or_else(|| Error::Failed("No tokenizer is loaded.".to_owned()))
    }
}

/// The batch, and the input that a term is computed for.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub batch: &'a RecordBatch,
    pub tools: &'a Tools<'a>,
    pub texts: &'a Texts,
    pub dtype: DType,
    pub row_shape: &'a Shape,
    /// Whether a `normalize` further out will make floats of any numbers.
    pub normalized: bool,
    /// Whether a vector must keep its size, even if it is dense.
    pub for_sparse: bool,
}

impl<'a> Context<'a> {
    pub fn new(batch: &'a RecordBatch, tools: &'a Tools, texts: &'a Texts, dtype: DType) -> Self {
        Self { batch, tools, texts, dtype, row_shape: &None, normalized: false, for_sparse: false }
    }

    /// Whether a literal that joins these rows is a number.
    pub fn is_numeric(&self, rows: &Dense) -> bool {
        match rows.values.data_type() {
            DataType::Null => self.dtype != DType::String,
            other => !matches!(other, DataType::Utf8 | DataType::Binary),
        }
    }
}

pub struct Tokenized {
    /// None for a null or a bad row.
    pub rows: Vec<Option<Tokens>>,
    pub null: Vec<bool>,
}

/// The texts of a batch that have been tokenized, since several inputs take parts of each.
#[derive(Default)]
pub struct Texts(pub(super) RefCell<Vec<(Text, Rc<Tokenized>)>>);

impl Texts {
    /// The rows of which some text was cut at the longest length, each once.
    pub fn truncated(&self) -> Vec<usize> {
        let mut rows = Vec::new();
        for (_, text) in self.0.borrow().iter() {
            let is_cut = |row: &usize| text.rows[*row].as_ref().is_some_and(|all| all.is_cut);
            rows.extend((0..text.rows.len()).filter(is_cut));
        }
        rows.sort_unstable();
        rows.dedup();
        rows
    }
}
