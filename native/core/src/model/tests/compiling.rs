use super::*;
use crate::base::tensor::tensors_of;
use crate::engine::{Engine, EngineChoice};

fn without_tensorflow() -> Runtime {
    let settings = [("spark.tfscore.tensorflow.path".to_owned(), "none".to_owned())].into();
    Runtime { settings, ..runtime() }
}

#[test]
fn a_compiled_folder_gives_the_results_of_the_python_api_on_either_engine() {
    for (name, case) in [
        ("keras2", "keras2"),
        ("keras3", "keras3"),
        ("recurrent", "recurrent"),
        ("frozen.pb", "best"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        compile(&LocalFiles, &described(name), None, folder.path(), &runtime()).unwrap();
        let found = describe(&LocalFiles, folder.path().to_str().unwrap(), &LoadOptions::default());
        let pinned = found.unwrap().model_ref().clone();
        assert_case(&load_with(&pinned, &without_tensorflow()).unwrap(), case);
        let pinned = ModelRef { engine: EngineChoice::TensorFlow, ..pinned };
        assert_case(&load_with(&pinned, &runtime()).unwrap(), case);
    }
}

#[test]
fn an_executor_loads_the_original_only_with_tensorflow_and_room() {
    let (folder, description) = (tempfile::tempdir().unwrap(), described("keras3"));
    let compiled =
        compile_for_executors(&LocalFiles, &description, folder.path(), None, &runtime());
    assert!(compiled.unwrap());
    let (inputs, outputs) = (description.inputs().unwrap(), description.outputs().unwrap());
    let first_engine = |overhead_bytes, runtime| {
        let runtime =
            Runtime { compiled_model: Some(folder.path().into()), overhead_bytes, ..runtime };
        let loaded = load_with(description.model_ref(), &runtime).unwrap();
        assert_case(&loaded, "keras3");
        loaded.model.prepare(&tensors_of(&inputs), &tensors_of(&outputs)).unwrap().status().engine
    };
    assert_eq!(first_engine(None, runtime()), Engine::TensorFlow);
    assert_eq!(first_engine(Some(384 << 20), runtime()), Engine::OnnxRuntime);
    assert_eq!(first_engine(None, without_tensorflow()), Engine::OnnxRuntime);
}

#[test]
fn what_cannot_be_frozen_is_left_to_the_executors() {
    let attempt = |name, room| {
        let folder = tempfile::tempdir().unwrap();
        compile_for_executors(&LocalFiles, &described(name), folder.path(), room, &runtime())
            .unwrap()
    };
    assert!(!attempt("counter", None) && !attempt("random", None));
    assert!(!attempt("keras3", Some(384 << 20)) && attempt("keras3", Some(1 << 30)));
}
