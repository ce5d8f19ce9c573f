//! Models: their formats, their signatures, and the one loaded copy that a process shares.
//!
//! The driver calls [`describe`], which needs no TensorFlow and pins the model in a [`ModelRef`].
//! A task passes that to [`acquire`] and calls [`Model::prepare`].

mod assets;
mod cache;
mod companions;
mod compiling;
mod describe;
mod description;
mod export;
mod find;
mod hub;
mod loaded;
mod local_copy;
mod mlflow;
mod onnx;
mod open;
mod origin;
mod pin;
mod read;
mod report;
mod root_call;
mod self_contained;
mod sentences;
mod served;
mod suggestion;
mod tokenizer;
mod warmup;

pub use cache::{acquire, acquire_for, cache_stats, explain, release_idle};
pub use compiling::{compile, compile_for_executors};
pub use describe::{describe, recall};
pub use description::{Description, Reach};
pub use find::unexported;
pub use loaded::Model;
pub use origin::{Origin, StatedOrigin, Unexported};
pub use pin::{Format, LoadOptions, ModelRef, Served};
pub use report::{inspect, inspect_served};
pub use served::describe_served;
pub use tokenizer::{Length, Tokenizer, TokenizerRef, Tokens, Window, Windowing};

#[cfg(test)]
mod tests;
