//! Arrow columns to the tensors of a call.
//!
//! [`Feed::new`] reads and checks a spec on the driver. In a task, [`Fed::new`] computes every feed
//! for a whole batch, and [`Fed::tensors`] then cuts out the rows of each call.

mod binding;
mod chunks;
mod compute;
mod fed;
mod form;
mod image;
mod measure;
mod nulls;
mod padding;
mod rows;
mod slices;
mod spec;
mod term;

pub use self::binding::{Feed, refuse_only_literals};
pub use self::chunks::{Chunks, Documents};
pub use self::compute::context::Tools;
pub use self::fed::{Fed, send_bytes, tensor_names};
pub use self::nulls::null_columns;
pub use self::padding::mask_of_one_text;
pub use self::rows::column::{fields_named, find_field};
pub use self::rows::literal;
pub use self::slices::slices;
pub use self::spec::advice::guess;
