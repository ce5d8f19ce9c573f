//! A call whose program depends on what its inputs turn out to be, such as their ranks.

use std::sync::{Arc, Mutex};

use once_cell::sync::OnceCell;

use super::{CallContext, Callable, Engine, Status};
use crate::Result;
use crate::base::sync::lock;
use crate::base::tensor::Tensor;

type Cell = Arc<OnceCell<Arc<dyn Callable>>>;

/// Sorts calls into kinds by `kind_of`, and has `open` make a callable for each kind that it meets.
pub struct ByInputs<K, F, O> {
    kind_of: F,
    open: O,
    /// The last one used comes last.
    opened: Mutex<Vec<(K, Cell)>>,
}

impl<K, F, O> ByInputs<K, F, O>
where
    F: Fn(&[Tensor]) -> Result<K>,
    O: Fn(&K) -> Result<Arc<dyn Callable>>,
{
    pub fn new(kind_of: F, open: O) -> Self {
        Self { kind_of, open, opened: Mutex::default() }
    }
}

impl<K, F, O> Callable for ByInputs<K, F, O>
where
    K: Clone + PartialEq + Send,
    F: Fn(&[Tensor]) -> Result<K> + Send + Sync,
    O: Fn(&K) -> Result<Arc<dyn Callable>> + Send + Sync,
{
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        let (kind, mut opened) = ((self.kind_of)(inputs)?, lock(&self.opened));
        let known = opened.iter().position(|(other, _)| *other == kind);
        let cell = known.map(|at| opened.remove(at).1).unwrap_or_default();
        opened.push((kind.clone(), Arc::clone(&cell)));
        drop(opened);
        cell.get_or_try_init(|| (self.open)(&kind))?.call(inputs, context)
    }

    fn status(&self) -> Status {
        let last = lock(&self.opened).iter().rev().find_map(|(_, cell)| cell.get().cloned());
        last.map_or(Status::of(Engine::TensorFlow), |callable| callable.status())
    }
}
