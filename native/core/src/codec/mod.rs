//! Wire formats, each once, for reading and for writing.

pub(crate) mod cells;
mod checksum;
pub mod example;
pub mod image_format;
pub mod proto;
pub mod tfrecord;
pub(crate) mod wire;
