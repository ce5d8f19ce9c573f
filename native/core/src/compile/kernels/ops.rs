//! The table from a node to our own op for it.

use super::assertions::MESSAGE;
use crate::base::tensor::DType;
use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Epilogue, Id, Net, Node};
use crate::kernel::{Arithmetic, Comparison, Hash, Masks, Op};

/// What `AsString` writes of a float, unless it is told.
const USUAL_DIGITS: usize = 6;

/// The op for a node, if its types and its attributes are covered.
pub fn find(net: &Net, node: &Node) -> Option<Op> {
    if let Some(message) = node.text(MESSAGE) {
        return Some(Op::Assert(message.to_owned()));
    }
    let dtype = |value: &Id| net.values[*value].dtype.filter(|dtype| is_covered(*dtype));
    if node.epilogue != Epilogue::default()
        || node.inputs.iter().chain(&node.outputs).any(|value| dtype(value).is_none())
    {
        return None;
    }
    let (result, int) = (dtype(node.outputs.first()?)?, |name| node.int(name).unwrap_or(0));
    let (is_text, is_exact) = (result == DType::String, !result.is_float());
    let reduce = |by| Op::Reduce { by, keeps_axes: node.has("keep_dims") };
    let buckets = u64::try_from(int("num_buckets")).ok()?;
    Some(match node.op.as_str() {
        "Add" | "AddV2" if is_text => return None,
        "Add" | "AddV2" if is_exact => Op::Arithmetic(Arithmetic::Add),
        "Sub" if is_exact => Op::Arithmetic(Arithmetic::Sub),
        "Mul" if is_exact => Op::Arithmetic(Arithmetic::Mul),
        "FloorDiv" if is_exact => Op::Arithmetic(Arithmetic::FloorDiv),
        "FloorMod" if is_exact => Op::Arithmetic(Arithmetic::FloorMod),
        "Minimum" | "LogicalAnd" if is_exact => Op::Arithmetic(Arithmetic::Min),
        "Maximum" | "LogicalOr" if is_exact => Op::Arithmetic(Arithmetic::Max),
        "Sum" if is_exact => reduce(Arithmetic::Add),
        "Prod" if is_exact => reduce(Arithmetic::Mul),
        "Min" | "All" if is_exact => reduce(Arithmetic::Min),
        "Max" | "Any" if is_exact => reduce(Arithmetic::Max),
        "Equal" | "NotEqual" if node.flag("incompatible_shape_error") == Some(false) => {
            // Shapes that do not fit would give a single bool.
            node.inputs.iter().find(|input| net.rank(**input) == Some(0))?;
            Op::Compare(if node.op == "Equal" { Comparison::Equal } else { Comparison::NotEqual })
        }
        "Equal" => Op::Compare(Comparison::Equal),
        "NotEqual" => Op::Compare(Comparison::NotEqual),
        "Less" => Op::Compare(Comparison::Less),
        "LessEqual" => Op::Compare(Comparison::LessEqual),
        "Greater" => Op::Compare(Comparison::Greater),
        "GreaterEqual" => Op::Compare(Comparison::GreaterEqual),
        "IsNan" => Op::IsNan,
        "LogicalNot" => Op::Not,
        "Select" | "SelectV2" => Op::Select { by_rows: node.op == "Select" },
        "Cast" if !node.has("Truncate") && !is_text && dtype(&node.inputs[0])? != DType::String => {
            Op::Cast(result)
        }

        "Shape" => Op::Shape(result),
        "Size" => Op::Size(result),
        "Reshape" => Op::Reshape,
        "ExpandDims" => Op::ExpandDims,
        "Squeeze" => Op::Squeeze(node.ints("squeeze_dims").to_vec()),
        "EnsureShape" => match node.attribute("shape")? {
            Value::Shape(shape) => Op::EnsureShape(shape.declared()),
            _ => return None,
        },
        "ConcatV2" => Op::Concat,
        "Pack" => Op::Pack(int("axis")),
        "Unpack" => Op::Unpack { axis: int("axis"), count: node.outputs.len() },
        "Split" => Op::Split(node.outputs.len()),
        "Tile" => Op::Tile,
        "Fill" => Op::Fill,
        "BroadcastTo" => Op::BroadcastTo,
        "ZerosLike" | "OnesLike" if !is_text => Op::FillLike((node.op == "OnesLike").into()),
        "GatherV2" if int("batch_dims") == 0 => Op::Gather,
        "Where" if dtype(&node.inputs[0])? == DType::Bool => Op::Where,
        "StridedSlice" => Op::StridedSlice(Masks {
            begin: int("begin_mask"),
            end: int("end_mask"),
            ellipsis: int("ellipsis_mask"),
            new_axis: int("new_axis_mask"),
            shrink: int("shrink_axis_mask"),
        }),

        "AsString" => as_string(node)?,
        "StringJoin" => Op::Join(bytes(node, "separator").to_vec()),
        "StringToHashBucketFast" if buckets > 0 => Op::HashBucket { hash: Hash::Fast, buckets },
        "StringToHashBucketStrong" if buckets > 0 => {
            let key = <[i64; 2]>::try_from(node.ints("key")).ok()?;
            Op::HashBucket { hash: Hash::Strong(key.map(|half| half as u64)), buckets }
        }
        // `N` counts its sparse inputs.
        "SparseCross" if node.has("hashed_output") && int("N") == 0 => {
            Op::Cross { buckets, key: int("hash_key") as u64 }
        }
        "SparseToDense" if !is_text => {
            Op::SparseToDense { checks_order: node.flag("validate_indices") != Some(false) }
        }
        "Bucketize" => match node.attribute("boundaries")? {
            Value::List(list) if list.f.is_sorted() => Op::Bucketize(list.f.clone()),
            _ => return None,
        },
        "OneHot" if !is_text && adds_last_axis(net, node) => Op::OneHot,
        "DenseBincount" => Op::Bincount { is_binary: node.has("binary_output") },
        _ => return None,
    })
}

fn is_covered(dtype: DType) -> bool {
    use DType::{Bool, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32};
    matches!(dtype, Bool | Float32 | Float64 | DType::String)
        || matches!(dtype, Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32)
}

fn bytes<'a>(node: &'a Node, name: &str) -> &'a [u8] {
    if let Some(Value::S(bytes)) = node.attribute(name) { bytes } else { &[] }
}

fn adds_last_axis(net: &Net, node: &Node) -> bool {
    node.int("axis")
        .is_none_or(|axis| axis == -1 || net.rank(node.inputs[0]) == Some(axis as usize))
}

fn as_string(node: &Node) -> Option<Op> {
    let is_plain = !node.has("scientific") && !node.has("shortest") && node.int("width") < Some(0);
    let digits = match node.int("precision") {
        Some(digits @ 0..) => u8::try_from(digits).ok()?.into(),
        _ => USUAL_DIGITS,
    };
    (is_plain && bytes(node, "fill").is_empty()).then_some(Op::AsString(digits))
}
