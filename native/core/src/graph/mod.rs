//! TensorFlow's graphs as data: what they hold, and rewrites of them. Nothing here runs one.

mod index;
pub mod mixing;
pub mod net;
mod node;
pub mod passes;
pub mod purity;
pub mod signature;
pub mod tensor_type;
pub mod uses;

pub use index::{Graph, Walk, downstream};
pub use node::*;
