//! TensorFlow's graphs as data: what they hold, and rewrites of them. Nothing here runs one.

pub mod assumed;
mod branches;
mod conditionals;
mod flatten;
mod index;
mod inline;
pub mod mixing;
mod node;
pub mod purity;
mod saver;
pub mod signature;
pub mod tensor_type;
pub mod uses;

pub use branches::COPIES;
pub use flatten::{FlatGraph, flatten, has_needless_ops};
pub use index::{Graph, Walk, downstream};
pub use node::*;
pub use saver::add_saver;
