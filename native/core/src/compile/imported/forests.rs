//! Gives ensembles of decision trees to our own kernel. An unusual one stays with the library.

use std::collections::{BTreeMap, HashMap};

use super::CLASSICAL;
use super::facts::Facts;
use crate::base::tensor::{DType, Tensor};
use crate::codec::proto::onnx::{
    AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, type_code,
};
use crate::compile::Target;
use crate::kernel::fused::forest::{Ending, Settings, key};
use crate::kernel::fused::{Kernel, Op};

/// The leaves' values are stored densely, which is a waste where there are very many classes.
const MOST_VALUES: usize = 64 << 20;

pub fn replace(model: &mut ModelProto, graph: &mut GraphProto, facts: &Facts, target: Target) {
    let is_forest =
        |node: &NodeProto| node.domain == CLASSICAL && node.op_type.starts_with("TreeEnsemble");
    for place in (0..graph.node.len()).rev() {
        let node = &graph.node[place];
        if is_forest(node)
            && node.input.first().is_some_and(|input| takes(node, facts.of(input).dtype))
            && let Some((nodes, constants)) =
                rewritten(node, &format!("tfscore>{place}"), target, forgets_nan(model, node))
        {
            graph.node.splice(place..=place, nodes);
            graph.initializer.extend(constants);
            model.import("tfscore", 1);
        }
    }
}

/// Whether the kernel compares features of this type as the library does.
fn takes(node: &NodeProto, dtype: Option<DType>) -> bool {
    match dtype {
        Some(DType::Float32 | DType::Int64) => true,
        Some(DType::Float64) => !has_mode(node, "BRANCH_LT") && !has_mode(node, "BRANCH_GTE"),
        _ => false,
    }
}

fn has_mode(node: &NodeProto, mode: &str) -> bool {
    node.get("nodes_modes").is_some_and(|all| all.strings.iter().any(|own| own == mode.as_bytes()))
}

/// scikit-learn's trees learn where a NaN goes, and its exporter leaves that out. XGBoost's, which may
/// stand in the same pipeline and send every NaN right, compare otherwise.
fn forgets_nan(model: &ModelProto, node: &NodeProto) -> bool {
    model.producer_name == "skl2onnx"
        && has_mode(node, "BRANCH_LEQ")
        && !node.ints("nodes_missing_value_tracks_true").contains(&1)
}

/// The nodes that take the place of `node`, and their constants.
fn rewritten(
    node: &NodeProto,
    scope: &str,
    target: Target,
    refuses_nan: bool,
) -> Option<(Vec<NodeProto>, Vec<TensorProto>)> {
    node.attribute.iter().all(|at| !at.name.ends_with("_as_tensor")).then_some(())?;
    let name = |own: &str| format!("{scope}>{own}");
    let [index, place, classes] = ["index", "place", "classes"].map(name);
    let (labels, kind) = match (node.op_type.as_str(), &node.output[..]) {
        ("TreeEnsembleClassifier", [_, _]) => (Some(labels(node, &classes)), "class"),
        ("TreeEnsembleRegressor", [_]) => (None, "target"),
        _ => return None,
    };
    let weights = node.floats(&format!("{kind}_weights"));
    let targets = node.ints(&format!("{kind}_ids"));
    let (width, ending) = match &labels {
        Some(labels) => (labels.dims[0], ending(node, labels.dims[0])?),
        None if ["", "NONE"].contains(&node.text("post_transform"))
            && ["", "SUM"].contains(&node.text("aggregate_function")) =>
        {
            (node.get("n_targets")?.i(), Ending::Sums)
        }
        None => return None,
    };
    let width = if ending.is_binary() { 1 } else { width };
    let mut base = node.floats("base_values").to_vec();
    let width = usize::try_from(width).ok().filter(|width| (1..1 << 16).contains(width))?;
    if base.is_empty() {
        base.resize(width, 0.0);
    }
    let is_plain = base.len() == width
        && base.iter().all(|value| value.is_finite())
        && targets.iter().all(|target| (0..width as i64).contains(target));
    let (tables, bits) =
        Trees::read(node, kind, targets, weights).filter(|_| is_plain)?.tables()?;

    let names = ["columns", "trees", "nodes", "values"].map(name);
    let constants = names.iter().zip(&tables).map(|(name, table)| TensorProto::inline(name, table));
    let mut constants: Vec<_> = constants.collect::<Option<_>>()?;
    let inputs = Vec::from_iter([&node.input[0]].into_iter().chain(&names).map(String::as_str));
    let kernel = Kernel {
        op: Op::Forest(Settings { base, ending, bits, refuses_nan }),
        lanes: target.lanes(),
    };
    let mut nodes = vec![NodeProto {
        name: node.name.clone(),
        domain: "tfscore".into(),
        attribute: vec![AttributeProto::text("kernel", &serde_json::to_string(&kernel).ok()?)],
        ..NodeProto::of("Kernel", &inputs, &[node.output.last()?, &index])
    }];
    if let Some(labels) = labels {
        nodes.push(NodeProto::cast(DType::Int64, &[&index], &[&place]));
        nodes.push(NodeProto::of("Gather", &[&classes, &place], &[&node.output[0]]));
        constants.push(labels);
    }
    node.output.iter().all(|output| !output.is_empty()).then_some((nodes, constants))
}

