//! A lookup table that never changes.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Outcome;
use super::elements::{Run, assemble, count, integers, strings, texts};
use super::layout::mismatch;
use crate::base::tensor::{DType, Tensor};

pub struct Table {
    /// Strings or int64.
    keys: Tensor,
    values: Tensor,
    /// Positions in `keys`, so that no key is held twice.
    index: HashTable<u32>,
    hasher: RandomState,
}

impl Table {
    /// From distinct keys, which are strings or integers, and as many values.
    pub fn new(keys: &Tensor, values: &Tensor) -> Outcome<Self> {
        let (size, hasher) = (count(keys), RandomState::default());
        if size != count(values) || u32::try_from(size).is_err() {
            return Err(mismatch(&keys.shape, &values.shape));
        }
        let (keys, hashes): (Tensor, Vec<u64>) = if keys.dtype == DType::String {
            (keys.clone(), texts(keys)?.map(|key| hasher.hash_one(key)).collect())
        } else {
            let keys = integers(keys)?.into_owned();
            let hashes = keys.iter().map(|key| hasher.hash_one(key)).collect();
            (Tensor::of(vec![size], keys), hashes)
        };
        let mut index = HashTable::with_capacity(size);
        for (hash, at) in hashes.iter().zip(0..) {
            index.insert_unique(*hash, at, |at: &u32| hashes[*at as usize]);
        }
        Ok(Self { keys, values: values.clone(), index, hasher })
    }

    /// The value of each key. `default` is one value, or has one for each key.
    pub(super) fn find(&self, keys: &Tensor, default: &Tensor) -> Outcome {
        if count(default) != 1 && default.shape != keys.shape {
            return Err(mismatch(&keys.shape, &default.shape));
        }
        if keys.dtype == DType::String {
            let known = strings(&self.keys)?;
            self.values(texts(keys)?, |at| known.value(at), &keys.shape, default)
        } else {
            let known = integers(&self.keys)?;
            self.values(integers(keys)?.iter().copied(), |at| known[at], &keys.shape, default)
        }
    }

    fn values<K: Eq + Hash>(
        &self,
        keys: impl Iterator<Item = K>,
        key_at: impl Fn(usize) -> K,
        shape: &[usize],
        default: &Tensor,
    ) -> Outcome {
        let step = usize::from(count(default) != 1);
        let runs = keys.enumerate().map(|(number, key)| {
            let found =
                self.index.find(self.hasher.hash_one(&key), |at| key_at(*at as usize) == key);
            found.map_or(Run::one(1, number * step), |at| Run::one(0, *at as usize))
        });
        assemble(&[&self.values, default], shape.to_vec(), runs)
    }
}
