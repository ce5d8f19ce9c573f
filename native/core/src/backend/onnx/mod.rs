//! ONNX Runtime as a second engine.
//!
//! ```text
//! flat graph -> constants -> fusions -> stages -> ONNX Runtime | TensorFlow
//!                fold.rs   graph::passes  plan.rs    builder/, ops/, stage.rs
//! ```

mod builder;
mod description;
mod finite;
mod fold;
mod ops;
mod plan;
pub mod runtime;
mod stage;

pub use description::{Cut, StageDescription};
pub use plan::{Options, Plan};
