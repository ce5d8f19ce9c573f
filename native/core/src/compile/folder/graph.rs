//! A frozen net as a `GraphDef` that TensorFlow can run, and back.
//!
//! Each node notes the types and shapes of its outputs, so that reading needs no TensorFlow. A large
//! constant has no value in the graph, and is named by a digest of the one in the weights' file.

use std::collections::{BTreeMap, HashMap};

use super::weights;
use crate::base::digest::digest;
use crate::base::settings::Limits;
use crate::base::tensor::{DType, Elements, Shape, Tensor};
use crate::codec::proto::attr_value::{ListValue, Value};
use crate::codec::proto::{
    CollectionDef, DataType, GraphDef, MetaGraphDef, NodeDef, SignatureDef, TensorInfo,
    TensorShapeProto, collection_def, tensor,
};
use crate::compile::net::{Id, Net, Node, Table, Types};
use crate::graph::assumed::Assumed;
use crate::graph::tensor_type::{record_shapes, recorded_shape};
use crate::graph::{Graph, attribute, constant_node, flatten, new_node, set_attribute, split};
use crate::{Error, Result};

const OUTPUT_TYPES: &str = "_output_types";
const ASSUMED_RANK: &str = "_assumed_rank";
const ASSUMED_VALUE: &str = "_assumed_value";
const MUST_BE_FED: &str = "_must_be_fed";
const WITH_DEFAULT: &str = "PlaceholderWithDefault";
const VARIABLE: &str = "VarHandleOp";
const FILL_TABLE: &str = "InitializeTableV2";
const FILL_VARIABLE: &str = "AssignVariableOp";

pub type Weights = BTreeMap<String, Tensor>;

/// The tensors that a model was frozen between, by the export's names.
#[derive(Clone)]
pub struct Ends {
    pub feeds: Vec<String>,
    /// For each feed, the value that it has if it is left out.
    pub defaults: Vec<Option<Tensor>>,
    pub fetches: Vec<String>,
}

impl Ends {
    pub(super) fn public_names(&self) -> [Vec<String>; 2] {
        [&self.feeds, &self.fetches].map(|names| names.iter().map(|at| public_name(at)).collect())
    }
}

/// A net between some [`Ends`].
pub struct Frozen {
    pub net: Net,
    pub assumed: Vec<Assumed>,
    /// For each fetch, those of the net's checks that TensorFlow runs for it.
    pub checks: Vec<Vec<usize>>,
}

/// What the folder calls a tensor of the export. A first output keeps its name.
pub fn public_name(tensor: &str) -> String {
    match split(tensor) {
        (op, 0) => format!("{op}:0"),
        (op, index) => format!("{op}>{index}:0"),
    }
}

/// The signature, with the folder's names for its tensors.
pub fn renamed(mut signature: SignatureDef) -> SignatureDef {
    fn rename(info: &mut TensorInfo) {
        let parts = info.coo_sparse.iter_mut().flat_map(|coo| {
            [
                &mut coo.indices_tensor_name,
                &mut coo.values_tensor_name,
                &mut coo.dense_shape_tensor_name,
            ]
        });
        let names = parts.chain([&mut info.name]).filter(|name| !name.is_empty());
        names.for_each(|name| *name = public_name(name));
        info.composite_tensor.iter_mut().flat_map(|at| &mut at.components).for_each(rename);
    }
    signature.inputs.values_mut().chain(signature.outputs.values_mut()).for_each(rename);
    signature
}

struct Writer<'a> {
    net: &'a Net,
    nodes: Vec<NodeDef>,
    names: HashMap<Id, String>,
    constants: HashMap<String, String>,
    weights: &'a mut Weights,
}

