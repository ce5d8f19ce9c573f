//! A stage of our own ops.

use super::{CallContext, Callable, Engine, Status};
use crate::base::tensor::Tensor;
use crate::kernel::Routine;
use crate::{Error, Result};

impl Callable for Routine {
    fn call(&self, inputs: &[Tensor], _: &CallContext) -> Result<Vec<Tensor>> {
        self.run(inputs).map_err(Error::Failed)
    }

    /// To the user, they are part of the translation.
    fn status(&self) -> Status {
        Status::of(Engine::OnnxRuntime)
    }
}
