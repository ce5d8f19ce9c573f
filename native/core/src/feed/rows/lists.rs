//! Rows that are nested lists.

use arrow::array::{Array, ArrayRef, AsArray};

use super::dense::{Dense, Shapes};
use crate::base::faults::Faults;

/// Rows as nested lists of any lengths.
pub struct Lists {
    /// For each level, where each item's children start, and then their end. A scalar has none.
    pub levels: Vec<Vec<usize>>,
    pub values: ArrayRef,
    pub null: Vec<bool>,
}

impl Lists {
    /// Reads a column of scalars or lists; a null inside a list is a fault of its row.
    pub fn read(column: &ArrayRef, faults: &mut Faults) -> Self {
        let mut lists =
            Self { levels: Vec::new(), values: column.clone(), null: null_rows(column.as_ref()) };
        while let Some(list) = lists.values.as_list_opt::<i32>() {
            let offsets = list.value_offsets();
            let (first, last) = (offsets[0] as usize, offsets[list.len()] as usize);
            lists.levels.push(offsets.iter().map(|offset| *offset as usize - first).collect());
            lists.values = list.values().slice(first, last - first);
            lists.refuse_inner_nulls(faults);
        }
        lists
    }

    /// Dense rows as lists `depth` deep; a row of another rank is a fault.
    pub fn of_dense(rows: Dense, depth: usize, faults: &mut Faults) -> Self {
        let mut levels = vec![vec![0]; depth];
        let mut flat = vec![1; depth];
        for row in 0..rows.rows() {
            let mut shape = rows.shapes.of(row);
            if shape.len() != depth && !shape.is_empty() && rows.is_good(row, faults) {
                faults.add(row, || format!("the row has {} axes; expected {depth}", shape.len()));
            }
            // A bad row keeps its values, so that those of the others stay where they are.
            if shape.len() != depth || !rows.is_good(row, faults) {
                flat[depth - 1] = rows.span(row).len();
                shape = &flat;
            }
            let mut items = 1;
            for (level, size) in levels.iter_mut().zip(shape) {
                let end = level[level.len() - 1];
                level.extend((1..=items).map(|item| end + item * size));
                items *= size;
            }
        }
        Self { levels, values: rows.values, null: rows.null }
    }

    fn refuse_inner_nulls(&self, faults: &mut Faults) {
        let Some(nulls) = self.values.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            return;
        };
        for (row, span) in self.spans().windows(2).enumerate() {
            if !self.null[row] && (span[0]..span[1]).any(|item| nulls.is_null(item)) {
                faults.add(row, || "an array holds a null; replace or remove it".to_owned());
            }
        }
    }

    /// Where each row's values start, and then their end.
    pub fn spans(&self) -> Vec<usize> {
        let Some((outer, inner)) = self.levels.split_first() else {
            return (0..=self.null.len()).collect();
        };
        outer.iter().map(|start| inner.iter().fold(*start, |item, level| level[item])).collect()
    }

    /// A row whose inner lists differ in length is a fault.
    pub fn into_dense(self, faults: &mut Faults) -> Dense {
        if let [starts] = &self.levels[..] {
            let shapes = Shapes::flat(starts.windows(2).map(|span| span[1] - span[0]).collect());
            return Dense::new(self.values, starts.clone(), shapes, self.null);
        }
        let mut shapes = Shapes::with_capacity(self.null.len());
        let mut shape = Vec::new();
        for row in 0..self.null.len() {
            shape.clear();
            let mut items = row..row + 1;
            for level in &self.levels {
                let bounds = &level[items.start..=items.end];
                let size = bounds.get(1).map_or(0, |end| end - bounds[0]);
                if !self.null[row] && bounds.windows(2).any(|pair| pair[1] - pair[0] != size) {
                    faults.add(row, || "its inner arrays differ in length".to_owned());
                }
                shape.push(size);
                items = level[items.start]..level[items.end];
            }
            shapes.push(&shape);
        }
        let spans = self.spans();
        Dense::new(self.values, spans, shapes, self.null)
    }
}

/// Whether each row is null.
pub fn null_rows(column: &dyn Array) -> Vec<bool> {
    match column.logical_nulls() {
        Some(nulls) => nulls.iter().map(|valid| !valid).collect(),
        None => vec![false; column.len()],
    }
}
