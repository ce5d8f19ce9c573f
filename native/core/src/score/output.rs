//! What one call gave for one fetch, and how its rows lose their padding.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::MutableBuffer;
use arrow::compute::concat;

use crate::Result;
use crate::base::tensor::{Elements, Tensor};
use crate::fetch::Fetch;

/// The tensors of one call for one fetch, and the column made of them.
pub struct Output {
    pub tensors: Vec<Tensor>,
    pub column: ArrayRef,
    /// The padding of the call, where it shows in the tensor; the column is without it.
    pub trim: Option<Trim>,
}

impl Output {
    /// One row, in parts that can be compared.
    pub fn row(&self, fetch: &Fetch, place: usize) -> Vec<Tensor> {
        match &self.trim {
            Some(trim) => vec![trim.row(&self.tensors[0], place)],
            None => fetch.row(&self.tensors, place),
        }
    }
}

/// What to leave out of the rows of one output.
#[derive(Clone)]
pub struct Trim {
    /// The axes of a row that run over its tokens.
    pub axes: Vec<usize>,
    /// The tokens of each row.
    pub lengths: Vec<usize>,
}

impl Trim {
    /// One row of `tensor`, as it would be without padding.
    pub fn row(&self, tensor: &Tensor, place: usize) -> Tensor {
        let cut = |row: Tensor, axis: &usize| shorten(&row, *axis, self.lengths[place]);
        self.axes.iter().fold(tensor.row(place), cut)
    }

    /// The column that calls of one row each would have given.
    pub fn column(&self, fetch: &Fetch, tensor: &Tensor) -> Result<ArrayRef> {
        let of_row = |place| {
            let mut row = self.row(tensor, place);
            row.shape.insert(0, 1);
            fetch.column(&[row], 1)
        };
        let rows = (0..self.lengths.len()).map(of_row).collect::<Result<Vec<_>>>()?;
        Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }
}

/// The first `length` items along an axis.
fn shorten(tensor: &Tensor, axis: usize, length: usize) -> Tensor {
    let Some(&size) = tensor.shape.get(axis).filter(|size| **size > length) else {
        return tensor.clone();
    };
    let item: usize = tensor.shape[axis + 1..].iter().product();
    let starts = (0..tensor.shape[..axis].iter().product()).map(|outer: usize| outer * size * item);
    let (kept, width) = (length * item, tensor.dtype.width().unwrap_or(0));
    let elements = match &tensor.elements {
        Elements::Plain(all) if axis == 0 => {
            Elements::Plain(all.slice_with_length(0, kept * width))
        }
        Elements::Plain(all) => {
            let mut copy = MutableBuffer::new(starts.len() * kept * width);
            starts.for_each(|start| copy.extend_from_slice(&all[start * width..][..kept * width]));
            Elements::Plain(copy.into())
        }
        Elements::Strings(all) => {
            let places = starts.flat_map(|start| start..start + kept);
            Elements::Strings(places.map(|at| Some(all.value(at))).collect())
        }
    };
    let mut shape = tensor.shape.clone();
    shape[axis] = length;
    Tensor { dtype: tensor.dtype, shape, elements }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_loses_its_padding_on_every_token_axis() {
        let tensor = Tensor::of(vec![2, 3, 3], (0..18).collect::<Vec<i32>>());
        let trim = Trim { axes: vec![0, 1], lengths: vec![3, 2] };
        assert_eq!(trim.row(&tensor, 0), tensor.row(0));
        assert_eq!(trim.row(&tensor, 1), Tensor::of(vec![2, 2], vec![9, 10, 12, 13]));
    }
}
