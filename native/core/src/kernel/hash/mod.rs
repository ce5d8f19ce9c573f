//! Hashes of strings into buckets, and crosses of columns.

mod farm;

use siphasher::sip::SipHasher24;

use super::Outcome;
use super::elements::{integers, room, texts};
use super::layout::mismatch;
use crate::base::tensor::{DType, Tensor};

#[derive(Clone, Copy)]
pub enum Hash {
    /// FarmHash's `Fingerprint64`.
    Fast,
    /// SipHash-2-4, with its key.
    Strong([u64; 2]),
}

impl Hash {
    /// The bucket of each string. There is at least one.
    pub(super) fn buckets(self, x: &Tensor, buckets: u64) -> Outcome {
        let hash = |text: &[u8]| match self {
            Self::Fast => farm::fingerprint(text),
            Self::Strong([low, high]) => SipHasher24::new_with_keys(low, high).hash(text),
        };
        Ok(Tensor::of(x.shape.clone(), texts(x)?.map(|at| (hash(at) % buckets) as i64).collect()))
    }
}

/// For each row, the bucket of each way to pick one element of each matrix in `columns`. The
/// results are the indices, the values and the shape of a sparse tensor.
pub fn cross(columns: &[&Tensor], buckets: u64, key: u64) -> Outcome<Vec<Tensor>> {
    let first = &columns.first().ok_or("the op has no input")?.shape;
    let rows = first.first().copied().unwrap_or(0);
    let (mut hashes, mut width) = (vec![key; rows], 1);
    for column in columns {
        let count = match column.shape[..] {
            [found, count] if found == rows => count,
            _ => return Err(mismatch(first, &column.shape)),
        };
        let features: Vec<u64> = match column.dtype {
            DType::String => texts(column)?.map(farm::fingerprint).collect(),
            _ => integers(column)?.iter().map(|at| *at as u64).collect(),
        };
        let mut longer = Vec::with_capacity(room(&[rows, width, count])?);
        for (hashes, features) in hashes.chunks(width.max(1)).zip(features.chunks(count.max(1))) {
            for hash in hashes {
                longer.extend(features.iter().map(|feature| farm::combine(*hash, *feature)));
            }
        }
        (hashes, width) = (longer, if rows == 0 { 0 } else { width * count });
    }
    let buckets = if buckets == 0 { i64::MAX as u64 } else { buckets };
    let values: Vec<i64> = hashes.into_iter().map(|hash| (hash % buckets) as i64).collect();
    let (rows, width) = (rows as i64, width as i64);
    let indices = (0..rows).flat_map(|row| (0..width).flat_map(move |at| [row, at])).collect();
    Ok(vec![
        Tensor::of(vec![values.len(), 2], indices),
        Tensor::of(vec![values.len()], values),
        Tensor::of(vec![2], vec![rows, width]),
    ])
}
