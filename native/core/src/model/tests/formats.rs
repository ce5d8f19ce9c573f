use serde_json::json;

use super::*;

fn describe_with(name: &str, options: serde_json::Value) -> Result<Arc<Description>> {
    describe(&LocalFiles, &exported(name), &serde_json::from_value(options).unwrap())
}

fn keys(ports: Result<Vec<Port>>) -> Vec<String> {
    ports.unwrap().into_iter().map(|port| port.key).collect()
}

#[test]
fn every_format_gives_the_results_of_the_python_api() {
    for (path, format, case) in [
        ("graph", Format::SavedModel, "graph"),
        ("graph/saved_model.pb", Format::SavedModel, "graph"),
        ("graph_text", Format::SavedModel, "graph"),
        ("text", Format::SavedModel, "text"),
        ("frozen.pb", Format::FrozenGraph, "best"),
        ("frozen.pbtxt", Format::FrozenGraph, "best"),
        ("zoo", Format::AnalyticsZoo, "best"),
        ("checkpoint", Format::Checkpoint, "graph"),
        ("checkpoint/model-10", Format::Checkpoint, "graph"),
        ("checkpoint/model-10.meta", Format::Checkpoint, "graph"),
    ] {
        let model = load(path);
        assert_eq!(model.description().model_ref().format, format, "{path}");
        assert_case(&model, case);
    }
}

#[test]
fn a_graph_with_no_signature_is_given_its_ends() {
    let frozen = described("frozen.pb");
    let [input, output] = [frozen.inputs(), frozen.outputs()].map(|ports| ports.unwrap().remove(0));
    assert_eq!((input.key.as_str(), input.shape), ("x", Some(vec![None, Some(2)])));
    assert_eq!((output.key.as_str(), output.dtype), ("best", DType::Int64));
    let checkpoint = described("checkpoint");
    assert_eq!(keys(checkpoint.inputs()), ["w", "x"]);
    assert_eq!(keys(checkpoint.outputs()), ["Sum", "aside", "best", "y"]);
}

#[test]
fn a_checkpoint_that_is_named_is_taken_over_the_latest() {
    let weights = |path| described(path).model_ref().weights.clone().unwrap();
    assert_eq!([weights("checkpoint"), weights("checkpoint/model-9")], ["model-10", "model-9"]);
}

#[test]
fn versions_are_ordered_as_numbers_and_one_can_be_chosen() {
    assert_eq!(described("versions").summary()["versions"], json!([9, 10]));
    assert_eq!(y_of(&load("versions"), &floats(&[2.0])).unwrap(), floats(&[10.0]));
    let older = describe_with("versions", json!({"version": 9})).unwrap();
    let older = load_with(older.model_ref(), &runtime()).unwrap();
    assert_eq!(y_of(&older, &floats(&[2.0])).unwrap(), floats(&[2.0]));
    assert_fails(describe_with("versions", json!({"version": 3})), &["no version 3", "9, 10"]);
}

#[test]
fn tags_and_signatures_are_chosen_or_refused_with_the_choices() {
    let default = described("graph");
    assert_eq!(default.model_ref().tags, ["serve"]);
    assert_eq!(default.model_ref().signature.as_deref(), Some("lone"));
    let other = describe_with("graph", json!({"tags": ["train", "gpu"]})).unwrap();
    assert_eq!(other.model_ref().tags, ["gpu", "train"]);
    assert_fails(describe_with("graph", json!({"tags": ["gpu"]})), &["[serve], [gpu,train]"]);
    assert_fails(describe_with("graph", json!({"signature": "lonely"})), &["choices are: lone"]);
}

