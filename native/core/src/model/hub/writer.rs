//! Writes a net in TensorFlow's ops, spelled as the passes recognise them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Network;
use super::config::Activation;
use super::weights::{Checkpoint, Stored};
use crate::Result;
use crate::base::tensor::{DType, Layout, Port, Tensor};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{
    GraphDef, MetaGraphDef, NodeDef, SignatureDef, TensorProto, TensorShapeProto, tensor,
};
use crate::compile::folder::record_outputs;
use crate::graph::{constant_node, new_node, set_attribute, signature};

type Sizes = Vec<Option<usize>>;

/// The result of a node.
#[derive(Clone, Copy)]
pub struct Wire(usize);

#[derive(Default)]
pub struct Writer {
    nodes: RefCell<Vec<(NodeDef, DType, Sizes)>>,
    weights: RefCell<BTreeMap<String, Stored>>,
    signature: RefCell<SignatureDef>,
    /// The layer that new nodes are named after.
    scope: RefCell<String>,
}

fn type_of(dtype: DType) -> Value {
    Value::Type(dtype as i32)
}

impl Writer {
    pub fn finish(self, files: Vec<String>) -> Network {
        let node = self.nodes.into_inner().into_iter().map(|(node, ..)| node).collect();
        let meta = MetaGraphDef {
            graph_def: Some(GraphDef { node, ..GraphDef::default() }),
            signature_def: [(signature::DEFAULT.to_owned(), self.signature.into_inner())].into(),
            ..MetaGraphDef::default()
        };
        Network { meta, weights: self.weights.into_inner(), files }
    }

    pub fn shape(&self, x: Wire) -> Sizes {
        self.nodes.borrow()[x.0].2.clone()
    }

    pub fn channels(&self, x: Wire) -> Option<usize> {
        self.shape(x).pop().flatten()
    }

    fn dtype(&self, x: Wire) -> DType {
        self.nodes.borrow()[x.0].1
    }

    fn name(&self, x: Wire) -> String {
        self.nodes.borrow()[x.0].0.name.clone()
    }

    fn push(&self, mut node: NodeDef, dtype: DType, shape: Sizes) -> Wire {
        let mut nodes = self.nodes.borrow_mut();
        if node.name.is_empty() {
            node.name = format!("net/{}{}_{}", self.scope.borrow(), node.op, nodes.len());
        }
        record_outputs(&mut node, vec![dtype as i32], [&Some(shape.clone())]);
        nodes.push((node, dtype, shape));
        Wire(nodes.len() - 1)
    }

    fn node(&self, op: &str, inputs: &[Wire], attributes: &[(&str, Value)]) -> NodeDef {
        let input = inputs.iter().map(|input| self.name(*input)).collect();
        let mut node = NodeDef { input, ..new_node(String::new(), op, &[], []) };
        attributes.iter().for_each(|(name, value)| set_attribute(&mut node, name, value.clone()));
        node
    }

    /// An op whose result has the type of its first input.
    fn op(&self, op: &str, inputs: &[Wire], attributes: &[(&str, Value)], shape: Sizes) -> Wire {
        let dtype = self.dtype(inputs[0]);
        let attributes = [attributes, &[("T", type_of(dtype))]].concat();
        self.push(self.node(op, inputs, &attributes), dtype, shape)
    }

    fn port(&self, x: Wire) -> (String, crate::codec::proto::TensorInfo) {
        let (key, dtype, shape) = (self.name(x), self.dtype(x), Some(self.shape(x)));
        let port = Port { layout: Layout::Dense(format!("{key}:0")), key, dtype, shape };
        (port.key.clone(), signature::info(&port))
    }

    pub fn input(
        &self,
        key: &str,
        dtype: DType,
        shape: &[Option<usize>],
        default: Option<Wire>,
    ) -> Wire {
        let op = if default.is_some() { "PlaceholderWithDefault" } else { "Placeholder" };
        let declared = Value::Shape(TensorShapeProto::declaring(&Some(shape.to_vec())));
        let node =
            self.node(op, default.as_slice(), &[("dtype", type_of(dtype)), ("shape", declared)]);
        let input = self.push(NodeDef { name: key.to_owned(), ..node }, dtype, shape.to_vec());
        self.signature.borrow_mut().inputs.extend([self.port(input)]);
        input
    }

    pub fn output(&self, key: &str, x: Wire) {
        let output = self.each("Identity", &[x]);
        self.nodes.borrow_mut()[output.0].0.name = key.to_owned();
        self.signature.borrow_mut().outputs.extend([self.port(output)]);
    }

    pub fn constant(&self, value: Tensor) -> Wire {
        let shape = value.shape.iter().copied().map(Some).collect();
        self.push(constant_node(String::new(), tensor::encode(&value)), value.dtype, shape)
    }

