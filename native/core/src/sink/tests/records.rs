//! `tf.Example` and TFRecord files, decoded by prost.

use std::collections::BTreeMap;

use arrow::array::{
    Array, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Int16Array, Int64Array,
    NullArray, RecordBatch, StringArray,
};
use arrow::datatypes::{Fields, Schema};
use prost::Message;

use super::support::*;
use crate::codec::example;
use crate::codec::proto::prediction_log::LogType;
use crate::codec::proto::{PredictionLog, TensorShapeProto};
use crate::sink::{self, Columns};

/// An Example is a SequenceExample without sequences.
#[derive(Message)]
struct SequenceExample {
    #[prost(message, required, tag = 1)]
    context: Features,
    #[prost(message, required, tag = 2)]
    sequences: FeatureLists,
}

#[derive(Message)]
struct Features {
    #[prost(btree_map = "string, message", tag = 1)]
    by_name: BTreeMap<String, Feature>,
}

#[derive(Message)]
struct FeatureLists {
    #[prost(btree_map = "string, message", tag = 1)]
    by_name: BTreeMap<String, FeatureList>,
}

#[derive(Message, PartialEq)]
struct FeatureList {
    #[prost(message, repeated, tag = 1)]
    steps: Vec<Feature>,
}

#[derive(Message, PartialEq)]
struct Feature {
    #[prost(message, tag = 1)]
    bytes: Option<BytesList>,
    #[prost(message, tag = 2)]
    floats: Option<FloatList>,
    #[prost(message, tag = 3)]
    integers: Option<Int64List>,
}

