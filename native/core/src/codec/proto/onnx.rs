//! The messages of an ONNX model, generated from `proto/onnx.proto`.

#[allow(missing_docs, clippy::large_enum_variant, clippy::enum_variant_names)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

use attribute_proto::AttributeType;
pub use generated::*;
use tensor_proto::{DataLocation, DataType};
use tensor_shape_proto::{Dimension, dimension};

use crate::base::tensor::{DType, Elements, Shape, Tensor};

/// The element types that cross to ONNX Runtime and back.
const TYPES: [(DType, DataType); 14] = [
    (DType::String, DataType::String),
    (DType::Float32, DataType::Float),
    (DType::Float64, DataType::Double),
    (DType::Float16, DataType::Float16),
    (DType::BFloat16, DataType::Bfloat16),
    (DType::Bool, DataType::Bool),
    (DType::Int8, DataType::Int8),
    (DType::Int16, DataType::Int16),
    (DType::Int32, DataType::Int32),
    (DType::Int64, DataType::Int64),
    (DType::UInt8, DataType::Uint8),
    (DType::UInt16, DataType::Uint16),
    (DType::UInt32, DataType::Uint32),
    (DType::UInt64, DataType::Uint64),
];

/// ONNX's number for a type of real numbers, integers, booleans or strings.
pub fn type_code(dtype: DType) -> Option<i32> {
    TYPES.iter().find(|(ours, _)| *ours == dtype).map(|(_, theirs)| *theirs as i32)
}

/// The inverse of [`type_code`].
pub fn dtype_of(code: i32) -> Option<DType> {
    TYPES.iter().find(|(_, theirs)| *theirs as i32 == code).map(|(ours, _)| *ours)
}

impl TensorProto {
    /// A constant with a copy of its elements. Shapes, axes and the like must be given so, since
    /// ONNX Runtime reads them before it looks at external ones.
    pub fn inline(name: &str, tensor: &Tensor) -> Option<Self> {
        let Elements::Plain(bytes) = &tensor.elements else { return None };
        Some(Self { raw_data: Some(bytes.to_vec().into()), ..Self::header(name, tensor)? })
    }

    /// A constant whose elements are handed to the session under the same name.
    pub fn external(name: &str, tensor: &Tensor) -> Option<Self> {
        // The format wants a file's name. It is never opened.
        let location = StringStringEntryProto { key: "location".into(), value: "weights".into() };
        Some(Self {
            external_data: vec![location],
            data_location: DataLocation::External as i32,
            ..Self::header(name, tensor)?
        })
    }

    fn header(name: &str, tensor: &Tensor) -> Option<Self> {
        Some(Self {
            name: name.to_owned(),
            dims: tensor.shape.iter().map(|size| *size as i64).collect(),
            data_type: type_code(tensor.dtype)?,
            ..Self::default()
        })
    }
}

impl ValueInfoProto {
    /// The type of its elements, if it is a tensor of one of ours.
    pub fn dtype(&self) -> Option<DType> {
        dtype_of(self.r#type.as_ref()?.tensor_type.as_ref()?.elem_type)
    }

    /// Declares a value's type, and as much of its shape as is known.
    pub fn tensor(name: &str, dtype: DType, shape: &Shape) -> Option<Self> {
        let dim = |size: &Option<usize>| Dimension {
            value: size.map(|size| dimension::Value::DimValue(size as i64)),
        };
        let shape =
            shape.as_ref().map(|sizes| TensorShapeProto { dim: sizes.iter().map(dim).collect() });
        let tensor_type = Some(type_proto::Tensor { elem_type: type_code(dtype)?, shape });
        Some(Self {
            name: name.to_owned(),
            r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }),
        })
    }
}

impl ModelProto {
    /// Lets it use a family of ops, in this version unless it has one.
    pub fn import(&mut self, domain: &str, version: i64) {
        if self.opset(domain).is_none() {
            self.opset_import.push(OperatorSetIdProto { domain: domain.to_owned(), version });
        }
    }

    /// The version of a family of ops, if the model uses it.
    pub fn opset(&self, domain: &str) -> Option<i64> {
        let is_named = |own: &str| own == domain || domain.is_empty() && own == "ai.onnx";
        self.opset_import.iter().rfind(|opset| is_named(&opset.domain)).map(|opset| opset.version)
    }
}

impl NodeProto {
    /// A standard op with no attributes.
    pub fn of(op: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let [input, output] =
            [inputs, outputs].map(|all| all.iter().map(|at| (*at).into()).collect());
        Self { op_type: op.to_owned(), input, output, ..Self::default() }
    }

    /// A `Cast` to `dtype`.
    pub fn cast(dtype: DType, inputs: &[&str], outputs: &[&str]) -> Self {
        let to = AttributeProto::int("to", type_code(dtype).unwrap_or_default().into());
        Self { attribute: vec![to], ..Self::of("Cast", inputs, outputs) }
    }

    /// The attribute of this name.
    pub fn get(&self, name: &str) -> Option<&AttributeProto> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    /// Its integers, or none.
    pub fn ints(&self, name: &str) -> &[i64] {
        self.get(name).map_or(&[], |attribute| &attribute.ints)
    }

    /// Its floats, or none.
    pub fn floats(&self, name: &str) -> &[f32] {
        self.get(name).map_or(&[], |attribute| &attribute.floats)
    }

    /// Its text, or an empty one.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).and_then(|attribute| str::from_utf8(attribute.s()).ok()).unwrap_or_default()
    }
}

impl AttributeProto {
    fn empty(name: &str, kind: AttributeType) -> Self {
        Self { name: name.to_owned(), r#type: kind.into(), ..Self::default() }
    }

    /// One that holds an integer.
    pub fn int(name: &str, value: i64) -> Self {
        Self { i: Some(value), ..Self::empty(name, AttributeType::Int) }
    }

    /// One that holds integers.
    pub fn ints(name: &str, ints: Vec<i64>) -> Self {
        Self { ints, ..Self::empty(name, AttributeType::Ints) }
    }

    /// One that holds a float.
    pub fn float(name: &str, value: f32) -> Self {
        Self { f: Some(value), ..Self::empty(name, AttributeType::Float) }
    }

    /// One that holds floats.
    pub fn floats(name: &str, floats: Vec<f32>) -> Self {
        Self { floats, ..Self::empty(name, AttributeType::Floats) }
    }

    /// One that holds a text.
    pub fn text(name: &str, value: &str) -> Self {
        Self { s: Some(value.into()), ..Self::empty(name, AttributeType::String) }
    }

    /// One that holds texts.
    pub fn texts(name: &str, values: &[&str]) -> Self {
        let strings = values.iter().map(|value| (*value).into()).collect();
        Self { strings, ..Self::empty(name, AttributeType::Strings) }
    }

    /// One that holds a tensor.
    pub fn tensor(name: &str, t: Option<TensorProto>) -> Self {
        Self { t, ..Self::empty(name, AttributeType::Tensor) }
    }
}
