//! The engine of tfscore: `source -> feed -> model -> fetch -> sink`, with Arrow between the steps.
//!
//! This crate knows neither JNI nor Spark, and is not a public interface. Its modules are layers;
//! `layers.rs` has their order.

pub mod api;
pub mod base;
pub mod codec;
pub mod compile;
pub mod engine;
mod feed;
mod fetch;
mod graph;
mod kernel;
#[cfg(test)]
mod layers;
pub mod model;
mod plan;
mod score;
pub mod sink;
pub mod source;
pub mod task;

pub use base::error::{Error, Result};