#[test]
fn sparse_and_ragged_tensors_keep_their_parts() {
    let [ragged, sparse] = <[Port; 2]>::try_from(described("composite").inputs().unwrap()).unwrap();
    let [indices, values, dense_shape] =
        ["s/indices:0", "s/values:0", "s/shape:0"].map(String::from);
    assert_eq!(sparse.layout, Layout::Sparse { indices, values, dense_shape });
    assert_eq!(sparse.shape, Some(vec![None, Some(5)]));
    let values = "r/flat_values:0".to_owned();
    let row_splits = vec!["r/row_splits_0:0".to_owned(), "r/row_splits_1:0".to_owned()];
    assert_eq!(ragged.layout, Layout::Ragged { values, row_splits, splits_dtype: DType::Int64 });
    assert_eq!((ragged.dtype, ragged.shape), (DType::Int64, Some(vec![None; 3])));
}

#[test]
fn a_graph_tensor_is_typed_with_or_without_the_definitions_of_ops() {
    for description in [described("graph"), described("frozen.pb")] {
        let dtype = |name| description.graph_tensor(name).unwrap().map(|port| port.dtype);
        assert_eq!([dtype("hidden"), dtype("best:0")], [Some(DType::Float32), Some(DType::Int64)]);
        assert_eq!(dtype("absent:0"), None);
        assert_fails(description.graph_tensor("best:1"), &["no output 1"]);
    }
}

#[test]
fn a_walk_stops_at_feeds_and_finds_state_inside_functions() {
    let graph = described("graph");
    let reach = graph.reach(&["x:0", "hidden:0"], &["y:0"]);
    assert_eq!(
        (reach.used_feeds, reach.unfed_placeholders),
        (vec!["hidden:0".into()], vec!["w:0".into()])
    );
    for (name, op) in [
        ("counter", Some("AssignAddVariableOp")),
        ("random", Some("RandomUniform")),
        ("keras3", None),
    ] {
        let description = described(name);
        let output = tensor_name(description.outputs(), &keys(description.outputs())[0]);
        let impure = description.reach(&[], &[&output]).effect.map(|effect| effect.to_string());
        assert_eq!(impure.as_deref().and_then(|text| text.split(['(', ')']).nth(1)), op);
    }
}

#[test]
fn inspect_shows_every_tag_set_and_passes_over_what_is_no_model() {
    let inspected = |name| {
        inspect(&LocalFiles, &exported(name), &LoadOptions::default(), |_| {
            Ok(crate::engine::Engine::TensorFlow.because(""))
        })
        .unwrap()
    };
    let (text, json) = inspected("graph").unwrap();
    for part in ["Tags:     gpu,train", "Signature lone", "array<float>", "--feed w=COLUMN"] {
        assert!(text.contains(part), "{text}");
    }
    let x = json!({"name": "x", "dtype": "float32", "shape": [null, 2], "sparkType": "array<float>", "tensor": "x:0"});
    assert_eq!(json["tagSets"][0]["signatures"][0]["inputs"][1], x);
    assert!(inspected("graph.case").is_none() && inspected("absent-*").is_none());
}

#[test]
fn what_is_no_model_is_refused_with_the_cure() {
    for (file, path, reason) in [
        ("m.keras", "m.keras", "tfscore export"),
        ("m.h5", "", "tfscore export"),
        ("m.index", "m", "has no .meta file"),
        ("m.meta", "", "has no weights"),
        ("saved_model.pb", "", "is damaged"),
        ("notes.txt", "", "holds no model, only: notes.txt"),
        ("notes.txt", "absent", "There is no model at"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(file), b"\x0a\xff").unwrap();
        let path = folder.path().join(path).display().to_string();
        assert_fails(describe(&LocalFiles, &path, &LoadOptions::default()), &[reason]);
    }
}

#[test]
fn a_damaged_graph_is_described_or_refused_but_never_panics() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let mut refused = 0;
    for name in ["frozen.pb", "frozen.pbtxt"] {
        let (whole, path) = (fs::read(exported(name)).unwrap(), folder.path().join(name));
        for _ in 0..150 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = random.u8(..);
            fs::write(&path, bytes).unwrap();
            refused += usize::from(
                inspect(&LocalFiles, path.to_str().unwrap(), &LoadOptions::default(), |_| {
                    Ok(crate::engine::Engine::TensorFlow.because(""))
                })
                .is_err(),
            );
        }
    }
    assert!((1..300).contains(&refused), "{refused}");
}
