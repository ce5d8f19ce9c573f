//! TensorFlow's protocol buffers, generated from `proto/`, and the forms that they are stored in.

pub mod tensor;
pub mod text;

#[allow(missing_docs, clippy::large_enum_variant, clippy::enum_variant_names)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub use generated::*;

use crate::tensor::{DType, Shape};

impl TensorShapeProto {
    /// A shape whose sizes are all known.
    pub fn of(sizes: &[usize]) -> Self {
        let dim =
            |size: &usize| tensor_shape_proto::Dim { size: *size as i64, name: String::new() };
        Self { dim: sizes.iter().map(dim).collect(), unknown_rank: false }
    }

    /// The shape as a declaration, in which a negative size is unknown.
    pub fn declared(&self) -> Shape {
        let sizes = self.dim.iter().map(|dim| usize::try_from(dim.size).ok());
        (!self.unknown_rank).then(|| sizes.collect())
    }
}

/// The name of the type with TensorFlow's number `code`, be it one that we carry or not.
pub fn dtype_name(code: i32) -> String {
    match (DType::from_code(code), DataType::try_from(code)) {
        (Some(dtype), _) => dtype.to_string(),
        (_, Ok(other)) => other.as_str_name().trim_start_matches("DT_").to_lowercase(),
        _ => format!("number {code}"),
    }
}

#[cfg(test)]
pub(crate) mod tests;
