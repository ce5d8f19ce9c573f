//! The type and the shape of a tensor in a graph, told without TensorFlow.

use super::purity::{is_placeholder, is_variable};
use super::{Graph, attribute, set_attribute, split};
use crate::base::tensor::{DType, Layout, Port, Shape};
use crate::codec::proto::attr_value::{ListValue, Value};
use crate::codec::proto::{DataType, NodeDef, OpDef, TensorShapeProto, dtype_name};
use crate::{Result, usage};

/// Until this version of the graph format, a placeholder of unknown rank was written as a scalar.
const LAST_WITH_AMBIGUOUS_SCALARS: i32 = 21;
const MOST_OUTPUTS: i64 = 1 << 20;
/// Names that TensorFlow's ops give only to their first output.
#[rustfmt::skip]
const FIRST_OUTPUTS: [&str; 13] = [
    "activations", "bins", "index", "logsoftmax", "out", "output", "outputs", "product",
    "resized_images", "softmax", "sum", "y", "z",
];

/// Gives the definition of an op. A meta graph brings them; a frozen graph does not.
pub type OpDefs<'a> = &'a dyn Fn(&str) -> Option<&'a OpDef>;

/// The tensor `name`, or `None` if there is no such op.
pub fn port(graph: &Graph, ops: OpDefs, name: &str) -> Result<Option<Port>> {
    let (op, index) = split(name);
    let is_tensor_name = name == op || name == format!("{op}:{index}");
    let Some(node) = graph.node(op).filter(|_| is_tensor_name) else { return Ok(None) };
    let code = type_code(ops, node, index).ok_or_else(|| {
        usage!(
            "The op '{op}' ({}) has no output {index}, or none whose type the graph states. Name \
             a tensor next to it, or wrap it in tf.identity.",
            node.op
        )
    })?;
    let dtype = DType::from_code(code).ok_or_else(|| {
        usage!("The tensor '{name}' has the type {}, which no column can hold.", dtype_name(code))
    })?;
    let layout = Layout::Dense(format!("{op}:{index}"));
    Ok(Some(Port { key: name.to_owned(), dtype, shape: shape(graph, node, index), layout }))
}

/// TensorFlow's number for the type of an output.
pub fn type_code(ops: OpDefs, node: &NodeDef, index: usize) -> Option<i32> {
    match ops(&node.op) {
        Some(definition) => outputs(definition, node).nth(index).map(|output| output.1),
        None => customary_type(node, index),
    }
}

pub fn shape(graph: &Graph, node: &NodeDef, index: usize) -> Shape {
    let producer = graph.def.versions.as_ref().map_or(0, |versions| versions.producer);
    let is_ambiguous = node.op == "Placeholder"
        && producer <= LAST_WITH_AMBIGUOUS_SCALARS
        && noted_shape(node, index).is_none();
    recorded_shape(node, index).filter(|sizes| !(is_ambiguous && sizes.is_empty()))
}

/// The shape that the exporter noted for an output, or that the node declares.
pub fn recorded_shape(node: &NodeDef, index: usize) -> Shape {
    let declares =
        is_placeholder(&node.op) || is_variable(&node.op) || node.op == "PlaceholderWithDefault";
    noted_shape(node, index).or_else(|| {
        match (attribute(node, "shape"), attribute(node, "value")) {
            (Some(Value::Shape(shape)), _) if declares => shape.declared(),
            (_, Some(Value::Tensor(tensor))) => tensor.tensor_shape.as_ref()?.declared(),
            _ => None,
        }
    })
}

/// Notes the shape of each output, for [`recorded_shape`] to read.
pub fn record_shapes<'a>(node: &mut NodeDef, shapes: impl IntoIterator<Item = &'a Shape>) {
    let shape = shapes.into_iter().map(TensorShapeProto::declaring).collect();
    let shapes = ListValue { shape, ..ListValue::default() };
    set_attribute(node, "_output_shapes", Value::List(Box::new(shapes)));
}

fn noted_shape(node: &NodeDef, index: usize) -> Shape {
    match attribute(node, "_output_shapes")? {
        Value::List(list) => list.shape.get(index)?.declared(),
        _ => None,
    }
}

