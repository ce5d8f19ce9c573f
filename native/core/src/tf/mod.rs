//! TensorFlow's C library, found and loaded at run time. The only unsafe code of this crate.
//!
//! Whatever calls the library takes a [`Library`], or something made from one, as proof that it
//! is loaded.
#![allow(unsafe_code)]

mod config;
mod library;
mod locate;
mod ops;
mod session;
mod status;
mod tensor;

use serde_json::{Value, json};

pub(crate) use config::Config;
pub use config::Threads;
pub(crate) use library::{Library, keep_freed_buffers, return_freed_memory};
pub(crate) use session::{Call, Session};
pub(crate) use status::Failure;

use crate::Result;
use crate::runtime::Runtime;

/// Where TensorFlow is, as `{path, files, foundBy}`, without loading it.
pub fn locate(runtime: &Runtime) -> Result<Value> {
    Ok(locate::find(runtime)?.to_json())
}

/// Loads TensorFlow if need be, and describes it as [`locate()`] does, with its `version`.
pub fn load(runtime: &Runtime) -> Result<Value> {
    let library = Library::get(runtime)?;
    let mut description = library.location.to_json();
    description["version"] = json!(library.version);
    Ok(description)
}
