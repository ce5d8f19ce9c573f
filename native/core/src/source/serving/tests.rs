use prost::Message;
use serde_json::json;

use crate::base::tensor::DType;
use crate::codec::proto::prediction_log::LogType;
use crate::codec::proto::{
    PredictLog, PredictRequest, PredictionLog, TensorProto, TensorShapeProto,
};
use crate::source::testing::*;

fn tensor(dtype: DType, shape: &[usize]) -> TensorProto {
    let tensor_shape = Some(TensorShapeProto::of(shape));
    TensorProto { dtype: dtype as i32, tensor_shape, ..TensorProto::default() }
}

fn request(inputs: &[(&str, TensorProto)]) -> PredictRequest {
    let inputs = inputs.iter().map(|(key, tensor)| (key.to_string(), tensor.clone())).collect();
    PredictRequest { inputs, ..PredictRequest::default() }
}

fn images(rows: usize) -> TensorProto {
    let float_val = (0..rows * 2).map(|value| value as f32).collect();
    TensorProto { float_val, ..tensor(DType::Float32, &[rows, 2, 1]) }
}

fn job(requests: &[PredictRequest]) -> Job {
    let records = frame(requests.iter().map(Message::encode_to_vec));
    Job::new("tfrecord", [records]).option("recordType", "PredictRequest")
}

#[test]
fn a_batch_axis_gives_rows_and_a_scalar_goes_to_each() {
    let top = TensorProto { int_val: vec![5], ..tensor(DType::Int32, &[]) };
    let name = TensorProto { string_val: vec![b"a".into()], ..tensor(DType::String, &[1]) };
    let mut job = job(&[
        request(&[("x", images(3)), ("top", top)]),
        request(&[("x", images(0))]),
        request(&[("x", images(1)), ("name", name)]),
    ]);
    job.max_rows = 2;
    assert_eq!(job.columns(), "name:string,top:int,x:array<array<float>>");
    let read = job.read().unwrap();
    let x = json!([[[0.0], [1.0]], [[2.0], [3.0]], [[4.0], [5.0]], [[0.0], [1.0]]]);
    assert_eq!(json!(read.column("x")), x);
    assert_eq!(json!(read.column("top")), json!([5, 5, 5, null]));
    assert_eq!(json!(read.column("name")), json!([null, null, null, "a"]));
    assert_eq!((&read.offsets[..3], read.batch_sizes), (&[0, 0, 0][..], vec![2, 2]));
}

#[test]
fn unequal_first_axes_fail_the_row_unless_requests_are_read_whole() {
    let job = job(&[request(&[("a", images(1)), ("b", images(2))])]);
    assert!(job.read().unwrap().errors[0].1.contains("batched=false"));
    let whole = job.option("batched", "false").read().unwrap();
    assert_eq!(whole.column("b"), [json!([[[0.0], [1.0]], [[2.0], [3.0]]])]);
}

#[test]
fn a_flat_array_takes_any_shape_and_a_scalar_does_not() {
    let job = || job(&[request(&[("x", images(1))])]);
    assert_eq!(job().given("x:array<double>").read().unwrap().column("x"), [json!([0.0, 1.0])]);
    assert!(job().given("x:float").read().unwrap().errors[0].1.ends_with("array<array<float>>"));
}

#[test]
fn an_empty_tensor_with_a_vast_shape_fails_its_row() {
    let vast = request(&[("x", tensor(DType::Float32, &[1 << 40, 0]))]);
    assert_eq!(job(&[vast]).given("x:array<float>").read().unwrap().errors.len(), 1);
}

#[test]
fn a_log_gives_its_request_and_the_wrong_record_type_is_refused() {
    let predict = PredictLog { request: Some(request(&[("x", images(1))])), response: None };
    let log = PredictionLog { log_type: Some(LogType::PredictLog(predict)), log_metadata: None };
    let job = |record_type| {
        Job::new("tfrecord", [frame([log.encode_to_vec()])]).option("recordType", record_type)
    };
    assert_eq!(job("PredictionLog").read().unwrap().column("x"), [json!([[0.0], [1.0]])]);
    assert!(job("PredictRequest").failure().contains("is a valid PredictRequest"));
}

#[test]
fn a_classify_log_gives_a_row_an_example() {
    // PredictionLog.classify_log.request.input.example_list.examples
    let examples = [field(1, b"\xff"), field(1, b"\xfe")].concat();
    let log = field(2, &field(1, &field(2, &field(1, &examples))));
    let job = Job::new("tfrecord", [frame([log])]).option("recordType", "PredictionLog");
    assert_eq!(job.read().unwrap().column("inputs"), [json!([255]), json!([254])]);
}
