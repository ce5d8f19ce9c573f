//! Models: their formats, their signatures, and the one loaded copy that a process shares.
//!
//! The driver calls [`describe`], which needs no TensorFlow and pins the model in a [`ModelRef`].
//! A task passes that to [`acquire`] and calls [`Model::run`].

mod cache;
mod description;
mod effects;
mod find;
mod freeze;
mod graph;
mod graph_tensor;
mod loaded;
mod pin;
mod read;
mod report;
mod restore;
mod sessions;
mod signature;
mod source;
mod stage;
mod warmup;

pub use cache::{acquire, cache_stats, release_idle};
pub use description::{Description, Reach, describe, recall};
pub use loaded::Model;
pub use pin::{Format, LoadOptions, ModelRef};
pub use report::inspect;

pub use crate::tf::Threads;

#[cfg(test)]
mod tests;
