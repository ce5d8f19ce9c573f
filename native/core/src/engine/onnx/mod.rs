//! ONNX Runtime's C library, behind a safe [`Session`].
#![allow(unsafe_code)]

mod buffers;
mod library;
mod rewrites;
mod session;
mod stage;
mod value;

pub use session::{Session, nanos_on_this_thread};
pub(crate) use stage::OnnxStage;
pub use stage::host_target;

use crate::Result;
use crate::base::settings::Runtime;

/// Loads the library if need be, and gives its version.
pub fn version(runtime: &Runtime) -> Result<&'static str> {
    Ok(&library::Library::get(runtime)?.version)
}

#[cfg(test)]
mod tests;
