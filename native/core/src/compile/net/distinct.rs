//! Finds tensors with equal contents, so that each is held once.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::base::tensor::{Elements, Tensor};

/// How many pieces of a tensor are hashed, and the bytes of each. Weights are too large to hash whole.
const PIECES: usize = 16;
const PIECE_BYTES: usize = 64;

/// Distinct tensors, each with a label.
pub struct Distinct<T>(HashMap<u64, Vec<(Tensor, T)>>);

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Copy> Distinct<T> {
    /// The label of the first tensor that had the bits of `tensor`: `label`, if this is the first.
    pub fn first(&mut self, tensor: &Tensor, label: T) -> T {
        let Elements::Plain(bytes) = &tensor.elements else { return label };
        let mut hasher = DefaultHasher::new();
        (tensor.dtype, &tensor.shape).hash(&mut hasher);
        let step = (bytes.len() / PIECE_BYTES / PIECES).max(1);
        bytes.chunks(PIECE_BYTES).step_by(step).for_each(|piece| piece.hash(&mut hasher));
        let alike = self.0.entry(hasher.finish()).or_default();
        if let Some((_, first)) = alike.iter().find(|(other, _)| other == tensor) {
            return *first;
        }
        alike.push((tensor.clone(), label));
        label
    }
}