/// The classifier's labels, as a constant of this name.
pub fn labels(node: &NodeProto, name: &str) -> TensorProto {
    let int64_data = node.ints("classlabels_int64s").to_vec();
    let string_data =
        node.get("classlabels_strings").map(|at| at.strings.clone()).unwrap_or_default();
    let dtype = if string_data.is_empty() { DType::Int64 } else { DType::String };
    TensorProto {
        name: name.to_owned(),
        dims: vec![(int64_data.len() + string_data.len()) as i64],
        data_type: type_code(dtype).unwrap_or_default(),
        int64_data,
        string_data,
        ..TensorProto::default()
    }
}

/// With two classes, exporters usually give the leaves one score, which is that of the second.
pub fn ending(node: &NodeProto, classes: i64) -> Option<Ending> {
    let has_one_score = node.ints("class_ids").iter().all(|class| *class == 0);
    let stored = node.get("class_weights_as_tensor").and_then(|at| at.t.as_ref());
    let doubles = stored.into_iter().flat_map(|all| {
        let raw = all.raw_data().as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes));
        all.double_data.iter().copied().chain(raw)
    });
    let mut weights = node.floats("class_weights").iter().copied().map(f64::from).chain(doubles);
    match (classes, node.text("post_transform")) {
        (2, "" | "NONE") if has_one_score && weights.all(|at| at >= 0.0) => Some(Ending::Share),
        (2, "LOGISTIC") if has_one_score => Some(Ending::Logit),
        (2, _) if has_one_score || !node.ints("class_ids").contains(&0) => None,
        (1.., "" | "NONE") => Some(Ending::Sums),
        (1.., "SOFTMAX") => Some(Ending::Softmax),
        _ => None,
    }
}

/// A node of a tree, as the file has it.
#[derive(Default)]
struct Branch {
    /// A column of keys, the greatest key that goes to the first child, and the children's ids.
    split: Option<(i32, i32, [i64; 2])>,
    values: Vec<(usize, f32)>,
}

/// Each tree's root and its nodes, by their ids.
struct Trees(BTreeMap<i64, (i64, HashMap<i64, Branch>)>);

