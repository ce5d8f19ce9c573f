//! From a frozen net to a program. Nothing here opens a session.
//!
//! ```text
//! frozen net -> fusions -> stages -> Program
//!    net/       passes/   partition.rs   onnx/, kernels/, program.rs
//! ```

pub(crate) mod axes;
mod description;
pub(crate) mod folder;
pub(crate) mod imported;
mod kernels;
mod lowering;
pub(crate) mod net;
pub(crate) mod onnx;
mod partition;
pub(crate) mod passes;
mod plan;
mod program;
mod whole;

pub use description::{Cut, StageDescription};
pub(crate) use lowering::Lowering;
pub use partition::Runner;
pub use plan::Plan;
pub(crate) use program::{Code, Program, Stage};
pub use program::{Precision, Target, Vectors};