    pub fn float(&self, value: f32) -> Wire {
        self.constant(Tensor::of(vec![], vec![value]))
    }

    pub fn int(&self, value: i32) -> Wire {
        self.constant(Tensor::of(vec![], vec![value]))
    }

    fn ints(&self, values: &[i32]) -> Wire {
        self.constant(Tensor::of(vec![values.len()], values.to_vec()))
    }

    /// A constant whose values are read only when the net is run.
    pub fn weight(&self, stored: Stored) -> Wire {
        let shape: Sizes = stored.shape.iter().copied().map(Some).collect();
        let tensor_shape = Some(TensorShapeProto::declaring(&Some(shape.clone())));
        let value =
            TensorProto { dtype: DType::Float32 as i32, tensor_shape, ..Default::default() };
        let weight = self.push(constant_node(String::new(), value), DType::Float32, shape);
        self.weights.borrow_mut().insert(self.name(weight), stored);
        weight
    }

    /// The shape that `inputs` are broadcast to.
    fn broadcast(&self, inputs: &[Wire]) -> Sizes {
        let mut all = Sizes::new();
        for shape in inputs.iter().map(|input| self.shape(*input)) {
            all.resize(all.len().max(shape.len()), Some(1));
            let pairs = all.iter_mut().zip(shape.into_iter().rev());
            pairs.filter(|(size, _)| **size == Some(1)).for_each(|(size, own)| *size = own);
        }
        all.into_iter().rev().collect()
    }

    /// An op on each element, with broadcasting.
    pub fn each(&self, op: &str, inputs: &[Wire]) -> Wire {
        self.op(op, inputs, &[], self.broadcast(inputs))
    }

    pub fn add(&self, x: Wire, y: Wire) -> Wire {
        self.each("AddV2", &[x, y])
    }

    pub fn mul(&self, x: Wire, y: Wire) -> Wire {
        self.each("Mul", &[x, y])
    }

    /// A comparison, as 0 or 1 in the type of `x`.
    pub fn compare(&self, op: &str, x: Wire, y: Wire) -> Wire {
        let node = self.node(op, &[x, y], &[("T", type_of(self.dtype(x)))]);
        self.cast(self.push(node, DType::Bool, self.broadcast(&[x, y])), self.dtype(x))
    }

    pub fn cast(&self, x: Wire, to: DType) -> Wire {
        let types = [("SrcT", type_of(self.dtype(x))), ("DstT", type_of(to))];
        self.push(self.node("Cast", &[x], &types), to, self.shape(x))
    }

    /// `Sum`, `Mean` or `Max` over an axis.
    pub fn reduce(&self, op: &str, x: Wire, axis: usize, keeps_axis: bool) -> Wire {
        let mut shape = self.shape(x);
        shape.splice(axis..=axis, keeps_axis.then_some(Some(1)));
        self.op(op, &[x, self.ints(&[axis as i32])], &[("keep_dims", Value::B(keeps_axis))], shape)
    }

    /// The running sum along the tokens, from the last one if `is_reversed`.
    pub fn running_sum(&self, x: Wire, is_reversed: bool) -> Wire {
        self.op("Cumsum", &[x, self.int(1)], &[("reverse", Value::B(is_reversed))], self.shape(x))
    }

    pub fn gather(&self, table: Wire, indices: Wire, axis: usize) -> Wire {
        let (mut shape, dtype) = (self.shape(table), self.dtype(table));
        shape.splice(axis..=axis, self.shape(indices));
        let types =
            [("Tparams", dtype), ("Tindices", self.dtype(indices)), ("Taxis", DType::Int32)];
        let inputs = [table, indices, self.int(axis as i32)];
        let node = self.node("GatherV2", &inputs, &types.map(|(name, of)| (name, type_of(of))));
        self.push(node, dtype, shape)
    }

    /// `x` with a new axis of one item.
    pub fn expand(&self, x: Wire, axis: usize) -> Wire {
        let mut shape = self.shape(x);
        shape.insert(axis, Some(1));
        self.op("ExpandDims", &[x, self.int(axis as i32)], &[], shape)
    }

    pub fn transpose(&self, x: Wire, order: [usize; 4]) -> Wire {
        let shape = order.map(|axis| self.shape(x)[axis]).into();
        self.op("Transpose", &[x, self.ints(&order.map(|axis| axis as i32))], &[], shape)
    }

    /// Matrices side by side.
    pub fn join(&self, parts: &[Wire]) -> Wire {
        if let [only] = parts {
            return *only;
        }
        let shape = vec![None, parts.iter().map(|part| self.channels(*part)).sum()];
        let count = [("N", Value::I(parts.len() as i64))];
        self.op("ConcatV2", &[parts, &[self.int(1)]].concat(), &count, shape)
    }