/// The graph of `frozen`, whose large constants are added to `weights`.
pub fn write(frozen: &Frozen, ends: &Ends, weights: &mut Weights) -> MetaGraphDef {
    let (net, [inputs, outputs]) = (&frozen.net, ends.public_names());
    let (nodes, names, constants) = Default::default();
    let mut writer = Writer { net, nodes, names, constants, weights };
    for (at, name) in inputs.iter().enumerate() {
        writer.feed(net.feeds[at], name, ends.defaults[at].as_ref(), &frozen.assumed[at]);
    }
    net.live().into_iter().for_each(|position| writer.node(&net.nodes[position]));
    for (at, name) in outputs.iter().enumerate().filter(|(_, name)| !inputs.contains(name)) {
        let (value, name) = (net.fetches[at], split(name).0.to_owned());
        let mut copy =
            new_node(name, "Identity", &[&writer.name(value)], [("T", writer.dtype(value))]);
        let checks = frozen.checks[at].iter().map(|check| &net.nodes[*check]);
        copy.input.extend(checks.map(|check| format!("^{}", inner_name(check))));
        writer.push(copy, &[value]);
    }
    let graph = GraphDef {
        node: writer.nodes,
        library: net.library.clone(),
        versions: net.versions.clone(),
        version: 0,
    };
    with_initializers(graph)
}

fn inner_name(node: &Node) -> String {
    format!("net>{}", node.name)
}

