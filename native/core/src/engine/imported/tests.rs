//! What we change in a user's graph, against ONNX Runtime on the graph as it came.

use fastrand::Rng;
use prost::Message;

use super::*;
use crate::base::tensor::{DType, Elements};
use crate::codec::proto::onnx::*;
use crate::compile::imported::tensor_name;
use crate::engine::onnx::Session;

const FEATURES: usize = 5;
/// Features and thresholds are drawn from these, so that many are equal.
const EDGES: [f32; 9] =
    [f32::NEG_INFINITY, -2.5, -1e-30, -0.0, 0.0, 1e-30, 1.0, 2.5, f32::INFINITY];

fn file(graph: GraphProto) -> Bytes {
    let opset =
        |(domain, version): (&str, _)| OperatorSetIdProto { domain: domain.into(), version };
    let opset_import = [("", 13), ("ai.onnx.ml", 1)].map(opset).into();
    ModelProto { ir_version: 8, graph: Some(graph), opset_import, ..Default::default() }
        .encode_to_vec()
        .into()
}

fn value(name: &str, dtype: DType) -> ValueInfoProto {
    ValueInfoProto::tensor(name, dtype, &None).unwrap()
}

/// All its outputs, from its input `x`.
fn ours(file: &Bytes, target: Target, x: &Tensor) -> Result<Vec<Tensor>> {
    let (model, runtime) = (Imported::parse(file.clone()).unwrap(), Runtime::default());
    let names = Vec::from_iter(model.outputs.iter().map(|output| tensor_name(&output.key)));
    let fetches = Vec::from_iter(names.iter().map(String::as_str));
    let program = model.program([&["x:0"], &fetches], target, &|_| unreachable!())?;
    let context = CallContext::detached(Threads::Caller);
    Staged::open(program, None, Hardware::Cpu(&runtime), &context)?
        .call(std::slice::from_ref(x), &context)
}

fn is_in_our_kernel(file: &Bytes) -> bool {
    Imported::parse(file.clone()).unwrap().ops(Target::PORTABLE).contains_key("Forest")
}

/// Random trees whose leaves have values for `targets`, in eighths, which sum exactly.
fn trees(random: &mut Rng, kind: &str, targets: i64, least: i8) -> Vec<AttributeProto> {
    const MODES: [&str; 4] = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"];
    let (mut nodes, mut leaves) = (Vec::<[i64; 6]>::new(), Vec::<[i64; 3]>::new());
    let (mut strings, mut thresholds) = (Vec::new(), Vec::new());
    for tree in 0..random.i64(1..6) {
        let (mut id, mut count) = (0, 1);
        while id < count {
            let is_split = count < 40 && (tree == 0 && id == 0 || random.u8(..5) < 3);
            let children = if is_split { [count, count + 1] } else { [0, 0] };
            let feature = random.i64(0..FEATURES as i64);
            nodes.push([tree, id, feature, children[0], children[1], random.bool().into()]);
            let mode = if nodes.len() == 1 { "BRANCH_LT" } else { MODES[random.usize(..4)] };
            strings.push(if is_split { mode } else { "LEAF" });
            thresholds.push(EDGES[random.usize(..EDGES.len())]);
            leaves.extend((0..targets).filter(|_| !is_split).map(|target| [tree, id, target]));
            (id, count) = (id + 1, count + 2 * i64::from(is_split));
        }
    }
    let of_nodes = [
        "treeids",
        "nodeids",
        "featureids",
        "truenodeids",
        "falsenodeids",
        "missing_value_tracks_true",
    ];
    let of_nodes = of_nodes.iter().zip(0..).map(|(name, at)| {
        AttributeProto::ints(&format!("nodes_{name}"), nodes.iter().map(|node| node[at]).collect())
    });
    let of_leaves = ["treeids", "nodeids", "ids"].iter().zip(0..).map(|(name, at)| {
        AttributeProto::ints(
            &format!("{kind}_{name}"),
            leaves.iter().map(|leaf| leaf[at]).collect(),
        )
    });
    let mut weights = Vec::from_iter(leaves.iter().map(|_| f32::from(random.i8(least..3)) / 8.0));
    weights[0] = f32::from(least) / 8.0;
    let modes = AttributeProto::texts("nodes_modes", &strings);
    let values = [
        AttributeProto::floats("nodes_values", thresholds),
        AttributeProto::floats(&format!("{kind}_weights"), weights),
    ];
    of_nodes.chain(of_leaves).chain(values).chain([modes]).collect()
}

