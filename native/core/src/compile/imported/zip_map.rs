//! A classifier's `ZipMap` makes a dictionary for each row. Without it, the row is an array of floats.

use std::collections::HashSet;

use crate::base::tensor::DType;
use crate::codec::proto::onnx::{GraphProto, NodeProto, ValueInfoProto};

/// Gives the labels, unless there are none or several lists of them.
pub fn remove(graph: &mut GraphProto) -> Vec<String> {
    let mut lists = HashSet::new();
    while let Some(node) = graph.node.iter_mut().find(|node| node.op_type == "ZipMap") {
        let texts = node.get("classlabels_strings").into_iter().flat_map(|all| &all.strings);
        let numbers = node.ints("classlabels_int64s").iter().map(i64::to_string);
        let labels =
            Vec::from_iter(numbers.chain(texts.map(|at| String::from_utf8_lossy(at).into())));
        let (input, output) = (node.input.clone(), node.output.clone());
        let mut maps: HashSet<String> = output.iter().cloned().collect();
        *node = NodeProto { input, output, ..NodeProto::cast(DType::Float32, &[], &[]) };
        for copy in graph.node.iter().filter(|node| node.op_type == "Identity") {
            if copy.input.iter().any(|input| maps.contains(input)) {
                maps.extend(copy.output.iter().cloned());
            }
        }
        let shape = Some(vec![None, Some(labels.len())]);
        for value in graph.output.iter_mut().chain(&mut graph.value_info) {
            if maps.contains(&value.name) {
                *value =
                    ValueInfoProto::tensor(&value.name, DType::Float32, &shape).unwrap_or_default();
            }
        }
        lists.insert(labels);
    }
    lists.iter().next().filter(|_| lists.len() == 1).cloned().unwrap_or_default()
}
