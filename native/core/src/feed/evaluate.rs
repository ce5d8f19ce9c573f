//! Computing a term for every row of a batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema};

use super::column::{ColumnPath, Lists};
use super::dense::Dense;
use super::image::order;
use super::sparse::Sparse;
use super::term::{Step, Term};
use super::text::Texts;
use super::{Tools, concat, decode_base64, numbers, steps};
use crate::Result;
use crate::base::faults::Faults;
use crate::base::schema::is_vector;
use crate::base::tensor::{DType, Shape};
use crate::codec::example;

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

/// The value of a term.
pub enum Rows {
    Lists(Lists),
    Dense(Dense),
    Sparse(Sparse),
}

impl<'a> Context<'a> {
    pub fn new(batch: &'a RecordBatch, tools: &'a Tools, texts: &'a Texts, dtype: DType) -> Self {
        Self { batch, tools, texts, dtype, row_shape: &None, normalized: false, for_sparse: false }
    }

    pub fn evaluate(&self, term: &Term, faults: &mut Faults) -> Result<Rows> {
        Ok(match term {
            Term::Column(path) => {
                let column = path.read(self.batch)?;
                if !is_vector(column.data_type()) {
                    Rows::Lists(Lists::read(&column, faults))
                } else if !self.for_sparse
                    && let Some(lists) = Sparse::dense_vectors(&column, faults)
                {
                    Rows::Lists(lists)
                } else {
                    Rows::Sparse(Sparse::from_vectors(&column, faults)?)
                }
            }
            Term::Example { columns, .. } => {
                let (examples, errors) = example::encode(&features(columns, self.batch)?)?;
                faults.extend(errors);
                Rows::Lists(Lists::read(&(Arc::new(examples) as ArrayRef), faults))
            }
            Term::Sparse { indices, values, size } => {
                let for_indices = Self { dtype: DType::Int64, row_shape: &None, ..*self };
                let indices = for_indices.dense(indices, faults)?;
                Rows::Sparse(Sparse::pair(indices, self.dense(values, faults)?, *size, faults)?)
            }
            Term::Literal(text) => {
                let rows = self.batch.num_rows();
                let texts = BinaryArray::from_iter_values(std::iter::repeat_n(text, rows));
                Rows::Dense(Dense::of_scalars(Arc::new(texts), vec![false; rows]))
            }
            Term::Joined(parts, how) => Rows::Dense(concat::evaluate(parts, *how, self, faults)?),
            Term::Base64(inner) => {
                let (texts, null) = self.strings(inner, faults)?;
                Rows::Dense(decode_base64::decode(&texts, null, faults))
            }
            Term::Image(image) => Rows::Dense(image.evaluate(self, faults)?),
            Term::Tokens(text, part) => Rows::Dense(text.evaluate(*part, self, faults)?),
            Term::Raw(inner, dtype) => {
                let (bytes, null) = self.strings(inner, faults)?;
                Rows::Dense(numbers::decode_raw(&bytes, null, *dtype, faults)?)
            }
            Term::Apply(step, inner) => {
                let normalized = self.normalized || matches!(step, Step::Normalize { .. });
                let turned =
                    (*step == Step::ChannelsFirst).then(|| order::channels_last(self.row_shape));
                let row_shape = turned.as_ref().unwrap_or(self.row_shape);
                let rows = Context { normalized, row_shape, ..*self }.dense(inner, faults)?;
                Rows::Dense(steps::apply(step, rows, self, faults)?)
            }
        })
    }

    pub fn dense(&self, term: &Term, faults: &mut Faults) -> Result<Dense> {
        match self.evaluate(term, faults)? {
            Rows::Lists(lists) => Ok(lists.into_dense(faults)),
            Rows::Dense(dense) => Ok(dense),
            Rows::Sparse(sparse) => sparse.into_dense(faults, &self.tools.limits),
        }
    }

    /// The one string of each row, and whether the row is null.
    pub fn strings(&self, term: &Term, faults: &mut Faults) -> Result<(BinaryArray, Vec<bool>)> {
        let rows =
            Self::new(self.batch, self.tools, self.texts, DType::String).dense(term, faults)?;
        let mut strings = cast(&rows.values, &DataType::Binary)?;
        if (0..rows.rows()).any(|row| rows.span(row) != (row..row + 1)) {
            let place = |row| {
                let count = rows.span(row).len();
                if count != 1 && !rows.null[row] {
                    faults.add(row, || format!("it holds {count} values, not one"));
                }
                (count == 1).then_some(rows.spans[row] as u32)
            };
            strings = take(&strings, &(0..rows.rows()).map(place).collect::<UInt32Array>(), None)?;
        }
        Ok((strings.as_binary().clone(), rows.null))
    }

    /// Whether a literal that joins these rows is a number.
    pub fn is_numeric(&self, rows: &Dense) -> bool {
        match rows.values.data_type() {
            DataType::Null => self.dtype != DType::String,
            other => !matches!(other, DataType::Utf8 | DataType::Binary),
        }
    }
}

/// The columns of an `example(...)`, each under its feature's name.
pub fn features(columns: &[ColumnPath], batch: &RecordBatch) -> Result<RecordBatch> {
    let arrays = columns.iter().map(|path| path.read(batch)).collect::<Result<Vec<_>>>()?;
    let field = |(path, array): (&ColumnPath, &ArrayRef)| {
        Field::new(path.leaf(), array.data_type().clone(), true)
    };
    let schema = Schema::new(columns.iter().zip(&arrays).map(field).collect::<Vec<_>>());
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)?)
}
