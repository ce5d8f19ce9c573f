//! `TensorProto` to [`Tensor`] and back. A malformed one is an [`Error::Usage`](crate::Error).

use arrow::array::{BinaryArray, BinaryBuilder};
use arrow::buffer::Buffer;
use arrow::datatypes::ArrowNativeType;
use prost::Message;

use super::text::{self, Unknown};
use super::{TensorProto, TensorShapeProto, dtype_name};
use crate::base::settings::Limits;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::{Result, usage};

/// Reads a serialized `TensorProto`.
pub fn decode_bytes(bytes: &[u8], limits: &Limits) -> Result<Tensor> {
    decode(&TensorProto::decode(bytes).map_err(|e| usage!("not a TensorProto: {e}"))?, limits)
}

/// Reads a `TensorProto` in JSON or in text form.
pub fn parse(text: &str, limits: &Limits) -> Result<Tensor> {
    let proto = if text.trim_start().starts_with('{') {
        text::from_json("TensorProto", text)
    } else {
        text::from_text("TensorProto", text, Unknown::Refuse)
    };
    decode(&proto.map_err(|reason| usage!("not a TensorProto: {reason}"))?, limits)
}

/// The tensor that TensorFlow reads from `proto`: a short list is filled with its last value.
///
/// Surplus values, and integers that the type cannot hold, are refused rather than cut.
pub fn decode(proto: &TensorProto, limits: &Limits) -> Result<Tensor> {
    let dtype = DType::from_code(proto.dtype).filter(|dtype| *dtype as i32 == proto.dtype);
    let dtype = dtype.ok_or_else(|| match proto.dtype {
        0 => usage!("the TensorProto has no dtype"),
        code => usage!("a TensorProto of type {} cannot be read", dtype_name(code)),
    })?;
    let shape = sizes(proto, limits)?;
    let count: usize = shape.iter().product();
    let bytes = count.saturating_mul(dtype.width().unwrap_or(size_of::<i32>()));
    limits.tensor_bytes.check(bytes as u64, || format!("the size of a {shape:?} TensorProto"))?;
    let lists = list_lengths(proto);
    let elements = if dtype == DType::String {
        Elements::Strings(strings(proto, count, limits)?)
    } else if proto.tensor_content.is_empty() {
        Elements::Plain(from_list(proto, dtype, count)?)
    } else {
        Elements::Plain(from_content(&proto.tensor_content, dtype, bytes)?)
    };
    // TensorFlow would give zeros for values that are in another type's list.
    match lists.iter().find(|(name, length)| *length > 0 && *name != list_name(dtype)) {
        Some((name, _)) => {
            Err(usage!("a {dtype} TensorProto holds {name}; expected {}", list_name(dtype)))
        }
        None => Ok(Tensor { dtype, shape, elements }),
    }
}

fn sizes(proto: &TensorProto, limits: &Limits) -> Result<Vec<usize>> {
    let Some(shape) = &proto.tensor_shape else { return Ok(Vec::new()) };
    limits.nesting.check(shape.dim.len() as u64, || "the rank of a TensorProto".to_owned())?;
    let sizes: Option<Vec<usize>> = shape.declared().and_then(|sizes| sizes.into_iter().collect());
    let sizes = sizes.ok_or_else(|| usage!("the TensorProto's shape has an unknown size"))?;
    // An axis of size 0 empties a tensor, but not the rows and lists around it.
    match sizes.iter().try_fold(1_i64, |count, size| count.checked_mul((*size).max(1) as i64)) {
        Some(lists) if sizes.contains(&0) => {
            let what = || format!("the size of a {sizes:?} TensorProto");
            limits.tensor_bytes.check((lists as u64).saturating_mul(8), what).map(|()| sizes)
        }
        Some(_) => Ok(sizes),
        None => Err(usage!("the TensorProto's shape {sizes:?} overflows")),
    }
}