    pub fn size(&self, x: Wire, axis: usize) -> Wire {
        let node = self.node("Shape", &[x], &[("T", type_of(self.dtype(x)))]);
        let sizes = self.push(node, DType::Int32, vec![Some(self.shape(x).len())]);
        self.gather(sizes, self.int(axis as i32), 0)
    }

    /// 0, 1 and so on, one for each token of `x`.
    pub fn places(&self, x: Wire) -> Wire {
        let node = self.node("Range", &[self.int(0), self.size(x, 1), self.int(1)], &[]);
        self.push(node, DType::Int32, vec![None])
    }

    /// Reshapes a sequence that is as long as `like`, so that each token's values have the shape `inner`.
    pub fn regrouping(&self, like: Wire, inner: &[usize]) -> impl Fn(Wire) -> Wire + use<'_> {
        let outer = [0, 1].map(|axis| self.size(like, axis)).into_iter();
        let sizes = Vec::from_iter(outer.chain(inner.iter().map(|size| self.int(*size as i32))));
        let count = [("N", Value::I(sizes.len() as i64))];
        let target = self.op("Pack", &sizes, &count, vec![Some(sizes.len())]);
        let shape = Sizes::from_iter([None; 2].into_iter().chain(inner.iter().copied().map(Some)));
        move |x| self.op("Reshape", &[x, target], &[], shape.clone())
    }

    /// The product of the last two axes of each, with those of `y` swapped if `is_swapped`.
    pub fn product(&self, x: Wire, y: Wire, is_swapped: bool) -> Wire {
        let (mut shape, of_y) = (self.shape(x), self.shape(y));
        shape.splice(shape.len() - 1.., [of_y[of_y.len() - 1 - usize::from(is_swapped)]]);
        self.op("BatchMatMulV2", &[x, y], &[("adj_y", Value::B(is_swapped))], shape)
    }

    /// PyTorch's `Linear` of this name, without its bias.
    pub fn project(
        &self,
        x: Wire,
        from: &Checkpoint,
        name: &str,
        size: Option<usize>,
    ) -> Result<Wire> {
        self.scope.replace(format!("{name}/"));
        let matrix = from.get(&format!("{name}.weight"), &[size, self.channels(x)])?;
        Ok(self.product(x, self.weight(matrix.transposed()), false))
    }

    /// The same with its bias.
    pub fn dense(
        &self,
        x: Wire,
        from: &Checkpoint,
        name: &str,
        size: Option<usize>,
    ) -> Result<Wire> {
        self.shift(self.project(x, from, name, size)?, from, name)
    }

    fn shift(&self, x: Wire, from: &Checkpoint, name: &str) -> Result<Wire> {
        Ok(self.add(x, self.weight(from.get(&format!("{name}.bias"), &[self.channels(x)])?)))
    }

    /// PyTorch's `LayerNorm` of this name.
    pub fn norm(&self, x: Wire, from: &Checkpoint, name: &str, epsilon: f32) -> Result<Wire> {
        self.scope.replace(format!("{name}/"));
        let mean = |x: Wire| self.reduce("Mean", x, self.shape(x).len() - 1, true);
        let centred = self.each("Sub", &[x, mean(x)]);
        let variance = self.add(mean(self.each("Square", &[centred])), self.float(epsilon));
        let gain = self.weight(from.get(&format!("{name}.weight"), &[self.channels(x)])?);
        self.shift(self.mul(self.mul(centred, self.each("Rsqrt", &[variance])), gain), from, name)
    }

    pub fn activate(&self, x: Wire, activation: Activation) -> Wire {
        let times = |x: Wire, factor: f32| self.mul(x, self.float(factor));
        let gated = |op: &str, argument: Wire| {
            self.mul(times(x, 0.5), self.add(self.each(op, &[argument]), self.float(1.0)))
        };
        match activation {
            Activation::Identity => x,
            Activation::Gelu => gated("Erf", times(x, FRAC_1_SQRT_2)),
            Activation::TanhGelu => {
                let cubic = self.add(x, times(self.mul(self.each("Square", &[x]), x), 0.044715));
                gated("Tanh", times(cubic, FRAC_2_SQRT_PI * FRAC_1_SQRT_2))
            }
            Activation::Relu => self.each("Relu", &[x]),
            Activation::Sigmoid => self.each("Sigmoid", &[x]),
            Activation::Swish => self.mul(x, self.each("Sigmoid", &[x])),
            Activation::Tanh => self.each("Tanh", &[x]),
        }
    }
}
