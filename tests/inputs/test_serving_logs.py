"""TensorFlow Serving's requests and logs, as input and as output."""

import json

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from tensorflow.core.framework import tensor_pb2

import tfscore
from tests.support.models import mlp_rows, reference
from tests.support.records import part_lines, parts, read_records, write_records

# The fields of Serving's messages that are used here; its wheel would bring another TensorFlow.
SERVING = """
name: "serving_for_tests.proto" package: "serving" syntax: "proto3"
dependency: "tensorflow/core/framework/tensor.proto"
message_type { name: "ModelSpec"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "signature_name" number: 3 type: TYPE_STRING } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: ".tensorflow.TensorProto" } }
message_type { name: "PredictRequest"
  field { name: "model_spec" number: 1 type_name: "ModelSpec" }
  field { name: "inputs" number: 2 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "PredictResponse"
  field { name: "outputs" number: 1 label: LABEL_REPEATED type_name: "Entry" }
  field { name: "model_spec" number: 2 type_name: "ModelSpec" } }
message_type { name: "PredictLog"
  field { name: "request" number: 1 type_name: "PredictRequest" }
  field { name: "response" number: 2 type_name: "PredictResponse" } }
message_type { name: "PredictionLog"
  field { name: "predict_log" number: 6 type_name: "PredictLog" } }
"""
FILE = descriptor_pool.Default().AddSerializedFile(
    text_format.Parse(SERVING, descriptor_pb2.FileDescriptorProto()).SerializeToString()
)
PredictRequest = message_factory.GetMessageClass(FILE.message_types_by_name["PredictRequest"])
PredictionLog = message_factory.GetMessageClass(FILE.message_types_by_name["PredictionLog"])
AS_LOGS = {"output_format": "tfrecord", "output_options": {"recordType": "PredictionLog"}}


def request(tensor):
    return PredictRequest(inputs=[{"key": "x", "value": tensor}])


def arrays(entries):
    return {entry.key: tf.make_ndarray(entry.value) for entry in entries}


def read_logs(folder):
    records = [record for part in parts(folder) for record in read_records(part)]
    return [PredictionLog.FromString(record).predict_log for record in records]


@pytest.mark.parametrize("record_type", ["PredictRequest", "PredictionLog"])
def test_each_instance_of_each_request_is_scored(spark, mlp, tmp_path, record_type):
    x = mlp_rows(5)
    shape = tf.TensorShape([1, 4]).as_proto()
    listed = tensor_pb2.TensorProto(dtype="DT_FLOAT", tensor_shape=shape, float_val=x[4])
    messages = [
        request(t) for t in (tf.make_tensor_proto(x[:1]), tf.make_tensor_proto(x[1:4]), listed)
    ]
    if record_type == "PredictionLog":
        messages = [PredictionLog(predict_log={"request": each}) for each in messages]
    source = write_records(tmp_path / "in", [each.SerializeToString() for each in messages])
    options = {"recordType": record_type}
    tfscore.load(mlp).predict_files(source, tmp_path / "out", input_options=options)
    found = [json.loads(line)["y"] for line in part_lines(tmp_path / "out")]
    np.testing.assert_allclose(found, reference(mlp, x=x)["y"], atol=1e-5)


def test_a_written_log_holds_the_request_and_tensorflows_response(spark, mlp, tmp_path):
    x = mlp_rows(3)
    rows = [(number, f"é{number}", number == 1, row.tolist()) for number, row in enumerate(x)]
    frame = spark.createDataFrame(rows, "id int, tag string, ok boolean, features array<float>")
    options = {"recordType": "PredictionLog", "modelName": "mlp", "signatureName": "serve"}
    tfscore.load(mlp).write(
        frame,
        tmp_path / "out",
        feed={"x": "features"},
        keep=frame.columns,
        output_format="tfrecord",
        output_options=options,
    )
    logs = read_logs(tmp_path / "out")
    for log, (number, tag, ok, row) in zip(logs, rows, strict=True):
        inputs = {key: value.tolist() for key, value in arrays(log.request.inputs).items()}
        assert inputs == {"x": [row], "id": [number], "tag": [tag.encode()], "ok": [ok]}
        for spec in (log.request.model_spec, log.response.model_spec):
            assert (spec.name, spec.signature_name) == ("mlp", "serve")
    found = np.concatenate([arrays(log.response.outputs)["y"] for log in logs])
    np.testing.assert_allclose(found, reference(mlp, x=x)["y"], atol=1e-5)


def test_requests_become_logs_that_can_be_scored_again(spark, mlp, tmp_path):
    x, model = mlp_rows(2), tfscore.load(mlp)
    source = write_records(tmp_path / "in", [request(tf.make_tensor_proto(x)).SerializeToString()])
    for record_type, output in [("PredictRequest", "first"), ("PredictionLog", "second")]:
        options = {"recordType": record_type}
        model.predict_files(source, tmp_path / output, input_options=options, **AS_LOGS)
        source = tmp_path / output
    logs = read_logs(source)
    assert np.concatenate([arrays(log.request.inputs)["x"] for log in logs]).tolist() == x.tolist()
    found = np.concatenate([arrays(log.response.outputs)["y"] for log in logs])
    np.testing.assert_allclose(found, reference(mlp, x=x)["y"], atol=1e-5)
