use super::*;
use crate::Error;
use crate::codec::proto::tests::random_tensor;

#[test]
fn random_tensors_of_every_type_pass_through_from_several_threads() {
    let model = load("identity.pb");
    let pass = |seed, threads| {
        let mut random = fastrand::Rng::with_seed(seed);
        let round = |_| {
            let tensor = random_tensor(&mut random);
            let [input, output] = ["in", "out"].map(|end| format!("{}_{end}:0", tensor.dtype));
            (model.run(&[(&input, &tensor)], &[&output, &input, &output], threads).unwrap(), tensor)
        };
        (0..300).map(round).collect::<Vec<_>>()
    };
    let results = std::thread::scope(|scope| {
        let threads = [(1, Threads::Caller), (2, Threads::Pool), (3, Threads::Caller)];
        threads
            .map(|(seed, threads)| scope.spawn(move || pass(seed, threads)))
            .map(|t| t.join().unwrap())
    });
    // Outputs outlive the model.
    drop(model);
    for (outputs, input) in results.into_iter().flatten() {
        assert_eq!(outputs, [input.clone(), input.clone(), input]);
    }
}

#[test]
fn a_tensor_that_does_not_fill_its_shape_never_reaches_tensorflow() {
    let model = load("identity.pb");
    for (values, shape) in
        [(&[1.0][..], vec![2]), (&[], vec![1 << 62, 4, 0]), (&[1.0], vec![1; 300])]
    {
        let tensor = Tensor { shape, ..floats(values) };
        let result = model.run(&[("float32_in", &tensor)], &["float32_out"], Threads::Caller);
        assert_fails(result, &["does not fill its shape"]);
    }
}

#[test]
fn a_bad_value_is_blamed_on_the_rows_and_a_bad_call_is_not() {
    let model = load("parse");
    assert!(matches!(y_of(&model, &strings(&["1", "one"])), Err(Error::Rejected(_))));
    assert_eq!(y_of(&model, &strings(&["1.5"])).unwrap(), floats(&[1.5]));
    let model = load("frozen.pb");
    for fetch in ["best:0", "best:1", "absent:0"] {
        assert!(matches!(model.run(&[], &[fetch], Threads::Caller), Err(Error::Model(_))));
    }
}

#[test]
fn a_missing_op_is_named_with_the_version_of_tensorflow() {
    let version = crate::engine::tensorflow::load(&runtime()).unwrap()["version"]
        .as_str()
        .unwrap()
        .to_owned();
    let loaded = load_with(described("unknown_op.pb").model_ref(), &runtime());
    assert_fails(loaded, &["NoSuchOp", &version, "op_libraries"]);
}

#[test]
fn two_copies_of_an_op_library_are_registered_once() {
    let tensorflow =
        crate::engine::tensorflow::load(&runtime()).unwrap()["path"].as_str().map(PathBuf::from);
    let name = "../tensorflow_text/python/ops/_whitespace_tokenizer.so";
    let (library, folder) =
        (tensorflow.unwrap().with_file_name(name), tempfile::tempdir().unwrap());
    let copy = folder.path().join("copy.so");
    fs::copy(&library, &copy).unwrap();
    let with = |op_libraries| {
        load_with(described("frozen.pb").model_ref(), &Runtime { op_libraries, ..runtime() })
    };
    with(vec![library, copy]).unwrap();
    assert!(
        crate::engine::tensorflow::Library::get(&runtime())
            .unwrap()
            .op("WhitespaceTokenizeWithOffsets")
            .is_some()
    );
    assert_fails(with(vec![exported("frozen.pb").into()]), &["op library", "frozen.pb"]);
}

#[test]
fn variables_that_were_not_saved_get_the_advice_to_export() {
    let model = load("keras3_saved");
    let description = model.description();
    let [input, output] = [description.inputs(), description.outputs()].map(|ports| {
        let key = ports.as_ref().unwrap()[0].key.clone();
        tensor_name(ports, &key)
    });
    let row = Tensor { shape: vec![1, 2], ..floats(&[1.0, 2.0]) };
    assert_fails(
        model.run(&[(&input, &row)], &[&output], Threads::Caller),
        &["model.export(folder)"],
    );
}

#[test]
fn a_checkpoint_without_its_vocabulary_fails_only_where_the_table_is_used() {
    let folder = tempfile::tempdir().unwrap();
    let path = copy_of("checkpoint", folder.path());
    fs::remove_file(folder.path().join("words.txt")).unwrap();
    let description = describe(&LocalFiles, &path, &LoadOptions::default()).unwrap();
    let model = load_with(description.model_ref(), &runtime()).unwrap();
    assert_case(&model, "best");
    let row = Tensor { shape: vec![1, 2], ..floats(&[1.0, 2.0]) };
    let result = model.run(&[("x", &row), ("w", &strings(&["pear"]))], &["y"], Threads::Caller);
    assert_fails(result, &["beside the model", "words.txt"]);
}

#[test]
fn the_warm_up_requests_of_the_chosen_signature_are_run() {
    let (description, requests) = (described("warm"), exported(&format!("warm/{}", find::WARMUP)));
    assert!(description.model_ref().files.contains(&requests));
    let count = warmup::replay(&restored("warm"), &description, &requests, &Limits::default());
    assert_eq!(count.unwrap(), 3);
}

#[test]
fn a_model_that_changes_state_keeps_it_and_a_random_one_draws_anew() {
    let counter = load("counter");
    for count in [3.0, 4.0, 5.0, 6.0, 7.0] {
        assert_eq!(y_of(&counter, &floats(&[0.0])).unwrap(), floats(&[count]));
    }
    let random = load("random");
    assert_ne!(y_of(&random, &floats(&[0.0])).unwrap(), y_of(&random, &floats(&[0.0])).unwrap());
}

#[test]
fn subnormals_are_zero_in_tensorflow_and_stay_on_the_calling_thread() {
    let tiny = f32::MIN_POSITIVE / 16.0;
    assert_eq!(y_of(&load("versions"), &floats(&[tiny])).unwrap(), floats(&[0.0]));
    assert!(std::hint::black_box(tiny) * 5.0 > 0.0);
}