/// The name and the type of each output of a node. A list gives its name to each of its items.
fn outputs<'a>(definition: &'a OpDef, node: &'a NodeDef) -> impl Iterator<Item = (&'a str, i32)> {
    // An export may leave out the attributes that have their default value.
    let value = move |name: &str| {
        attribute(node, name).or_else(|| {
            let declared = definition.attr.iter().find(|attribute| attribute.name == name)?;
            declared.default_value.as_ref()?.value.as_ref()
        })
    };
    definition.output_arg.iter().flat_map(move |output| {
        let (types, count) = match (value(&output.type_list_attr), value(&output.number_attr)) {
            (Some(Value::List(list)), _) => (list.r#type.as_slice(), list.r#type.len()),
            (_, Some(Value::I(count))) => (&[][..], (*count).clamp(0, MOST_OUTPUTS) as usize),
            _ => (&[][..], 1),
        };
        let common = match value(&output.type_attr) {
            Some(Value::Type(code)) => *code,
            _ => output.r#type,
        };
        (0..count).map(move |at| (output.name.as_str(), types.get(at).copied().unwrap_or(common)))
    })
}

/// The index of the first tensor of the output `name`, as functions name it.
pub fn output_index(definition: Option<&OpDef>, node: &NodeDef, name: &str) -> Option<usize> {
    match definition {
        Some(definition) => outputs(definition, node).position(|output| output.0 == name),
        None => FIRST_OUTPUTS.contains(&name).then_some(0),
    }
}

/// The type by the customs of TensorFlow's ops: an attribute of a usual name, with exceptions.
fn customary_type(node: &NodeDef, index: usize) -> Option<i32> {
    use DataType::{DtBool, DtFloat, DtInt32, DtInt64, DtResource, DtString, DtUint8};
    let stated = |name: &str| match attribute(node, name)? {
        Value::Type(code) => Some(*code),
        Value::List(list) => list.r#type.get(index).copied(),
        _ => None,
    };
    let or = |name: &str, default: DataType| stated(name).or(Some(default as i32));
    let fixed = |dtype: DataType| Some(dtype as i32);
    let has_many = |name| matches!(attribute(node, name), Some(Value::List(_)));
    let count = ["num_split", "num", "num_partitions"].iter().find_map(|name| {
        match attribute(node, name) {
            Some(Value::I(count)) if node.op != "Pack" => usize::try_from(*count).ok(),
            _ => None,
        }
    });
    match (node.op.as_str(), index) {
        (
            "Equal"
            | "NotEqual"
            | "Less"
            | "LessEqual"
            | "Greater"
            | "GreaterEqual"
            | "LogicalAnd"
            | "LogicalOr"
            | "LogicalNot"
            | "All"
            | "Any"
            | "IsNan"
            | "IsInf"
            | "IsFinite"
            | "InTopK"
            | "InTopKV2"
            | "ApproximateEqual"
            | "RegexFullMatch"
            | "StaticRegexFullMatch",
            0,
        ) => fixed(DtBool),
        (
            "AsString" | "StringJoin" | "ReduceJoin" | "Substr" | "StringLower" | "StringUpper"
            | "StringStrip" | "StringFormat" | "RegexReplace" | "StaticRegexReplace" | "EncodeJpeg"
            | "EncodePng" | "EncodeBase64" | "DecodeBase64" | "ReadFile" | "SerializeTensor",
            0,
        ) => fixed(DtString),
        (
            "Where" | "StringToHashBucket" | "StringToHashBucketFast" | "StringToHashBucketStrong",
            0,
        ) => fixed(DtInt64),
        ("Rank" | "Bucketize" | "StringLength", 0) | ("Merge", 1) => fixed(DtInt32),
        (op, _) if op.starts_with("NonMaxSuppression") => {
            if op.ends_with("V5") && index == 1 {
                or("T", DtFloat)
            } else {
                fixed(DtInt32)
            }
        }
        ("CombinedNonMaxSuppression", 0..=3) => fixed(if index == 3 { DtInt32 } else { DtFloat }),
        ("ResizeBilinear" | "ResizeBicubic" | "ResizeArea" | "CropAndResize", 0) => fixed(DtFloat),
        ("Dequantize", 0) => or("dtype", DtFloat),
        ("DecodeJpeg" | "DecodePng" | "DecodeGif" | "DecodeBmp" | "DecodeImage", 0) => {
            or("dtype", DtUint8)
        }
        ("VarHandleOp" | "HashTableV2", 0) => fixed(DtResource),
        ("ArgMax" | "ArgMin", 0) => or("output_type", DtInt64),
        ("Shape" | "Size", 0) | ("ShapeN", _) => or("out_type", DtInt32),
        ("StringToNumber", 0) => or("out_type", DtFloat),
        ("Range", 0) => or("Tidx", DtInt32),
        ("TopK" | "TopKV2", 1) => or("index_type", DtInt32),
        ("Unique" | "UniqueWithCounts", 1) | ("UniqueWithCounts", 2) => or("out_idx", DtInt32),
        ("Switch", 1) => stated("T"),
        _ if has_many("Tout") => stated("Tout"),
        _ if has_many("T") => stated("T"),
        _ if index < count.unwrap_or(1) => [
            "dtype",
            "DstT",
            "out_type",
            "Tout",
            "output_dtype",
            "element_dtype",
            "type",
            "Tparams",
            "T",
        ]
        .into_iter()
        .find_map(stated),
        _ => None,
    }
}