fn list_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Float32 => "float_val",
        DType::Float64 => "double_val",
        DType::String => "string_val",
        DType::Complex64 => "scomplex_val",
        DType::Int64 => "int64_val",
        DType::Bool => "bool_val",
        DType::Complex128 => "dcomplex_val",
        DType::Float16 | DType::BFloat16 => "half_val",
        DType::UInt32 => "uint32_val",
        DType::UInt64 => "uint64_val",
        _ => "int_val",
    }
}

fn list_lengths(proto: &TensorProto) -> [(&'static str, usize); 11] {
    [
        ("float_val", proto.float_val.len()),
        ("double_val", proto.double_val.len()),
        ("int_val", proto.int_val.len()),
        ("string_val", proto.string_val.len()),
        ("scomplex_val", proto.scomplex_val.len()),
        ("int64_val", proto.int64_val.len()),
        ("bool_val", proto.bool_val.len()),
        ("dcomplex_val", proto.dcomplex_val.len()),
        ("half_val", proto.half_val.len()),
        ("uint32_val", proto.uint32_val.len()),
        ("uint64_val", proto.uint64_val.len()),
    ]
}

fn from_content(content: &[u8], dtype: DType, bytes: usize) -> Result<Buffer> {
    if content.len() != bytes {
        let found = content.len();
        return Err(usage!("the TensorProto's content has {found} bytes; its shape needs {bytes}"));
    }
    if dtype == DType::Bool && content.iter().any(|byte| *byte > 1) {
        return Err(usage!("the TensorProto holds a bool that is neither 0 nor 1"));
    }
    Ok(Buffer::from_slice_ref(content))
}

fn from_list(proto: &TensorProto, dtype: DType, count: usize) -> Result<Buffer> {
    match dtype {
        DType::Complex64 => return filled(&proto.scomplex_val, 2, count),
        DType::Complex128 => return filled(&proto.dcomplex_val, 2, count),
        _ => {}
    }
    match dtype.plain() {
        DType::Float32 => filled(&proto.float_val, 1, count),
        DType::Float64 => filled(&proto.double_val, 1, count),
        DType::Int64 => filled(&proto.int64_val, 1, count),
        DType::UInt32 => filled(&proto.uint32_val, 1, count),
        DType::UInt64 => filled(&proto.uint64_val, 1, count),
        DType::Int8 => filled(&narrowed::<i8>(&proto.int_val, dtype)?, 1, count),
        DType::UInt8 => filled(&narrowed::<u8>(&proto.int_val, dtype)?, 1, count),
        DType::Int16 => filled(&narrowed::<i16>(&proto.int_val, dtype)?, 1, count),
        DType::UInt16 => filled(&narrowed::<u16>(&proto.int_val, dtype)?, 1, count),
        DType::Float16 | DType::BFloat16 => {
            filled(&narrowed::<u16>(&proto.half_val, dtype)?, 1, count)
        }
        DType::Bool => {
            filled(&proto.bool_val.iter().map(|b| u8::from(*b)).collect::<Vec<_>>(), 1, count)
        }
        _ => filled(&proto.int_val, 1, count),
    }
}

fn narrowed<T: TryFrom<i32>>(values: &[i32], dtype: DType) -> Result<Vec<T>> {
    let narrow = |value: &i32| {
        T::try_from(*value).map_err(|_| usage!("a {dtype} TensorProto cannot hold {value}"))
    };
    values.iter().map(narrow).collect()
}

/// `count` elements of `parts` numbers each: `values`, then the last of them again, or zeros.
fn filled<T: ArrowNativeType>(values: &[T], parts: usize, count: usize) -> Result<Buffer> {
    if !values.len().is_multiple_of(parts) {
        return Err(usage!("the TensorProto's last complex number has no imaginary part"));
    }
    check_surplus(values.len() / parts, count)?;
    let mut all = Vec::with_capacity(count * parts);
    all.extend_from_slice(values);
    let last = &values[values.len().saturating_sub(parts)..];
    all.extend(last.iter().cycle().take(count * parts - values.len()));
    all.resize(count * parts, T::default());
    Ok(Buffer::from_vec(all))
}

fn check_surplus(found: usize, count: usize) -> Result<()> {
    if found > count {
        return Err(usage!("the TensorProto has {found} values; its shape holds {count}"));
    }
    Ok(())
}

fn strings(proto: &TensorProto, count: usize, limits: &Limits) -> Result<BinaryArray> {
    let values = match &proto.tensor_content[..] {
        [] => proto.string_val.iter().map(Vec::as_slice).collect(),
        content => packed_strings(content, count)
            .ok_or_else(|| usage!("the TensorProto's content is not {count} strings"))?,
    };
    check_surplus(values.len(), count)?;
    let (last, missing) = (values.last().copied().unwrap_or_default(), count - values.len());
    let given: usize = values.iter().map(|value| value.len()).sum();
    let bytes = last.len().saturating_mul(missing).saturating_add(given);
    limits.tensor_bytes.check(bytes as u64, || "the size of a string TensorProto".to_owned())?;
    if i32::try_from(bytes).is_err() {
        return Err(usage!("the TensorProto's strings take {bytes} bytes; at most 2 GiB fit"));
    }
    let mut all = BinaryBuilder::with_capacity(count, bytes);
    values.into_iter().chain(std::iter::repeat_n(last, missing)).for_each(|v| all.append_value(v));
    Ok(all.finish())
}

/// Strings as `tensor_content` holds them: every length as a varint, then all the bytes.
fn packed_strings(mut content: &[u8], count: usize) -> Option<Vec<&[u8]>> {
    let lengths = (0..count).map(|_| prost::decode_length_delimiter(&mut content).ok());
    let lengths: Vec<usize> = lengths.collect::<Option<_>>()?;
    let values = lengths.into_iter().map(|length| content.split_off(..length));
    values.collect::<Option<_>>().filter(|_| content.is_empty())
}

/// The compact form: numbers in `tensor_content`, strings in `string_val`.
pub fn encode(tensor: &Tensor) -> TensorProto {
    let mut proto = TensorProto {
        dtype: tensor.dtype as i32,
        tensor_shape: Some(TensorShapeProto::of(&tensor.shape)),
        ..TensorProto::default()
    };
    match &tensor.elements {
        Elements::Plain(buffer) => proto.tensor_content = buffer.clone().into(),
        Elements::Strings(strings) => {
            proto.string_val = strings.iter().map(|s| s.unwrap_or_default().to_vec()).collect();
        }
    }
    proto
}

/// The form that TensorFlow Serving answers in: every value in its type's list.
pub fn serving_form(tensor: &Tensor) -> TensorProto {
    let mut proto = encode(tensor);
    let Elements::Plain(buffer) = &tensor.elements else { return proto };
    proto.tensor_content.clear();
    match (tensor.dtype, tensor.dtype.plain()) {
        (DType::Complex64, _) => proto.scomplex_val = widened::<f32, _>(buffer),
        (DType::Complex128, _) => proto.dcomplex_val = widened::<f64, _>(buffer),
        (_, DType::Float32) => proto.float_val = widened::<f32, _>(buffer),
        (_, DType::Float64) => proto.double_val = widened::<f64, _>(buffer),
        (_, DType::Int64) => proto.int64_val = widened::<i64, _>(buffer),
        (_, DType::UInt32) => proto.uint32_val = widened::<u32, _>(buffer),
        (_, DType::UInt64) => proto.uint64_val = widened::<u64, _>(buffer),
        (_, DType::Int8) => proto.int_val = widened::<i8, _>(buffer),
        (_, DType::UInt8) => proto.int_val = widened::<u8, _>(buffer),
        (_, DType::Int16) => proto.int_val = widened::<i16, _>(buffer),
        (_, DType::UInt16) => proto.int_val = widened::<u16, _>(buffer),
        (_, DType::Float16 | DType::BFloat16) => proto.half_val = widened::<u16, _>(buffer),
        (_, DType::Bool) => proto.bool_val = buffer.iter().map(|byte| *byte != 0).collect(),
        _ => proto.int_val = widened::<i32, _>(buffer),
    }
    proto
}

fn widened<T: ArrowNativeType, Wide: From<T>>(buffer: &Buffer) -> Vec<Wide> {
    buffer.typed_data::<T>().iter().map(|value| Wide::from(*value)).collect()
}