/// With no classes, it is a regressor.
fn forest(random: &mut Rng, classes: i64, targets: i64, transform: &str) -> GraphProto {
    let is_share = classes == 2 && transform == "NONE";
    let (op, kind, own) = match classes {
        0 => ("Regressor", "target", AttributeProto::int("n_targets", targets)),
        _ => (
            "Classifier",
            "class",
            AttributeProto::ints("classlabels_int64s", (0..classes).map(|at| 7 - at).collect()),
        ),
    };
    let mut attribute = trees(random, kind, targets, if is_share { 0 } else { -3 });
    attribute.extend([own, AttributeProto::text("post_transform", transform)]);
    if random.bool() {
        attribute.push(AttributeProto::floats(
            "base_values",
            (0..targets).map(|at| 0.125 * (at + 1) as f32).collect(),
        ));
    }
    let mut output = vec![value("label", DType::Int64), value("scores", DType::Float32)];
    output.drain(..usize::from(classes == 0));
    let names = Vec::from_iter(output.iter().map(|at| at.name.as_str()));
    let node = NodeProto::of(&format!("TreeEnsemble{op}"), &["x"], &names);
    let node = vec![NodeProto { domain: "ai.onnx.ml".into(), attribute, ..node }];
    GraphProto { node, input: vec![value("x", DType::Float32)], output, ..Default::default() }
}

#[test]
fn random_forests_give_the_librarys_results_at_every_threshold_and_nan() {
    let kinds = [
        (0, 1, "NONE"),
        (0, 3, "NONE"),
        (2, 1, "NONE"),
        (2, 1, "LOGISTIC"),
        (4, 4, "NONE"),
        (3, 3, "SOFTMAX"),
    ];
    for (seed, (classes, targets, transform)) in (0..120).zip(kinds.into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let mut graph = forest(&mut random, classes, targets, transform);
        let direct = file(graph.clone());
        // For doubles, a strict comparison keeps it with the library.
        graph.node[0].input[0] = "doubles".into();
        graph.node.insert(0, NodeProto::cast(DType::Float64, &["x"], &["doubles"]));
        let (by_library, file) = (file(graph), direct);
        assert!(!is_in_our_kernel(&by_library));
        assert!(is_in_our_kernel(&file));
        let rows = if seed < 6 { 9000 } else { random.usize(1..70) };
        let draw = |_| EDGES.get(random.usize(..=EDGES.len())).copied().unwrap_or(f32::NAN);
        let x = Tensor::of(vec![rows, FEATURES], (0..rows * FEATURES).map(draw).collect());

        let session = Session::new(&Runtime::default(), &file, &[], 1).unwrap();
        let mut expected = session.run(std::slice::from_ref(&x)).unwrap();
        if (classes, transform) == (2, "NONE") {
            // The library has only the second class's share right.
            let shares = Vec::from_iter(expected[1].floats().unwrap().chunks(2).map(|row| row[1]));
            let labels = shares.iter().map(|share| if *share > 0.5 { 6_i64 } else { 7 }).collect();
            let scores = shares.iter().flat_map(|share| [1.0 - share, *share]).collect();
            expected = vec![Tensor::of(vec![rows], labels), Tensor::of(vec![rows, 2], scores)];
        }
        let (scores, labels) = expected.split_last().unwrap();
        for file in [file, by_library] {
            let found = ours(&file, Target::PORTABLE, &x).unwrap();
            let (own, own_labels) = found.split_last().unwrap();
            assert!(own_labels == labels && own.shape == scores.shape, "seed {seed}");
            let mut pairs = own.floats().unwrap().iter().zip(scores.floats().unwrap());
            assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-6), "seed {seed}");
        }
    }
}

#[test]
fn doubles_and_integers_go_the_librarys_way_on_either_side_of_a_threshold() {
    let mut random = Rng::with_seed(3);
    let doubles = (0..2000).map(|_| {
        f64::from(EDGES[random.usize(..EDGES.len())]) * (1.0 + 1e-12 * f64::from(random.i8(-1..2)))
    });
    let elements = Elements::Plain(doubles.collect());
    let doubles = Tensor { dtype: DType::Float64, shape: vec![400, FEATURES], elements };
    let integers = Tensor::of(vec![400, FEATURES], (0..2000).map(|_| random.i64(-4..4)).collect());
    for x in [doubles, integers].iter().cycle().take(20) {
        let mut graph = forest(&mut random, 3, 3, "NONE");
        graph.input = vec![value("x", x.dtype)];
        for mode in graph.node[0].attribute.iter_mut().flat_map(|all| &mut all.strings) {
            *mode =
                String::from_utf8_lossy(mode).replace("_LT", "_LEQ").replace("GTE", "GT").into();
        }
        let file = file(graph);
        let session = Session::new(&Runtime::default(), &file, &[], 1).unwrap();
        let expected = session.run(std::slice::from_ref(x)).unwrap();
        assert!(is_in_our_kernel(&file) && ours(&file, Target::PORTABLE, x).unwrap() == expected);
    }
}