impl Trees {
    fn read(node: &NodeProto, kind: &str, targets: &[i64], weights: &[f32]) -> Option<Self> {
        let [trees, ids, features, if_true, if_false, if_missing] = [
            "treeids",
            "nodeids",
            "featureids",
            "truenodeids",
            "falsenodeids",
            "missing_value_tracks_true",
        ]
        .map(|name| node.ints(&format!("nodes_{name}")));
        let (thresholds, mut all) = (node.floats("nodes_values"), BTreeMap::new());
        for (at, mode) in node.get("nodes_modes")?.strings.iter().enumerate() {
            let split = match &mode[..] {
                b"LEAF" => None,
                mode => {
                    let feature = i32::try_from(*features.get(at)?)
                        .ok()
                        .filter(|at| (0..1 << 30).contains(at))?;
                    let threshold = *thresholds.get(at).filter(|threshold| !threshold.is_nan())?;
                    let children = [*if_true.get(at)?, *if_false.get(at)?];
                    Some(split(
                        mode,
                        feature,
                        key(threshold),
                        children,
                        if_missing.get(at) == Some(&1),
                    )?)
                }
            };
            let id = *ids.get(at)?;
            let (_, branches) = all.entry(*trees.get(at)?).or_insert((id, HashMap::new()));
            branches.insert(id, Branch { split, values: Vec::new() }).is_none().then_some(())?;
        }
        let [trees, ids] = ["treeids", "nodeids"].map(|name| node.ints(&format!("{kind}_{name}")));
        for (at, weight) in weights.iter().enumerate() {
            let leaf = all.get_mut(trees.get(at)?)?.1.get_mut(ids.get(at)?)?;
            leaf.values.push((*targets.get(at)? as usize, *weight));
        }
        Some(Self(all))
    }

    /// The kernel's constants, and how many bits a column's number takes.
    fn tables(self) -> Option<([Tensor; 4], u32)> {
        let splits = self.0.values().flat_map(|tree| tree.1.values()).filter_map(|at| at.split);
        let mut columns = Vec::from_iter(splits.map(|split| split.0));
        // A leaf reads a key too.
        columns.extend(columns.is_empty().then_some(0));
        columns.sort_unstable();
        columns.dedup();
        let bits = columns.len().ilog2() + 1;
        let (mut trees, mut nodes, mut values) = (Vec::new(), Vec::new(), Vec::<f32>::new());
        for (root, mut branches) in self.0.into_values() {
            let targets = || branches.values().flat_map(|at| &at.values).map(|(target, _)| *target);
            let (first, last) = (targets().min().unwrap_or(0), targets().max().unwrap_or(0));
            let width = last + 1 - first;
            (branches.len() < 1 << (31 - bits)).then_some(())?;
            (values.len() + branches.len() * width <= MOST_VALUES).then_some(())?;
            trees.extend([nodes.len() / 2, values.len(), first, width].map(|number| number as i32));
            // Level by level, so that two children are neighbours. Taking each out stops a cycle.
            let (mut order, mut next) = (vec![root], 0);
            while let Some(id) = order.get(next) {
                let (branch, start) = (branches.remove(id)?, values.len());
                values.resize(start + width, 0.0);
                branch
                    .values
                    .iter()
                    .for_each(|(target, value)| values[start + target - first] += value);
                match branch.split {
                    Some((column, most, children)) => {
                        let column = columns.binary_search(&column).ok()?;
                        nodes.extend([most, (order.len() << bits | column) as i32]);
                        order.extend(children);
                    }
                    None => nodes.extend([i32::MAX, (next << bits) as i32]),
                }
                next += 1;
            }
        }
        let table = |all: Vec<i32>| Tensor::of(vec![all.len()], all);
        Some((
            [table(columns), table(trees), table(nodes), Tensor::of(vec![values.len()], values)],
            bits,
        ))
    }
}

/// Any comparison as "at most", with a NaN going second. Where that would go first, the split is
/// made on the negated feature, with its children swapped.
fn split(
    mode: &[u8],
    feature: i32,
    threshold: i32,
    [if_true, if_false]: [i64; 2],
    is_true_if_missing: bool,
) -> Option<(i32, i32, [i64; 2])> {
    let (most, low, high, is_low_if_missing) = match mode {
        b"BRANCH_LEQ" => (threshold, if_true, if_false, is_true_if_missing),
        b"BRANCH_LT" => (threshold - 1, if_true, if_false, is_true_if_missing),
        b"BRANCH_GT" => (threshold, if_false, if_true, !is_true_if_missing),
        b"BRANCH_GTE" => (threshold - 1, if_false, if_true, !is_true_if_missing),
        _ => return None,
    };
    Some(match is_low_if_missing {
        true => (2 * feature + 1, -most - 1, [high, low]),
        false => (2 * feature, most, [low, high]),
    })
}
