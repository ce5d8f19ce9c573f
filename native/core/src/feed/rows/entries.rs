//! Rows on their way into a sparse or a ragged input, where a null row has no entries.

use std::ops::Range;

use arrow::buffer::{Buffer, ScalarBuffer};
use multiversion::multiversion;

use super::dense::Dense;
use super::lists::Lists;
use super::sparse::Sparse;
use crate::base::faults::Faults;
use crate::base::tensor::{DType, Elements, Tensor};

/// The value of a term.
pub enum Rows {
    Lists(Lists),
    Dense(Dense),
    Sparse(Sparse),
}

pub struct Entries {
    pub lists: Lists,
    /// Where each row's values start, and then their end.
    pub spans: Vec<usize>,
    /// The index of each value, where it is not its place in the list.
    indices: Option<ScalarBuffer<i64>>,
    /// The size of each row, where it is not its length.
    pub sizes: Option<Vec<usize>>,
}

impl Entries {
    /// `depth` is how deeply the rows nest; a scalar is a list of one.
    pub fn new(rows: Rows, depth: usize, faults: &mut Faults) -> Self {
        let (mut lists, indices, mut sizes) = match rows {
            Rows::Lists(lists) => (lists, None, None),
            Rows::Dense(dense) => (Lists::of_dense(dense, depth, faults), None, None),
            Rows::Sparse(sparse) => (sparse.entries, Some(sparse.indices), Some(sparse.sizes)),
        };
        if lists.levels.is_empty() {
            lists.levels.push(lists.spans());
        }
        // A null vector has no size of its own, so it goes with the others.
        if let Some(sizes) = &mut sizes {
            let usual = sizes.iter().copied().max().unwrap_or(0);
            sizes.iter_mut().zip(&lists.null).filter(|pair| *pair.1).for_each(|p| *p.0 = usual);
        }
        Self { spans: lists.spans(), lists, indices, sizes }
    }

    pub fn depth(&self) -> usize {
        self.lists.levels.len()
    }

    /// Which items of a level belong to a row; the level after the last is the values.
    #[inline]
    pub fn items(&self, row: usize, level: usize) -> Range<usize> {
        if level > 0 && self.lists.null[row] {
            return 0..0;
        }
        let descend =
            |items: Range<usize>, starts: &Vec<usize>| starts[items.start]..starts[items.end];
        self.lists.levels[..level].iter().fold(row..row + 1, descend)
    }

    /// The length of each list of a row at a level.
    fn lengths(&self, row: usize, level: usize) -> impl Iterator<Item = usize> {
        let (starts, null) = (&self.lists.levels[level], self.lists.null[row]);
        self.items(row, level)
            .map(move |item| if null { 0 } else { starts[item + 1] - starts[item] })
    }

    /// Faults the rows that do not keep to the declared size of each level. From `exact_from` on,
    /// a list must have just that size; before, at most that size.
    pub fn check(&self, declared: &[Option<usize>], exact_from: usize, faults: &mut Faults) {
        for (level, size) in declared.iter().enumerate().take(self.depth()) {
            let Some(size) = *size else { continue };
            for row in (0..self.lists.null.len()).filter(|row| !self.lists.null[*row]) {
                let wrong = match &self.sizes {
                    Some(sizes) => Some(sizes[row]).filter(|found| *found != size),
                    None => self
                        .lengths(row, level)
                        .find(|found| *found > size || level >= exact_from && *found != size),
                };
                if let Some(found) = wrong {
                    faults.add(row, || format!("its size is {found}, but the input takes {size}"));
                }
            }
        }
    }

    /// The coordinates of each value, the row's place in the call first.
    pub fn indices(&self, rows: &[usize], dtype: DType) -> Tensor {
        let rank = self.depth() + 1;
        let count: usize = rows.iter().map(|row| self.items(*row, self.depth()).len()).sum();
        let places = rows.iter().zip(0..).filter(|(row, _)| !self.lists.null[**row]);
        if let Some(indices) = &self.indices {
            let mut pairs = Vec::with_capacity(count);
            places
                .for_each(|(row, place)| pair_up(place, &indices[self.items(*row, 1)], &mut pairs));
            return integers(pairs.into_flattened(), vec![count, rank], dtype);
        }
        let mut all = Vec::with_capacity(count * rank);
        let mut prefix = Vec::with_capacity(rank);
        for (row, place) in places {
            prefix.clear();
            prefix.push(place);
            self.push_positions(*row, &mut prefix, &mut all);
        }
        integers(all, vec![count, rank], dtype)
    }

    fn push_positions(&self, item: usize, prefix: &mut Vec<i64>, all: &mut Vec<i64>) {
        let Some(starts) = self.lists.levels.get(prefix.len() - 1) else {
            return all.extend(prefix.iter());
        };
        for (position, child) in (starts[item]..starts[item + 1]).enumerate() {
            prefix.push(position as i64);
            self.push_positions(child, prefix, all);
            prefix.pop();
        }
    }

    /// The size of each axis: the declared one, or else the largest among the rows.
    pub fn dense_shape(&self, rows: &[usize], declared: &[Option<usize>], dtype: DType) -> Tensor {
        let size = |level: usize| {
            let stated = declared.get(level).copied().flatten();
            let stated = stated.or_else(|| Some(self.sizes.as_ref()?[*rows.first()?]));
            stated.or_else(|| rows.iter().flat_map(|row| self.lengths(*row, level)).max())
        };
        let sizes = (0..self.depth()).map(|level| size(level).unwrap_or(0));
        let sizes: Vec<i64> = [rows.len()].into_iter().chain(sizes).map(|n| n as i64).collect();
        integers(sizes, vec![self.depth() + 1], dtype)
    }

    /// Where each list of a level starts, and then their end.
    pub fn row_splits(&self, rows: &[usize], level: usize, dtype: DType) -> Tensor {
        let mut splits = vec![0];
        for length in rows.iter().flat_map(|row| self.lengths(*row, level)) {
            splits.push(splits[splits.len() - 1] + length as i64);
        }
        let shape = vec![splits.len()];
        integers(splits, shape, dtype)
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn pair_up(place: i64, indices: &[i64], pairs: &mut Vec<[i64; 2]>) {
    pairs.extend(indices.iter().map(|index| [place, *index]));
}

fn integers(values: Vec<i64>, shape: Vec<usize>, dtype: DType) -> Tensor {
    let buffer = match dtype {
        DType::Int32 => values.into_iter().map(|value| value as i32).collect(),
        _ => Buffer::from_vec(values),
    };
    Tensor { dtype, shape, elements: Elements::Plain(buffer) }
}
