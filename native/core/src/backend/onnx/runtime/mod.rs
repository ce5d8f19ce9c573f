//! ONNX Runtime's C library, behind a safe [`Session`].
#![allow(unsafe_code)]

mod buffers;
mod library;
mod session;
mod value;

pub use session::{Session, nanos_on_this_thread};

use crate::Result;
use crate::base::settings::Runtime;

/// Loads the library if need be, and gives its version.
pub fn version(runtime: &Runtime) -> Result<&'static str> {
    Ok(&library::Library::get(runtime)?.version)
}

#[cfg(test)]
mod tests;
