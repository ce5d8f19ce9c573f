//! Rows that are each a small dense tensor.

use std::ops::Range;

use arrow::array::ArrayRef;

use crate::base::faults::Faults;
use crate::base::shape;
use crate::base::tensor::show_shape;

/// The shape of each row, without an allocation for each.
pub struct Shapes {
    sizes: Vec<usize>,
    starts: Vec<usize>,
}

impl Shapes {
    pub fn with_capacity(rows: usize) -> Self {
        let mut starts = Vec::with_capacity(rows + 1);
        starts.push(0);
        Self { sizes: Vec::with_capacity(rows), starts }
    }

    /// Rows of one axis each.
    pub fn flat(sizes: Vec<usize>) -> Self {
        Self { starts: (0..sizes.len() + 1).collect(), sizes }
    }

    pub fn push(&mut self, shape: &[usize]) {
        // Not `extend_from_slice`: a call to copy one or two sizes costs more than the loop.
        for size in shape {
            self.sizes.push(*size);
        }
        self.starts.push(self.sizes.len());
    }

    pub fn of(&self, row: usize) -> &[usize] {
        &self.sizes[self.starts[row]..self.starts[row + 1]]
    }

    /// Whether all rows have one shape.
    pub fn is_uniform(&self) -> bool {
        let Some(&rank) = self.starts.get(1) else { return true };
        self.starts.windows(2).all(|pair| pair[1] - pair[0] == rank)
            && self.sizes[rank..] == self.sizes[..self.sizes.len() - rank]
    }
}

/// How a feed filled up the rows of a batch.
pub struct Filled {
    /// The length of every row, once filled.
    pub width: usize,
    /// Where the content of each row is.
    pub content: Vec<Range<usize>>,
}

/// The shape and the values of a null or a faulty row mean nothing.
pub struct Dense {
    pub values: ArrayRef,
    /// Where each row's values start, and then their end.
    pub spans: Vec<usize>,
    pub shapes: Shapes,
    pub null: Vec<bool>,
    /// How the rows were filled up, if they were.
    pub filled: Option<Filled>,
    /// Whether padding goes before a row's items, as some tokenizers have it.
    pub pads_start: bool,
}

impl Dense {
    pub fn new(values: ArrayRef, spans: Vec<usize>, shapes: Shapes, null: Vec<bool>) -> Self {
        Self { values, spans, shapes, null, filled: None, pads_start: false }
    }

    /// One value a row.
    pub fn of_scalars(values: ArrayRef, null: Vec<bool>) -> Self {
        let shapes = Shapes { sizes: Vec::new(), starts: vec![0; null.len() + 1] };
        Self::new(values, (0..=null.len()).collect(), shapes, null)
    }

    pub fn rows(&self) -> usize {
        self.null.len()
    }

    pub fn span(&self, row: usize) -> Range<usize> {
        self.spans[row]..self.spans[row + 1]
    }

    pub fn is_good(&self, row: usize, faults: &Faults) -> bool {
        !self.null[row] && !faults.has(row)
    }

    /// Gives each row a new shape for the same values, or a fault.
    pub fn map_shapes(
        mut self,
        faults: &mut Faults,
        change: impl Fn(&[usize]) -> Result<Vec<usize>, String>,
    ) -> Self {
        let mut shapes = Shapes::with_capacity(self.rows());
        let uniform = self.shapes.is_uniform();
        let mut changed = Ok(Vec::new());
        for row in 0..self.rows() {
            if row == 0 || !uniform && self.shapes.of(row) != self.shapes.of(row - 1) {
                changed = change(self.shapes.of(row));
            }
            shapes.push(changed.as_deref().unwrap_or_default());
            if let (Err(reason), false) = (&changed, self.null[row]) {
                faults.add(row, || reason.clone());
            }
        }
        self.shapes = shapes;
        self
    }

    /// Gives each row the shape that the input declares.
    pub fn fit(self, declared: &[Option<usize>], faults: &mut Faults) -> Self {
        self.map_shapes(faults, |row| {
            shape::fit(row, declared).ok_or_else(|| {
                let wanted = show_shape(&Some(declared.to_vec()));
                let found = match row {
                    [] => "one value".to_owned(),
                    [count] => format!("{count} values"),
                    _ => format!("the shape {}", shape::show(row)),
                };
                let cures = match row {
                    [_, _, 1 | 3 | 4] if shape::is_channels_first(declared) => "channels_first",
                    [_, _, _] => "resize, reshape, pad, truncate and unbatched",
                    _ => "reshape, pad, truncate and unbatched",
                };
                format!("the row has {found}, but the input takes {wanted} a row; see {cures}")
            })
        })
    }
}
