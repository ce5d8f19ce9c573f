//! Computing a term for every row of a batch.

mod concat;
pub mod context;
pub mod steps;
pub mod text;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;

use self::context::Context;
use super::image::{Image, Source, Stored, order};
use super::rows::column::features;
use super::rows::dense::Dense;
use super::rows::entries::Rows;
use super::rows::lists::{Lists, null_rows};
use super::rows::sparse::Sparse;
use super::rows::{decode_base64, numbers};
use super::term::{Joining, Step, Term};
use crate::Result;
use crate::base::faults::Faults;
use crate::base::schema::is_vector;
use crate::base::tensor::DType;
use crate::codec::example;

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
            Term::Joined(parts, Joining::Text) => {
                let parts = parts.iter().map(|part| self.strings(part, faults));
                Rows::Dense(concat::join_texts(parts.collect::<Result<_>>()?, self)?)
            }
            Term::Joined(parts, how) => {
                let dense = |context: &Context, part: &Term, faults: &mut Faults| {
                    context.dense(part, faults)
                };
                Rows::Dense(concat::join(parts, *how, dense, self, faults)?)
            }
            Term::Base64(inner) => {
                let (texts, null) = self.strings(inner, faults)?;
                Rows::Dense(decode_base64::decode(&texts, null, faults))
            }
            Term::Image(source, image) => {
                let (source, null) = self.images(source, image, faults)?;
                Rows::Dense(image.evaluate(source, null, self.dtype, &self.tools.limits, faults)?)
            }
            Term::Tokens(text, part) => {
                let strings = |term: &Term, faults: &mut Faults| self.strings(term, faults);
                let tokenized = text.tokenized(strings, self, faults)?;
                Rows::Dense(part.rows(&tokenized, self.tools)?)
            }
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

    /// The images of `term`, and whether each row is null.
    pub fn images(
        &self,
        term: &Term,
        image: &Image,
        faults: &mut Faults,
    ) -> Result<(Source, Vec<bool>)> {
        let Some(decoding) = image.decoding else {
            let mut rows = Context { normalized: true, ..*self }.dense(term, faults)?;
            if *rows.values.data_type() != DataType::UInt8 {
                rows.values = cast(&rows.values, &DataType::Float32)?;
            }
            let null = rows.null.clone();
            return Ok((Source::Arrays(rows), null));
        };
        if let Term::Column(path) = term {
            let column = path.read(self.batch)?;
            if let Some(stored) = Stored::of_spark(&column, decoding) {
                return Ok((Source::Stored(stored), null_rows(&column)));
            }
        }
        let (bytes, null) = self.strings(term, faults)?;
        Ok((Source::Stored(Stored::encoded(bytes, decoding)), null))
    }
}