/// Notes the type and the shape of each of a node's outputs.
pub fn record_outputs<'a>(
    def: &mut NodeDef,
    types: Vec<i32>,
    shapes: impl IntoIterator<Item = &'a Shape>,
) {
    record_shapes(def, shapes);
    let types = ListValue { r#type: types, ..ListValue::default() };
    set_attribute(def, OUTPUT_TYPES, Value::List(Box::new(types)));
}

impl Writer<'_> {
    fn code(&self, value: Id) -> i32 {
        self.net.values[value].dtype.map_or(DataType::DtResource as i32, |dtype| dtype as i32)
    }

    fn dtype(&self, value: Id) -> Value {
        Value::Type(self.code(value))
    }

    fn push(&mut self, mut def: NodeDef, outputs: &[Id]) {
        let types = outputs.iter().map(|id| self.code(*id)).collect();
        record_outputs(&mut def, types, outputs.iter().map(|id| &self.net.values[*id].shape));
        self.nodes.push(def);
    }

    fn name(&mut self, value: Id) -> String {
        let producer = self.net.values[value].producer.map(|at| &self.net.nodes[at]);
        match (self.net.constant(value), producer.filter(|node| node.op == VARIABLE)) {
            (Some(content), Some(node)) => self.variable(node, content),
            (Some(constant), None) => self.constant(constant),
            (None, _) => self.names[&value].clone(),
        }
    }

    /// A gather or a loop takes the handle of a variable, so that stays one, with an op to fill it.
    fn variable(&mut self, node: &Node, content: &Tensor) -> String {
        let name = inner_name(node);
        if self.names.insert(node.outputs[0], format!("{name}:0")).is_none() {
            let sizes = Some(content.shape.iter().copied().map(Some).collect());
            let dtype = ("dtype", Value::Type(content.dtype as i32));
            let attributes = [
                dtype.clone(),
                ("shape", Value::Shape(TensorShapeProto::declaring(&sizes))),
                ("shared_name", Value::S(name.clone().into())),
            ];
            self.push(new_node(name.clone(), VARIABLE, &[], attributes), &node.outputs);
            let content = self.constant(content);
            let fill = new_node(format!("{name}>fill"), FILL_VARIABLE, &[&name, &content], [dtype]);
            self.nodes.push(fill);
        }
        format!("{name}:0")
    }

    /// Equal constants are one node.
    fn constant(&mut self, value: &Tensor) -> String {
        let mut proto = tensor::encode(value);
        let content = match &value.elements {
            Elements::Plain(bytes) => digest(bytes),
            Elements::Strings(_) => digest(&prost::Message::encode_to_vec(&proto)),
        };
        let key = format!("{} {:?} {content}", value.dtype, value.shape);
        if let Some(known) = self.constants.get(&key) {
            return known.clone();
        }
        let name = format!("constant>{}", digest(key.as_bytes()));
        if weights::view(value).is_some() {
            proto.tensor_content.clear();
            self.weights.insert(name.clone(), value.clone());
        }
        self.nodes.push(constant_node(name.clone(), proto));
        self.constants.entry(key).or_insert(format!("{name}:0")).clone()
    }

    fn feed(&mut self, value: Id, name: &str, default: Option<&Tensor>, assumed: &Assumed) {
        let shape = Value::Shape(TensorShapeProto::declaring(&self.net.values[value].shape));
        let attributes = [("dtype", self.dtype(value)), ("shape", shape)];
        let mut def = new_node(split(name).0.to_owned(), "Placeholder", &[], attributes);
        match (default, assumed) {
            (Some(default), _) if assumed.holds(default) => {
                (def.op, def.input) = (WITH_DEFAULT.to_owned(), vec![self.constant(default)]);
            }
            (Some(_), _) | (None, Assumed::Value(_)) => {
                set_attribute(&mut def, MUST_BE_FED, Value::B(true));
            }
            (None, _) => {}
        }
        match assumed {
            Assumed::Nothing => {}
            Assumed::Rank(rank) => set_attribute(&mut def, ASSUMED_RANK, Value::I(*rank as i64)),
            Assumed::Value(fixed) => {
                set_attribute(
                    &mut def,
                    ASSUMED_VALUE,
                    Value::Tensor(Box::new(tensor::encode(fixed))),
                );
            }
        }
        self.names.insert(value, name.to_owned());
        self.push(def, &[value]);
    }

    fn node(&mut self, node: &Node) {
        let input = node.inputs.iter().map(|input| self.name(*input)).collect();
        let (name, op, attr) = (inner_name(node), node.op.clone(), node.attr.clone());
        let def = NodeDef { name, op, input, attr, device: String::new() };
        let outputs = node.outputs.iter().enumerate();
        self.names.extend(outputs.map(|(index, id)| (*id, format!("{}:{index}", def.name))));
        match node.outputs.first().and_then(|handle| self.net.tables.get(handle)) {
            Some(table) => self.table(def.name, node, table),
            None => self.push(def, &node.outputs),
        }
    }

    /// A plain table in the place of any kind, and the op that fills it.
    fn table(&mut self, name: String, node: &Node, Table { keys, values }: &Table) {
        let [key, value] = [keys, values].map(|all| Value::Type(all.dtype as i32));
        let attributes = [
            ("key_dtype", key.clone()),
            ("value_dtype", value.clone()),
            ("use_node_name_sharing", Value::B(true)),
        ];
        self.push(new_node(name.clone(), "HashTableV2", &[], attributes), &node.outputs);
        let inputs = [name.clone(), self.constant(keys), self.constant(values)];
        let inputs = inputs.each_ref().map(String::as_str);
        self.nodes.push(new_node(
            format!("{name}>fill"),
            FILL_TABLE,
            &inputs,
            [("Tkey", key), ("Tval", value)],
        ));
    }
}

fn initializers(def: &GraphDef) -> impl Iterator<Item = &NodeDef> {
    let fills = [(FILL_TABLE, 3), (FILL_VARIABLE, 2)];
    def.node.iter().filter(move |node| fills.contains(&(node.op.as_str(), node.input.len())))
}

fn with_initializers(def: GraphDef) -> MetaGraphDef {
    let value = initializers(&def).map(|node| node.name.clone()).collect();
    let tables =
        CollectionDef { node_list: Some(collection_def::NodeList { value }), ..Default::default() };
    let collection_def = [("table_initializer".to_owned(), tables)].into();
    MetaGraphDef { graph_def: Some(def), collection_def, ..MetaGraphDef::default() }
}

