//! Computing a term for every row of a batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};

use super::column::{ColumnPath, Lists};
use super::dense::Dense;
use super::sparse::Sparse;
use super::steps;
use super::term::{Step, Term};
use crate::faults::Faults;
use crate::runtime::Limits;
use crate::schema::is_vector;
use crate::tensor::{DType, Shape};
use crate::{Result, example};

/// The batch, and the input that a term is computed for.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub batch: &'a RecordBatch,
    pub limits: &'a Limits,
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

impl Context<'_> {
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
            Term::Example(columns) => {
                let (examples, errors) = example::encode(&features(columns, self.batch)?)?;
                faults.extend(errors);
                Rows::Lists(Lists::read(&(Arc::new(examples) as ArrayRef), faults))
            }
            Term::Sparse { indices, values, size } => {
                let for_indices = Self { dtype: DType::Int64, row_shape: &None, ..*self };
                let indices = for_indices.dense(indices, faults)?;
                Rows::Sparse(Sparse::pair(indices, self.dense(values, faults)?, *size, faults)?)
            }
            Term::Apply(step, inner) => {
                let normalized = self.normalized || matches!(step, Step::Normalize { .. });
                let rows = Self { normalized, ..*self }.dense(inner, faults)?;
                Rows::Dense(steps::apply(step, rows, self, faults)?)
            }
        })
    }

    pub fn dense(&self, term: &Term, faults: &mut Faults) -> Result<Dense> {
        match self.evaluate(term, faults)? {
            Rows::Lists(lists) => Ok(lists.into_dense(faults)),
            Rows::Dense(dense) => Ok(dense),
            Rows::Sparse(sparse) => sparse.into_dense(faults, self.limits),
        }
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