#[derive(Message, PartialEq)]
struct BytesList(#[prost(bytes, repeated, tag = 1)] Vec<Vec<u8>>);

#[derive(Message, PartialEq)]
struct FloatList(#[prost(float, repeated, tag = 1)] Vec<f32>);

#[derive(Message, PartialEq)]
struct Int64List(#[prost(int64, repeated, tag = 1)] Vec<i64>);

fn bytes(value: &[u8]) -> Feature {
    Feature { bytes: Some(BytesList(vec![value.to_vec()])), ..Feature::default() }
}

fn floats(values: &[f32]) -> Feature {
    Feature { floats: Some(FloatList(values.to_vec())), ..Feature::default() }
}

fn integers(values: &[i64]) -> Feature {
    Feature { integers: Some(Int64List(values.to_vec())), ..Feature::default() }
}

fn features(serialized: &[u8]) -> Vec<Feature> {
    SequenceExample::decode(serialized).unwrap().context.by_name.into_values().collect()
}

fn payloads(mut file: &[u8]) -> Vec<&[u8]> {
    let mut records = Vec::new();
    while let Some(length) = file.first_chunk().map(|bytes| u64::from_le_bytes(*bytes) as usize) {
        records.push(&file[12..12 + length]);
        file = &file[16 + length..];
    }
    records
}

fn problems(record_type: &str, rows: &RecordBatch) -> Vec<(usize, String)> {
    let spec = plan(&format("tfrecord", &[("recordType", record_type)]), rows).unwrap();
    let mut sink = open(&spec, rows, std::io::sink());
    assert!(sink.write(rows).is_err());
    sink.check(rows).into_iter().map(|error| (error.row, error.reason)).collect()
}

#[test]
fn every_kind_of_column_becomes_a_feature_and_nulls_are_left_out() {
    let price = Decimal128Array::from(vec![Some(-125), None]).with_precision_and_scale(5, 2);
    let rows = batch([
        ("a", array(BooleanArray::from(vec![Some(true), None]))),
        ("b", array(Int16Array::from(vec![Some(-3), None]))),
        ("c", array(price.unwrap())),
        ("d", array(StringArray::from(vec![Some("é"), None]))),
        ("e", array(BinaryArray::from(vec![Some(&b"\xff"[..]), None]))),
        ("f", array(lists(Float32Array::from(vec![0.5, 2.0]), &[Some(2), Some(0)]))),
        ("g", vectors(1)),
        ("h", array(NullArray::new(2))),
    ]);
    let (examples, errors) = example::encode(&rows).unwrap();
    assert_eq!(errors, []);
    assert_eq!(
        features(examples.value(0)),
        [
            integers(&[1]),
            integers(&[-3]),
            floats(&[-1.25]),
            bytes("é".as_bytes()),
            bytes(b"\xff"),
            floats(&[0.5, 2.0]),
            floats(&[1.0, 2.0]),
        ]
    );
    assert_eq!(features(examples.value(1)), [floats(&[]), floats(&[0.0, 5.0, 0.0])]);
}

#[test]
fn lists_of_any_length_and_magnitude_are_the_bytes_that_prost_writes() {
    let mut random = fastrand::Rng::with_seed(3);
    for length in (0..70).chain([3000, 30_000]) {
        let values: Vec<i64> = (0..length).map(|_| random.i64(..) >> random.u32(..64)).collect();
        let rows = batch([("x", array(lists(Int64Array::from(values.clone()), &[Some(length)])))]);
        let mut expected = Vec::new();
        let message = Features { by_name: [("x".to_owned(), integers(&values))].into() };
        prost::encoding::message::encode(1, &message, &mut expected);
        assert_eq!(example::encode(&rows).unwrap().0.value(0), expected);
    }
}

#[test]
fn entries_on_either_side_of_128_bytes_are_the_bytes_that_prost_writes() {
    for (key_length, size) in (1..70).flat_map(|key| (0..130).step_by(3).map(move |n| (key, n))) {
        let (key, text, int) = ("k".repeat(key_length), "t".repeat(size), i64::MIN >> (size % 64));
        let (reals, ints) = (vec![0.5; size / 4], vec![int; size / 10]);
        let cases = [
            (array(StringArray::from(vec![&*text])), bytes(text.as_bytes())),
            (array(Float32Array::from(vec![0.5])), floats(&[0.5])),
            (array(Int64Array::from(vec![!int])), integers(&[!int])),
            (array(lists(Float32Array::from(reals.clone()), &[Some(size / 4)])), floats(&reals)),
            (array(lists(Int64Array::from(ints.clone()), &[Some(size / 10)])), integers(&ints)),
        ];
        for (column, feature) in cases {
            let mut expected = Vec::new();
            let message = Features { by_name: [(key.clone(), feature)].into() };
            prost::encoding::message::encode(1, &message, &mut expected);
            assert_eq!(example::encode(&batch([(&*key, column)])).unwrap().0.value(0), expected);
        }
    }
}

#[test]
fn a_null_element_or_a_broken_vector_is_an_error_of_its_row_alone() {
    let holed = lists(Int64Array::from(vec![None, Some(4)]), &[Some(1), Some(1)]);
    let (examples, errors) = example::encode(&batch([("x", array(holed))])).unwrap();
    assert_eq!((errors.len(), errors[0].row, examples.null_count()), (1, 0, 0));
    assert!(errors[0].reason.starts_with("column 'x' holds a null inside an array"));
    assert_eq!(features(examples.value(1)), [integers(&[4])]);
    for index in [-1, 3] {
        let reason = "column 'v' holds a vector whose size, indices and values do not agree";
        assert_eq!(problems("Example", &batch([("v", vectors(index))])), [(1, reason.to_owned())]);
    }
}

#[test]
fn nested_arrays_are_sequences_and_only_in_a_sequence_example() {
    let steps = lists(Int64Array::from(vec![1, 2, 3]), &[Some(2), None, Some(1)]);
    let rows = batch([
        ("clicks", array(lists(steps, &[Some(3)]))),
        ("user", array(StringArray::from(vec!["u"]))),
    ]);
    assert!(refusal(&format("tfrecord", &[]), &rows).contains("recordType=SequenceExample"));
    let file = written(&format("tfrecord", &[("recordType", "SequenceExample")]), &rows);
    let decoded = SequenceExample::decode(payloads(&file)[0]).unwrap();
    assert_eq!(decoded.context.by_name["user"], bytes(b"u"));
    assert_eq!(
        decoded.sequences.by_name["clicks"].steps,
        [integers(&[1, 2]), Feature::default(), integers(&[3])]
    );
}

#[test]
fn raw_records_are_framed_as_tensorflow_frames_them() {
    let rows = batch([("byteArray", array(BinaryArray::from(vec![Some(&b"abc"[..]), None])))]);
    let options = format("tfrecord", &[("recordType", "ByteArray")]);
    // From tf.io.TFRecordWriter.
    let expected = b"\x03\0\0\0\0\0\0\0\xb0\x99I\x0eabcnW\xf1!";
    assert_eq!(written(&options, &rows.slice(0, 1)), expected);
    assert_eq!(problems("ByteArray", &rows)[0].0, 1);
    assert!(refusal(&options, &batch([("v", vectors(0))])).contains("struct<v:vector>"));
}

#[test]
fn a_prediction_log_holds_the_fed_columns_under_their_input_keys() {
    let image = lists(Float32Array::from(vec![1.0, 2.0, 3.0, 4.0]), &[Some(2), Some(2)]);
    let rows = batch([
        ("pixels", array(lists(image, &[Some(2)]))),
        ("digit", array(Int64Array::from(vec![-7]))),
    ]);
    let [pixels, digit] =
        [0, 1].map(|index| Fields::from(vec![rows.schema().field(index).clone()]));
    let inputs = [("x".to_owned(), "pixels".to_owned())];
    let columns = Columns {
        source: &Schema::new(pixels),
        keep: &[],
        fetched: &digit,
        has_reasons: false,
        inputs: &inputs,
    };
    let options = format("tfrecord", &[("recordType", "PredictionLog"), ("modelName", "m")]);
    let file = file_of(&sink::plan(&options, &columns).unwrap(), &rows);
    let log = PredictionLog::decode(payloads(&file)[0]).unwrap();
    let Some(LogType::PredictLog(log)) = log.log_type else { panic!("not a predict_log") };
    let (request, response) = (log.request.unwrap(), log.response.unwrap());
    let (x, digit) = (&request.inputs["x"], &response.outputs["digit"]);
    assert_eq!((x.dtype().as_str_name(), &x.float_val[..]), ("DT_FLOAT", &[1., 2., 3., 4.][..]));
    assert_eq!(x.tensor_shape, Some(TensorShapeProto::of(&[1, 2, 2])));
    assert_eq!((digit.dtype().as_str_name(), &digit.int64_val[..]), ("DT_INT64", &[-7][..]));
    assert_eq!(digit.tensor_shape, Some(TensorShapeProto::of(&[1])));
    assert_eq!([request.model_spec.unwrap().name, response.model_spec.unwrap().name], ["m", "m"]);
}

#[test]
fn a_ragged_row_cannot_be_logged_as_a_tensor() {
    let inner = lists(Int64Array::from(vec![1, 2, 3, 4]), &[Some(1), Some(1), Some(2)]);
    let rows = batch([("y", array(lists(inner, &[Some(1), Some(2), Some(0)])))]);
    let reason = "column 'y' holds arrays of unequal lengths, which a tensor cannot";
    assert_eq!(problems("PredictionLog", &rows), [(1, reason.to_owned())]);
}
