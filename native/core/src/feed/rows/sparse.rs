//! Rows that are each a sparse vector.

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::{Int8Type, Int32Type};
use multiversion::multiversion;

use super::cast;
use super::dense::Dense;
use super::lists::{Lists, null_rows};
use super::rebuild::Rebuild;
use crate::Result;
use crate::base::faults::Faults;
use crate::base::settings::Limits;

const DENSE_VECTOR: i8 = 1;

/// In a good row the indices ascend and lie within its size.
pub struct Sparse {
    /// One level: the values of each row.
    pub entries: Lists,
    /// The index of each value.
    pub indices: ScalarBuffer<i64>,
    pub sizes: Vec<usize>,
}

impl Sparse {
    /// Pairs two list columns. A row is null if both are, and a fault if their lengths differ.
    pub fn pair(indices: Dense, values: Dense, size: usize, faults: &mut Faults) -> Result<Self> {
        let given = cast::to_i64(&indices.values, &indices.spans, &indices.null, faults)?;
        let length = |side: &Dense, row| if side.null[row] { 0 } else { side.span(row).len() };
        let is_aligned = indices.spans == values.spans && given.len() == values.values.len();
        let mut placed = vec![0; if is_aligned { 0 } else { values.values.len() }];
        let mut null = values.null.clone();
        for (row, null) in null.iter_mut().enumerate() {
            let (index_count, value_count) = (length(&indices, row), length(&values, row));
            if index_count != value_count {
                faults
                    .add(row, || format!("it has {index_count} indices and {value_count} values"));
            } else if index_count > 0 && !is_aligned {
                placed[values.span(row)].copy_from_slice(&given[indices.span(row)]);
            }
            *null |= indices.null[row];
        }
        let sizes = vec![size; null.len()];
        let entries = Lists { levels: vec![values.spans], values: values.values, null };
        let indices = if is_aligned { given } else { placed.into() };
        Self { entries, indices, sizes }.ordered(faults)
    }

    /// The values of a column of Spark vectors, if none of them is sparse.
    pub fn dense_vectors(column: &ArrayRef, faults: &mut Faults) -> Option<Lists> {
        let null = null_rows(column.as_ref());
        let kinds = column.as_struct().column(0).as_primitive::<Int8Type>().values();
        let dense = kinds.iter().zip(&null).all(|(kind, null)| *null || *kind == DENSE_VECTOR);
        dense.then(|| Lists { null, ..Lists::read(column.as_struct().column(3), faults) })
    }

    /// Reads a column of Spark vectors, dense or sparse.
    pub fn from_vectors(column: &ArrayRef, faults: &mut Faults) -> Result<Self> {
        let vectors = column.as_struct();
        let kinds = vectors.column(0).as_primitive::<Int8Type>().values();
        let stated_sizes = vectors.column(1).as_primitive::<Int32Type>().values();
        let stated = Lists::read(vectors.column(2), faults);
        let stated_indices: &ScalarBuffer<i32> = stated.values.as_primitive::<Int32Type>().values();
        let null = null_rows(column.as_ref());
        let entries = Lists { null, ..Lists::read(vectors.column(3), faults) };
        let mut indices = Vec::with_capacity(entries.values.len());
        let mut sizes = Vec::with_capacity(column.len());
        for (row, span) in entries.levels[0].windows(2).enumerate() {
            let count = span[1] - span[0];
            let given = &stated_indices[stated.levels[0][row]..stated.levels[0][row + 1]];
            let is_sparse = !entries.null[row] && kinds[row] != DENSE_VECTOR;
            if is_sparse && given.len() == count {
                indices.extend(given.iter().map(|index| i64::from(*index)));
                sizes.push(stated_sizes[row].max(0) as usize);
                continue;
            }
            if is_sparse {
                faults.add(row, || format!("it has {} indices and {count} values", given.len()));
            }
            indices.extend(0..count as i64);
            sizes.push(count);
        }
        Self { entries, indices: indices.into(), sizes }.ordered(faults)
    }

    /// Whether the indices of every row ascend, told with no branch on a row's length.
    fn is_ordered(&self) -> bool {
        let starts = self.entries.levels[0].windows(2).filter(|span| span[0] < span[1]);
        let descends = |at: &usize| *at > 0 && self.indices[at - 1] >= self.indices[*at];
        count_descents(&self.indices) == starts.map(|span| span[0]).filter(descends).count()
    }

    /// Sorts each row, as TensorFlow's sparse ops expect, and checks its indices.
    fn ordered(mut self, faults: &mut Faults) -> Result<Self> {
        let is_ordered = self.is_ordered();
        let mut sorted = if is_ordered { Vec::new() } else { self.indices.to_vec() };
        let mut order: Vec<u64> = (0..sorted.len() as u64).collect();
        for (row, span) in self.entries.levels[0].windows(2).enumerate() {
            if self.entries.null[row] || span[0] == span[1] {
                continue;
            }
            let span = span[0]..span[1];
            if !is_ordered {
                order[span.clone()].sort_unstable_by_key(|entry| self.indices[*entry as usize]);
                let indices = &mut sorted[span.clone()];
                indices.sort_unstable();
                if let Some(pair) = indices.windows(2).find(|pair| pair[0] == pair[1]) {
                    faults.add(row, || format!("the index {} is repeated", pair[0]));
                }
            }
            let (size, indices) =
                (self.sizes[row], if is_ordered { &self.indices } else { &sorted[..] });
            for index in [indices[span.start], indices[span.end - 1]] {
                if !(0..size as i64).contains(&index) {
                    faults.add(row, || format!("the index {index} is outside the size {size}"));
                }
            }
        }
        if !is_ordered {
            self.indices = sorted.into();
            self.entries.values = take(&self.entries.values, &UInt64Array::from(order), None)?;
        }
        Ok(self)
    }

    /// Writes out the zeros.
    pub fn into_dense(self, faults: &Faults, limits: &Limits) -> Result<Dense> {
        let mut rebuild = Rebuild::with_zero(&self.entries.values, limits)?;
        for (row, span) in self.entries.levels[0].windows(2).enumerate() {
            if !self.entries.null[row] && !faults.has(row) {
                let mut next = 0;
                for entry in span[0]..span[1] {
                    rebuild.repeat_extra(self.indices[entry] as usize - next)?;
                    rebuild.copy(entry..entry + 1);
                    next = self.indices[entry] as usize + 1;
                }
                rebuild.repeat_extra(self.sizes[row] - next)?;
            }
            rebuild.end_row(&[self.sizes[row]]);
        }
        rebuild.finish(self.entries.null)
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn count_descents(indices: &[i64]) -> usize {
    let next = indices.get(1..).unwrap_or_default();
    indices.iter().zip(next).map(|(index, next)| usize::from(index >= next)).sum()
}
