//! Adds the ops that restore the variables of a graph that has none, as a TF1 Hub module has not.

use prost::Message;

use crate::codec::proto::attr_value::{ListValue, Value};
use crate::codec::proto::{
    DataType, MetaGraphDef, NodeDef, SaverDef, TensorProto, TensorShapeProto, VariableDef,
    variable_def,
};
use crate::graph::{attribute, constant_node, new_node, split};

const PATH: &str = "tfscore_saver/path";
const RESTORE_ALL: &str = "tfscore_saver/restore_all";

/// Does what Python's importer does: each global variable is read under its own name.
pub fn add_saver(mut meta: MetaGraphDef) -> MetaGraphDef {
    let listed = meta.collection_def.get("variables").and_then(|at| at.bytes_list.as_ref());
    let (None, Some(listed), Some(def)) = (&meta.saver_def, listed, &mut meta.graph_def) else {
        return meta;
    };
    let variables = listed.value.iter().filter_map(|at| VariableDef::decode(at.as_slice()).ok());
    let steps = variables.filter_map(|variable| {
        let name = split(&variable.variable_name).0;
        restore(def.node.iter().find(|node| node.name == name)?, &variable)
    });
    let steps: Vec<[NodeDef; 4]> = steps.collect();
    let waits: Vec<String> = steps.iter().map(|[.., assign]| format!("^{}", assign.name)).collect();
    def.node.extend(steps.into_iter().flatten());
    def.node.push(text(PATH.to_owned(), &[], ""));
    def.node.push(NodeDef { input: waits, ..new_node(RESTORE_ALL.to_owned(), "NoOp", &[], []) });
    let (filename_tensor_name, restore_op_name) = (format!("{PATH}:0"), RESTORE_ALL.to_owned());
    meta.saver_def = Some(SaverDef { filename_tensor_name, restore_op_name });
    meta
}

fn restore(node: &NodeDef, variable: &VariableDef) -> Option<[NodeDef; 4]> {
    let Value::Type(dtype) = *attribute(node, "dtype")? else { return None };
    let named = |part: &str| format!("tfscore_saver/{}/{part}", node.name);
    let slice = variable.save_slice_info_def.as_ref();
    let key = text(named("key"), &[1], slice.map_or(&node.name, |slice| &slice.full_name));
    let part = text(named("part"), &[1], &slice.map(slice_text).unwrap_or_default());
    let dtypes = Value::List(Box::new(ListValue { r#type: vec![dtype], ..ListValue::default() }));
    let read =
        new_node(named("read"), "RestoreV2", &[PATH, &key.name, &part.name], [("dtypes", dtypes)]);
    let (op, type_name) = match node.op.as_str() {
        "VarHandleOp" => ("AssignVariableOp", "dtype"),
        _ => ("Assign", "T"),
    };
    let assign =
        new_node(named("assign"), op, &[&node.name, &read.name], [(type_name, Value::Type(dtype))]);
    Some([key, part, read, assign])
}

/// One part of a partitioned variable, as `10 4 0,5:0,4`: the whole shape, then the ranges.
fn slice_text(slice: &variable_def::Slice) -> String {
    let whole: String = slice.full_shape.iter().map(|size| format!("{size} ")).collect();
    let ranges = slice.var_offset.iter().zip(&slice.var_shape);
    whole + &ranges.map(|(start, size)| format!("{start},{size}")).collect::<Vec<_>>().join(":")
}

fn text(name: String, shape: &[usize], value: &str) -> NodeDef {
    let value = TensorProto {
        dtype: DataType::DtString as i32,
        tensor_shape: Some(TensorShapeProto::of(shape)),
        string_val: vec![value.into()],
        ..TensorProto::default()
    };
    constant_node(name, value)
}
