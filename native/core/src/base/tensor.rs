//! Tensors as plain data, with no need for TensorFlow.

use std::fmt;

use arrow::array::{Array, BinaryArray};
use arrow::buffer::Buffer;
use serde::{Deserialize, Serialize};

/// An element type that can be fed or fetched. The numbers are TensorFlow's.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum DType {
    Float32 = 1,
    Float64 = 2,
    Int32 = 3,
    UInt8 = 4,
    Int16 = 5,
    Int8 = 6,
    String = 7,
    Complex64 = 8,
    Int64 = 9,
    Bool = 10,
    QInt8 = 11,
    QUInt8 = 12,
    QInt32 = 13,
    BFloat16 = 14,
    QInt16 = 15,
    QUInt16 = 16,
    UInt16 = 17,
    Complex128 = 18,
    Float16 = 19,
    UInt32 = 22,
    UInt64 = 23,
}

impl DType {
    /// Every type.
    #[rustfmt::skip]
    pub const ALL: [Self; 21] = [
        Self::Float32, Self::Float64, Self::Int32, Self::UInt8, Self::Int16, Self::Int8,
        Self::String, Self::Complex64, Self::Int64, Self::Bool, Self::QInt8, Self::QUInt8,
        Self::QInt32, Self::BFloat16, Self::QInt16, Self::QUInt16, Self::UInt16, Self::Complex128,
        Self::Float16, Self::UInt32, Self::UInt64,
    ];

    /// The type with TensorFlow's number `code`; a reference type gives the type it refers to.
    pub fn from_code(code: i32) -> Option<Self> {
        let code = if code > 100 { code - 100 } else { code };
        Self::ALL.into_iter().find(|dtype| *dtype as i32 == code)
    }

    /// The bytes of one element; `None` for strings.
    pub fn width(self) -> Option<usize> {
        Some(match self {
            Self::String => return None,
            Self::Bool | Self::Int8 | Self::UInt8 | Self::QInt8 | Self::QUInt8 => 1,
            Self::Int16 | Self::UInt16 | Self::QInt16 | Self::QUInt16 => 2,
            Self::Float16 | Self::BFloat16 => 2,
            Self::Float32 | Self::Int32 | Self::UInt32 | Self::QInt32 => 4,
            Self::Float64 | Self::Int64 | Self::UInt64 | Self::Complex64 => 8,
            Self::Complex128 => 16,
        })
    }

    /// The plain type that holds the values: a quantized type's integer, a complex type's part.
    pub fn plain(self) -> Self {
        match self {
            Self::QInt8 => Self::Int8,
            Self::QUInt8 => Self::UInt8,
            Self::QInt16 => Self::Int16,
            Self::QUInt16 => Self::UInt16,
            Self::QInt32 => Self::Int32,
            Self::Complex64 => Self::Float32,
            Self::Complex128 => Self::Float64,
            other => other,
        }
    }

    /// Whether an element is a pair of a real and an imaginary part.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::Complex64 | Self::Complex128)
    }

    /// Whether it is a real floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::BFloat16 | Self::Float32 | Self::Float64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A tensor's elements, in row-major order. Clones and slices share their memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Elements {
    /// Numbers as TensorFlow lays them out, aligned for their type; a bool is a byte, 0 or 1.
    Plain(Buffer),
    /// Byte strings, none of them null.
    Strings(BinaryArray),
}

/// A dense tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// Exactly as many elements as the shape holds.
    pub elements: Elements,
}

impl Tensor {
    /// One item along its first axis.
    pub fn row(&self, row: usize) -> Self {
        let shape = self.shape[1..].to_vec();
        let count: usize = shape.iter().product();
        let elements = match &self.elements {
            Elements::Strings(strings) => Elements::Strings(strings.slice(row * count, count)),
            Elements::Plain(buffer) => {
                let bytes = count * self.dtype.width().unwrap_or(0);
                Elements::Plain(buffer.slice_with_length(row * bytes, bytes))
            }
        };
        Self { dtype: self.dtype, shape, elements }
    }

    /// The bytes that its elements take.
    pub fn bytes(&self) -> usize {
        match &self.elements {
            Elements::Plain(buffer) => buffer.len(),
            Elements::Strings(strings) => {
                let offsets = strings.value_offsets();
                (offsets[strings.len()] - offsets[0]) as usize + size_of_val(offsets)
            }
        }
    }
}

/// The size of the first axis of the first tensor that is no scalar.
pub fn first_axis(tensors: &[Tensor]) -> Option<usize> {
    tensors.iter().find_map(|tensor| tensor.shape.first().copied())
}

/// A declared shape: `None` for an unknown rank, and `None` inside for an unknown size.
pub type Shape = Option<Vec<Option<usize>>>;

/// A declared shape as `[?, 28, 28]`, or `[*]` for an unknown rank.
pub fn show_shape(shape: &Shape) -> String {
    let Some(sizes) = shape else { return "[*]".to_owned() };
    let sizes = sizes.iter().map(|size| size.map_or("?".to_owned(), |size| size.to_string()));
    format!("[{}]", sizes.collect::<Vec<_>>().join(", "))
}

/// An input or an output of a model.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Port {
    /// Its key in the signature, or its name in the graph.
    pub key: String,
    /// The type of its values.
    pub dtype: DType,
    /// Its dense shape, the batch axis included.
    pub shape: Shape,
    /// The graph tensors that make it up.
    pub layout: Layout,
}

/// The graph tensors of `ports`, each once: two keys may stand for one.
pub fn tensors_of(ports: &[Port]) -> Vec<&str> {
    let mut all: Vec<&str> = ports.iter().flat_map(|port| port.layout.tensors()).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// The graph tensors behind a [`Port`], each named as `op:index`.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[allow(missing_docs)]
pub enum Layout {
    Dense(String),
    Sparse {
        indices: String,
        values: String,
        dense_shape: String,
    },
    /// `row_splits` has one tensor a ragged axis, the outermost first.
    Ragged {
        values: String,
        row_splits: Vec<String>,
        splits_dtype: DType,
    },
}

impl Layout {
    /// The names of the tensors, in the order of the fields.
    pub fn tensors(&self) -> Vec<&str> {
        match self {
            Self::Dense(name) => vec![name],
            Self::Sparse { indices, values, dense_shape } => vec![indices, values, dense_shape],
            Self::Ragged { values, row_splits, .. } => {
                [values].into_iter().chain(row_splits).map(String::as_str).collect()
            }
        }
    }
}