/// The stored graph with a value in each constant.
pub fn with_weights(graph: &Graph, weights: &Weights) -> MetaGraphDef {
    let mut def = graph.def.clone();
    for node in &mut def.node {
        if let Some(weight) = weights.get(&node.name) {
            *node = constant_node(node.name.clone(), tensor::encode(weight));
        }
    }
    with_initializers(def)
}

fn tensor_in(node: &NodeDef, name: &str) -> Option<Tensor> {
    let Value::Tensor(value) = attribute(node, name)? else { return None };
    tensor::decode(value, &Limits::default()).ok()
}

pub fn assumed_of(graph: &Graph, input: &str) -> Assumed {
    let Some(node) = graph.node(split(input).0) else { return Assumed::Nothing };
    match attribute(node, ASSUMED_RANK) {
        Some(Value::I(rank)) => Assumed::Rank(*rank as usize),
        _ => tensor_in(node, ASSUMED_VALUE).map_or(Assumed::Nothing, Assumed::Value),
    }
}

/// Whether the net is for a value of `input` that is not its default.
pub fn needs_value(graph: &Graph, input: &str) -> bool {
    graph.node(split(input).0).is_some_and(|node| node.attr.contains_key(MUST_BE_FED))
}

pub fn has_default(graph: &Graph, input: &str) -> bool {
    graph.node(split(input).0).is_some_and(|node| node.op == WITH_DEFAULT)
}

/// The part of a stored graph that one call needs, as a net.
pub fn read(graph: &Graph, feeds: &[&str], fetches: &[&str], mut weights: Weights) -> Result<Net> {
    let mut flat = flatten(graph, &|_| None, feeds, fetches)?;
    let types: Types =
        flat.def.node.iter().map(|node| (node.name.clone(), types_of(node))).collect();
    for node in flat.def.node.iter_mut().filter(|node| weights.contains_key(&node.name)) {
        node.attr.remove("value");
    }
    let mut net = Net::read(flat, &types)?;
    let firsts =
        net.nodes.iter().filter_map(|node| Some((node.name.clone(), *node.outputs.first()?)));
    let ids: HashMap<String, Id> = firsts.collect();
    for fill in initializers(&graph.def) {
        let Some(handle) = ids.get(split(&fill.input[0]).0) else { continue };
        let part = |at: usize| {
            let name = split(&fill.input[at]).0;
            let found =
                weights.get(name).cloned().or_else(|| tensor_in(graph.node(name)?, "value"));
            found.ok_or_else(|| Error::Model(format!("'{}' has no content", fill.input[0])))
        };
        match fill.op.as_str() {
            FILL_VARIABLE => net.set_constant(*handle, part(1)?),
            _ => drop(net.tables.insert(*handle, Table { keys: part(1)?, values: part(2)? })),
        }
    }
    for (name, id) in &ids {
        weights.remove(name).into_iter().for_each(|weight| net.set_constant(*id, weight));
    }
    // The net is folded already. To fold it again would take its former variables for constants.
    let copies = net.nodes.iter().filter(|node| node.is(&["Identity", WITH_DEFAULT]));
    let copies: HashMap<Id, Id> =
        copies.filter_map(|copy| Some((*copy.outputs.first()?, *copy.inputs.first()?))).collect();
    let inputs = net.nodes.iter_mut().flat_map(|node| &mut node.inputs);
    for id in inputs.chain(&mut net.fetches) {
        *id = std::iter::successors(Some(*id), |id| copies.get(id).copied()).last().unwrap_or(*id);
    }
    Ok(net)
}

fn types_of(node: &NodeDef) -> Vec<(Option<DType>, Shape)> {
    let codes = match (attribute(node, OUTPUT_TYPES), attribute(node, "dtype")) {
        (Some(Value::List(list)), _) => list.r#type.clone(),
        (_, Some(Value::Type(code))) => vec![*code],
        _ => Vec::new(),
    };
    let typed = |(index, code)| (DType::from_code(code), recorded_shape(node, index));
    codes.into_iter().enumerate().map(typed).collect()
}
