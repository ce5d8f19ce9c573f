//! The tensors that an ONNX model keeps in other files. We read them, so ONNX Runtime opens no file.

use std::cmp::Reverse;

use arrow::buffer::Buffer;
use bytes::Bytes;

use super::Imported;
use crate::Result;
use crate::base::tensor::{Elements, Tensor};
use crate::codec::proto::onnx::tensor_proto::DataLocation;
use crate::codec::proto::onnx::{
    AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto, dtype_of,
};
use crate::compile::onnx::LARGEST_INLINE;

/// Part of a file, which the model names relative to its own.
pub struct Range {
    pub file: String,
    pub start: u64,
    /// By default, all the rest.
    pub length: Option<u64>,
}

impl Range {
    /// A number that cannot be read counts as one past the end of any file.
    fn of(tensor: &TensorProto) -> Option<Self> {
        let stated = |key: &str| tensor.external_data.iter().rfind(|at| at.key == key);
        let number = |key: &str| stated(key).map(|at| at.value.parse().unwrap_or(u64::MAX));
        (tensor.data_location() == DataLocation::External).then(|| Self {
            file: stated("location").map(|at| at.value.clone()).unwrap_or_default(),
            start: number("offset").unwrap_or(0),
            length: number("length").or(header(tensor).map(|(_, bytes)| bytes as u64)),
        })
    }
}

impl Imported {
    /// For each other file that it keeps tensors in, the range that ends last.
    pub fn external_files(&mut self) -> Vec<Range> {
        let all = tensors(&mut self.model, &mut self.graph).into_iter();
        let mut ranges = Vec::from_iter(all.filter_map(|at| Range::of(at)));
        let end = |range: &Range| range.start.saturating_add(range.length.unwrap_or(0));
        ranges.sort_by_cached_key(|range| (range.file.clone(), Reverse(end(range))));
        ranges.dedup_by(|next, first| next.file == first.file);
        ranges
    }
}

/// Takes the graph's large constants out, to be handed over by reference, and puts all other data in.
pub fn load(
    model: &mut ModelProto,
    graph: &mut GraphProto,
    read: &dyn Fn(&Range) -> Result<Bytes>,
) -> Result<Vec<(String, Tensor)>> {
    let inline = |tensor: &mut TensorProto| -> Result<()> {
        if let Some(range) = Range::of(tensor) {
            tensor.raw_data = Some(read(&range)?);
        }
        (tensor.external_data, tensor.data_location) = Default::default();
        Ok(())
    };
    let (mut weights, mut constants) = (Vec::new(), std::mem::take(&mut graph.initializer));
    tensors(model, graph).into_iter().try_for_each(inline)?;
    for constant in &mut constants {
        inline(constant)?;
        if let Some(weight) = large(constant)
            && let Some(stub) = TensorProto::external(&constant.name, &weight)
        {
            weights.push((std::mem::replace(constant, stub).name, weight));
        }
    }
    graph.initializer = constants;
    Ok(weights)
}

/// It with no elements, and the bytes that those take, if it is of plain numbers.
fn header(proto: &TensorProto) -> Option<(Tensor, usize)> {
    let dtype = dtype_of(proto.data_type)?;
    let shape: Vec<usize> =
        proto.dims.iter().map(|at| (*at).try_into().ok()).collect::<Option<_>>()?;
    let bytes = shape.iter().try_fold(dtype.width()?, |all, size| all.checked_mul(*size))?;
    Some((Tensor { dtype, shape, elements: Elements::Plain(Buffer::default()) }, bytes))
}

fn large(proto: &TensorProto) -> Option<Tensor> {
    let ((header, bytes), data) = (header(proto)?, proto.raw_data.as_deref()?);
    let elements = || Elements::Plain(Buffer::from_slice_ref(data));
    (bytes == data.len() && bytes > LARGEST_INLINE)
        .then(|| Tensor { elements: elements(), ..header })
}

/// Every tensor, wherever the format allows one.
fn tensors<'a>(model: &'a mut ModelProto, graph: &'a mut GraphProto) -> Vec<&'a mut TensorProto> {
    let mut all = Vec::new();
    in_graph(graph, &mut all);
    for function in &mut model.functions {
        let of_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
        of_nodes.chain(&mut function.attribute_proto).for_each(|at| in_attribute(at, &mut all));
    }
    all
}

fn in_graph<'a>(graph: &'a mut GraphProto, all: &mut Vec<&'a mut TensorProto>) {
    all.extend(
        graph.initializer.iter_mut().chain(graph.sparse_initializer.iter_mut().flat_map(parts)),
    );
    graph.node.iter_mut().flat_map(|node| &mut node.attribute).for_each(|at| in_attribute(at, all));
}

fn in_attribute<'a>(attribute: &'a mut AttributeProto, all: &mut Vec<&'a mut TensorProto>) {
    let AttributeProto { t, g, tensors, graphs, sparse_tensor, sparse_tensors, .. } = attribute;
    all.extend(t.iter_mut().chain(tensors));
    all.extend(sparse_tensor.iter_mut().chain(sparse_tensors).flat_map(parts));
    g.iter_mut().chain(graphs).for_each(|graph| in_graph(graph, all));
}

fn parts(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}
