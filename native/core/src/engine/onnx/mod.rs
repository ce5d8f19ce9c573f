//! ONNX Runtime's C library, behind a safe [`Session`].
#![allow(unsafe_code)]

mod buffers;
mod cuda;
mod library;
mod own_ops;
mod rewrites;
mod session;
mod stage;
mod strings;
mod value;

pub(crate) use cuda::CudaSession;
pub(crate) use library::Library;
pub use session::{Session, nanos_on_this_thread};
pub use stage::host_target;
pub(crate) use stage::{OnnxStage, Requirements};
pub(crate) use value::Foreign;

use crate::Result;
use crate::base::settings::Runtime;

/// Loads the library if need be, and gives its version.
pub fn version(runtime: &Runtime) -> Result<&'static str> {
    Ok(&library::Library::get(runtime)?.version)
}

#[cfg(test)]
mod tests;