#[test]
fn a_row_with_too_few_features_is_refused_and_a_tree_with_a_cycle_is_not_built() {
    let mut graph = forest(&mut Rng::with_seed(1), 0, 1, "NONE");
    let error = ours(&file(graph.clone()), Target::PORTABLE, &Tensor::of(vec![1, 1], vec![0.0]));
    assert!(error.unwrap_err().to_string().contains("a row has 1"));
    let children = graph.node[0].attribute.iter_mut().find(|at| at.name == "nodes_truenodeids");
    children.unwrap().ints[0] = 0;
    assert!(!is_in_our_kernel(&file(graph)));
}

#[test]
fn a_gpus_graph_checks_its_indices() {
    let table = TensorProto::inline("table", &Tensor::of(vec![3], vec![1.0, 2.0, 3.0])).unwrap();
    let mut graph = GraphProto {
        node: vec![NodeProto::of("Gather", &["table", "x"], &["y"])],
        initializer: vec![table],
        input: vec![value("x", DType::Int32)],
        output: vec![value("y", DType::Float32)],
        ..Default::default()
    };
    let indices = |all: &[i32]| Tensor::of(vec![all.len()], all.to_vec());
    let found = ours(&file(graph.clone()), Target::Cuda, &indices(&[-3, 2]));
    assert_eq!(found.unwrap(), [Tensor::of(vec![2], vec![1.0, 3.0])]);

    // A CPU refuses the lookup itself, so here the table has more items than it declares to the check.
    let model = Imported::parse(file(graph.clone())).unwrap();
    let mut program =
        model.program([&["x:0"], &["y:0"]], Target::Cuda, &|_| unreachable!()).unwrap();
    let crate::compile::Code::Onnx(own) = program.stages.remove(0).code else { unreachable!() };
    graph = ModelProto::decode(&*own.model).unwrap().graph.unwrap();
    graph.initializer[0] =
        TensorProto::inline("table", &Tensor::of(vec![9], vec![0.0; 9])).unwrap();
    let session = Session::new(&Runtime::default(), &file(graph), &[], 1).unwrap();
    let outputs = session.run(&[indices(&[-4, -3, 2, 3])]).unwrap();
    assert_eq!((outputs[1].flags(), own.causes.len()), (Some(&[0, 1, 1, 0][..]), 1));
}

#[test]
fn zeros_that_pad_a_max_pool_can_win() {
    let pads = TensorProto::inline("pads", &Tensor::of(vec![6], vec![0_i64, 0, 1, 0, 0, 1]));
    let pool = NodeProto::of("MaxPool", &["padded"], &["y"]);
    let pool = NodeProto { attribute: vec![AttributeProto::ints("kernel_shape", vec![2])], ..pool };
    let graph = GraphProto {
        node: vec![NodeProto::of("Pad", &["x", "pads"], &["padded"]), pool],
        initializer: Vec::from_iter(pads),
        input: vec![value("x", DType::Float32)],
        output: vec![value("y", DType::Float32)],
        ..Default::default()
    };
    let found = ours(&file(graph), Target::PORTABLE, &Tensor::of(vec![1, 1, 2], vec![-1.0, -2.0]));
    assert_eq!(found.unwrap(), [Tensor::of(vec![1, 1, 3], vec![0.0, -1.0, 0.0])]);
}

/// `nodes` from `x` to `y`, where `w` is a constant.
fn applied(node: Vec<NodeProto>, x: &Tensor, w: &Tensor, result: DType) -> Tensor {
    let (input, output) = (vec![value("x", x.dtype)], vec![value("y", result)]);
    let initializer = Vec::from_iter(TensorProto::inline("w", w));
    let graph = GraphProto { node, initializer, input, output, ..Default::default() };
    ours(&file(graph), Target::PORTABLE, x).unwrap().remove(0)
}

fn node(op: &str, inputs: &[&str], attribute: Vec<AttributeProto>) -> NodeProto {
    let domain = if op.ends_with('r') { "ai.onnx.ml" } else { "" }.to_owned();
    NodeProto { domain, attribute, name: "it".into(), ..NodeProto::of(op, inputs, &["y"]) }
}

