//! Takes the rows of a call apart, and puts their results together. An error has the call halved.

use crate::base::tensor::Tensor;
use crate::kernel::{concat, gather};
use crate::{Error, Result};

/// Some `rows` of each tensor. A scalar is for all rows.
pub fn take(tensors: &[Tensor], rows: &[usize]) -> Result<Vec<Tensor>> {
    let places = Tensor::of(vec![rows.len()], rows.iter().map(|row| *row as i64).collect());
    let own = |tensor: &Tensor| match tensor.shape.is_empty() {
        true => Ok(tensor.clone()),
        false => gather(tensor, &places, 0).map_err(Error::Rejected),
    };
    tensors.iter().map(own).collect()
}

/// The rows below `count` that are not among `some`, which ascend.
pub fn other_than(some: &[usize], count: usize) -> Vec<usize> {
    (0..count).filter(|row| some.binary_search(row).is_err()).collect()
}

/// The results of a call, from those of two parts of it, each with its rows.
pub fn joined(first: (&[usize], &[Tensor]), second: (&[usize], &[Tensor])) -> Result<Vec<Tensor>> {
    let mut order = vec![0; first.0.len() + second.0.len()];
    first.0.iter().chain(second.0).enumerate().for_each(|(place, row)| order[*row] = place);
    let both = first.1.iter().zip(second.1).map(|(own, other)| concat(&[own, other], 0));
    take(&both.collect::<Result<Vec<_>, _>>().map_err(Error::Rejected)?, &order)
}
