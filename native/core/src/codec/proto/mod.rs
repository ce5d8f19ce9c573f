//! TensorFlow's protocol buffers, generated from `proto/`, and the forms that they are stored in.

pub mod onnx;
pub mod tensor;
pub mod text;

#[allow(missing_docs, clippy::large_enum_variant, clippy::enum_variant_names)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub use generated::*;

use crate::base::tensor::{DType, Shape};

impl TensorShapeProto {
    /// A shape whose sizes are all known.
    pub fn of(sizes: &[usize]) -> Self {
        Self::declaring(&Some(sizes.iter().copied().map(Some).collect()))
    }

    /// The inverse of [`Self::declared`].
    pub fn declaring(shape: &Shape) -> Self {
        let dim = |size: &Option<usize>| tensor_shape_proto::Dim {
            size: size.map_or(-1, |size| size as i64),
            name: String::new(),
        };
        Self { dim: shape.iter().flatten().map(dim).collect(), unknown_rank: shape.is_none() }
    }

    /// The shape as a declaration, in which a negative size is unknown.
    pub fn declared(&self) -> Shape {
        let sizes = self.dim.iter().map(|dim| usize::try_from(dim.size).ok());
        (!self.unknown_rank).then(|| sizes.collect())
    }
}

impl MetaGraphDef {
    /// The nodes of a collection, if there is one of that name.
    pub fn collection(&self, name: &str) -> Option<Vec<String>> {
        Some(self.collection_def.get(name)?.node_list.as_ref()?.value.clone())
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