#[test]
fn large_integers_are_ordered_and_divided_as_rust_does() {
    let (mut random, edges) = (Rng::with_seed(0), [i64::MIN, i64::MAX, -1, 1, 3 << 30, -3 << 30]);
    let mut draw = |_| match random.usize(..9) {
        at @ ..6 => edges[at],
        _ => (random.i64(-1..2) << 40) + random.i64(1..1 << 32),
    };
    let [a, b] = [(); 2].map(|()| Vec::from_iter((0..2048).map(&mut draw)));
    let [x, w] = [&a, &b].map(|all| Tensor::of(vec![128, 16], all.clone()));
    let run = |node, w: &Tensor| applied(vec![node], &x, w, DType::Int64).integers().unwrap();
    let of_pairs =
        |rule: fn(i64, i64) -> i64| Vec::from_iter(a.iter().zip(&b).map(|(a, b)| rule(*a, *b)));
    assert_eq!(run(node("Max", &["x", "w"], vec![]), &w), of_pairs(i64::max));
    assert_eq!(run(node("Min", &["x", "w"], vec![]), &w), of_pairs(i64::min));
    assert_eq!(run(node("Div", &["x", "w"], vec![]), &w), of_pairs(i64::wrapping_div));
    assert_eq!(run(node("Sign", &["x"], vec![]), &w), of_pairs(|a, _| a.signum()));
    let like_c = vec![AttributeProto::int("fmod", 1)];
    assert_eq!(run(node("Mod", &["x", "w"], like_c), &w), of_pairs(i64::wrapping_rem));
    let number = |value: i64| Tensor::of(vec![], vec![value]);
    assert_eq!(run(node("Mod", &["x", "w"], vec![]), &number(-1)), [0; 2048]);
    assert_eq!(run(node("Clip", &["x", "w"], vec![]), &number(5)), of_pairs(|a, _| a.max(5)));
    assert_eq!(run(node("Clip", &["x", "", "w"], vec![]), &number(5)), of_pairs(|a, _| a.min(5)));
    for (op, best) in [("ReduceMax", i64::max as fn(_, _) -> _), ("ReduceMin", i64::min)] {
        let along_rows =
            vec![AttributeProto::ints("axes", vec![1]), AttributeProto::int("keepdims", 0)];
        let near = Tensor::of(vec![512, 4], Vec::from_iter(a.iter().map(|at| at % (1 << 41))));
        for x in [&x, &near] {
            let found = applied(vec![node(op, &["x"], along_rows.clone())], x, &w, DType::Int64);
            let all = x.integers().unwrap();
            let rows = all.chunks(x.shape[1]).filter_map(|row| row.iter().copied().reduce(best));
            assert_eq!(found, Tensor::of(vec![x.shape[0]], rows.collect()));
        }
    }
}

#[test]
fn scikit_learns_norm_and_its_doubles_are_as_it_means_them() {
    let x = Tensor::of(vec![2, 2], vec![-4.0, 1.0, 0.0, 0.0]);
    let norm = node("Normalizer", &["x"], vec![AttributeProto::text("norm", "MAX")]);
    assert_eq!(
        applied(vec![norm], &x, &x, DType::Float32).floats().unwrap(),
        [-1.0, 0.25, 0.0, 0.0]
    );
    let line = node(
        "LinearRegressor",
        &["x"],
        vec![AttributeProto::floats("coefficients", vec![1.0, 2.0])],
    );
    let found = applied(vec![line], &x, &x, DType::Float64);
    assert_eq!(crate::base::rounding::floats(&found).unwrap(), [-2.0, 0.0]);
}

#[test]
fn a_nan_is_refused_where_the_exporter_has_lost_its_way() {
    let mut graph = forest(&mut Rng::with_seed(1), 0, 1, "NONE");
    graph.node[0].attribute.retain(|attribute| !attribute.name.contains("missing"));
    let model = ModelProto::decode(file(graph.clone())).unwrap();
    let exported = ModelProto { producer_name: "skl2onnx".into(), ..model }.encode_to_vec();
    let x = Tensor::of(vec![1, FEATURES], vec![f32::NAN; FEATURES]);
    assert!(ours(&file(graph), Target::PORTABLE, &x).is_ok());
    assert!(ours(&exported.into(), Target::PORTABLE, &x).unwrap_err().to_string().contains("NaN"));
}

#[test]
fn a_reduction_across_rows_is_found_and_one_within_them_is_not() {
    let combines = |before: &str, axes: &[i64]| {
        let axes =
            Vec::from_iter((!axes.is_empty()).then(|| AttributeProto::ints("axes", axes.to_vec())));
        let node = vec![NodeProto::of(before, &["x"], &["z"]), node("ReduceMax", &["z"], axes)];
        let [input, output] = ["x", "y"].map(|name| vec![value(name, DType::Float32)]);
        let model = Imported::parse(file(GraphProto { node, input, output, ..Default::default() }))
            .unwrap();
        model.behind(&model.outputs[0]).1.mixing.combined_by.is_some()
    };
    assert!(combines("Relu", &[]) && combines("Relu", &[0]) && combines("Transpose", &[]));
    assert!(!combines("Relu", &[1]) && !combines("Transpose", &[0]) && !combines("Shape", &[]));
}
