//! The engine of tfscore: `source -> feed -> model -> fetch -> sink`, with Arrow between the steps.
//!
//! This crate knows neither JNI nor Spark, and is not a public interface.

pub mod batch;
pub mod checksum;
pub mod driver;
pub mod error;
pub mod example;
mod faults;
mod feed;
mod fetch;
pub mod model;
pub mod names;
pub mod pipeline;
mod plan;
pub mod proto;
pub mod runtime;
pub mod schema;
mod shape;
pub mod sink;
pub mod source;
pub mod spec;
pub mod storage;
pub mod tensor;
pub mod tf;

pub use error::{Error, Result};
