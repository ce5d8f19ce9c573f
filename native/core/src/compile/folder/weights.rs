//! The large constants of a compiled folder, in a safetensors file.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use arrow::buffer::MutableBuffer;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};

use crate::base::tensor::{DType, Elements, Tensor};

/// Smaller constants are axes and shapes, which stay in the graph that they explain.
const LARGEST_INLINE: usize = 256;
/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

const TYPES: [(DType, Dtype); 7] = [
    (DType::Float32, Dtype::F32),
    (DType::Float64, Dtype::F64),
    (DType::Float16, Dtype::F16),
    (DType::BFloat16, Dtype::BF16),
    (DType::Int32, Dtype::I32),
    (DType::Int64, Dtype::I64),
    (DType::UInt8, Dtype::U8),
];

/// The constant as the file holds it, if it belongs there.
pub fn view(tensor: &Tensor) -> Option<TensorView<'_>> {
    let Elements::Plain(bytes) = &tensor.elements else { return None };
    let (_, dtype) = TYPES.into_iter().find(|(ours, _)| *ours == tensor.dtype)?;
    TensorView::new(dtype, tensor.shape.clone(), bytes)
        .ok()
        .filter(|_| bytes.len() > LARGEST_INLINE)
}

pub fn write(path: &Path, weights: &BTreeMap<String, Tensor>) -> io::Result<()> {
    let views = weights.iter().filter_map(|(name, tensor)| Some((name, view(tensor)?)));
    safetensors::serialize_to_file(views, None, path).map_err(io::Error::other)
}

/// The header of a file of `length` bytes, and where its tensors start.
pub fn header(file: &mut dyn Read, length: u64) -> io::Result<(Metadata, u64)> {
    let mut size = [0; 8];
    file.read_exact(&mut size)?;
    let size = u64::from_le_bytes(size);
    if size > length.min(LARGEST_HEADER) {
        return Err(io::Error::other("its header passes its end"));
    }
    let mut json = vec![0; size as usize];
    file.read_exact(&mut json)?;
    let (metadata, start): (Metadata, _) = (serde_json::from_slice(&json)?, size + 8);
    if metadata.data_len() as u64 > length.saturating_sub(start) {
        return Err(io::Error::other("its tensors pass its end"));
    }
    Ok((metadata, start))
}

/// Gives each tensor memory of its own, so that one which is kept holds on to no other.
pub fn read(file: &mut dyn Read, length: u64) -> io::Result<BTreeMap<String, Tensor>> {
    let (metadata, _) = header(file, length)?;
    let read = |name: String| {
        let info = metadata.info(&name);
        let typed = info.and_then(|at| Some((at, TYPES.iter().find(|both| both.1 == at.dtype)?.0)));
        let (info, dtype) = typed.ok_or_else(|| io::Error::other("a tensor's type is unknown"))?;
        let mut bytes = MutableBuffer::from_len_zeroed(info.data_offsets.1 - info.data_offsets.0);
        file.read_exact(&mut bytes)?;
        let elements = Elements::Plain(bytes.into());
        Ok((name, Tensor { dtype, shape: info.shape.clone(), elements }))
    };
    metadata.offset_keys().into_iter().map(read).collect()
}
