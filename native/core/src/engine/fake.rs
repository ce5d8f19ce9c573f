//! A callable for tests, made of a closure.

use std::sync::{Arc, Mutex};

use arrow::buffer::Buffer;

use super::{CallContext, Callable, Engine, Status};
use crate::Result;
use crate::base::tensor::{DType, Elements, Tensor};

type Function = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// Computes a closure, and remembers the first size of each call.
pub struct Fake {
    /// What it says of itself.
    pub status: Mutex<Status>,
    function: Box<Function>,
    sizes: Mutex<Vec<usize>>,
}

impl Fake {
    /// A callable that calls itself `engine`.
    pub fn new(
        engine: Engine,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let status = Mutex::new(Status::of(engine));
        Arc::new(Self { status, function: Box::new(function), sizes: Mutex::default() })
    }

    /// The rows of each call so far.
    pub fn sizes(&self) -> Vec<usize> {
        self.sizes.lock().unwrap().clone()
    }
}

impl Callable for Fake {
    fn call(&self, inputs: &[Tensor], _: &CallContext) -> Result<Vec<Tensor>> {
        self.sizes.lock().unwrap().push(inputs[0].shape[0]);
        (self.function)(inputs)
    }

    fn status(&self) -> Status {
        *self.status.lock().unwrap()
    }
}

/// A vector.
pub fn floats(values: &[f32]) -> Tensor {
    let elements = Elements::Plain(Buffer::from_slice_ref(values));
    Tensor { dtype: DType::Float32, shape: vec![values.len()], elements }
}

/// The values of a tensor of floats.
pub fn values(tensor: &Tensor) -> &[f32] {
    let Elements::Plain(buffer) = &tensor.elements else { panic!("strings") };
    buffer.typed_data()
}
