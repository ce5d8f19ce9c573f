//! Fetches that are also fed. A session, local or served, refuses to compute those.

use crate::base::tensor::Tensor;

/// For each fetch, the position of the feed that it is, if it is one.
pub(super) struct FedFetches(Vec<Option<usize>>);

impl FedFetches {
    /// Also returns the other fetches, in their order.
    pub fn among<'a, T: PartialEq>(feeds: &[T], fetches: &'a [T]) -> (Self, Vec<&'a T>) {
        let places = fetches.iter().map(|fetch| feeds.iter().position(|feed| feed == fetch));
        let others = fetches.iter().filter(|fetch| !feeds.contains(fetch));
        (Self(places.collect()), others.collect())
    }

    /// For each fetch, its value if it was fed.
    pub fn values(&self, inputs: &[Tensor]) -> Vec<Option<Tensor>> {
        self.0.iter().map(|place| place.map(|at| inputs[at].clone())).collect()
    }
}
