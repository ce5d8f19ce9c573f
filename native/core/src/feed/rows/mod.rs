//! The values of a batch's rows, as lists, dense tensors or sparse entries. It knows no feed.

pub mod cast;
pub mod column;
pub mod decode_base64;
pub mod dense;
pub mod entries;
pub mod lists;
pub mod literal;
pub mod numbers;
pub mod rebuild;
pub mod sparse;
