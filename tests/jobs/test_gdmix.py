"""GDMix's records and metadata in, and its score files out."""

import io
import json

import fastavro
import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.models import export
from tests.support.records import example, parts, read_records, write_records

SIZE = 306
WEIGHTS = np.random.default_rng(0).normal(size=SIZE).astype(np.float32)
BIAS = 0.25
ROW = f"sparse(global_indices, global_values, {SIZE})"
# TF2 exports a sparse input as three.
FEED = {"x": f"indices({ROW})", "x_1": f"values({ROW})", "x_2": f"dense_shape({ROW})"}
RESOURCES = "linkedin_gdmix/gdmix-trainer/test/resources"


@pytest.fixture(scope="module")
def linear(spark, tmp_path_factory):
    """A linear model from the sparse input `x` to `logit` [N, 1]."""
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS[:, None])

    @tf.function(input_signature=[tf.SparseTensorSpec([None, SIZE], tf.float32)])
    def serve(x):
        return {"logit": tf.sparse.sparse_dense_matmul(x, module.weights) + BIAS}

    path = tmp_path_factory.mktemp("linear") / "model"
    tf.saved_model.save(module, str(path), signatures=serve)
    return tfscore.load(path)


def read_scores(folder):
    (part,) = parts(folder)
    assert part.name == "part-00000.avro"
    reader = fastavro.reader(io.BytesIO(part.read_bytes()))
    return json.loads(reader.metadata["avro.schema"]), list(reader)


def test_the_corpus_records_give_gdmixs_layout_and_numpys_values(linear, corpus, tmp_path):
    folder = corpus / RESOURCES / "fe_lbfgs"
    source, metadata = folder / "training_data", folder / "metadata" / "tensor_metadata.json"
    linear.predict_files(
        source, tmp_path / "out", schema=metadata, feed=FEED, layout="gdmix", shards=1
    )
    schema, rows = read_scores(tmp_path / "out")
    assert schema == {
        "type": "record",
        "name": "validation_result",
        "fields": [
            {"name": "uid", "type": "long"},
            {"name": "predictionScore", "type": "float"},
            {"name": "response", "type": ["null", "float"], "default": None},
            {"name": "weight", "type": "float"},
            {"name": "predictionScorePerCoordinate", "type": "float"},
        ],
    }
    records = read_records(source / "test.tfrecord")
    assert len(rows) == len(records) == 32
    for row, record in zip(rows, records):
        features = tf.train.Example.FromString(record).features.feature
        indices = list(features["global_indices"].int64_list.value)
        logit = WEIGHTS[indices] @ np.array(features["global_values"].float_list.value) + BIAS
        assert row == {
            "uid": features["uid"].int64_list.value[0],
            "predictionScore": pytest.approx(logit, abs=1e-5),
            "response": features["response"].int64_list.value[0],
            "weight": features["weight"].float_list.value[0],
            "predictionScorePerCoordinate": row["predictionScore"],
        }


@pytest.mark.parametrize(
    "name", ["duplicated_names", "invalid_name", "invalid_shape", "invalid_type"]
)
def test_malformed_metadata_is_refused(linear, corpus, tmp_path, name):
    source = corpus / RESOURCES / "fe_lbfgs" / "training_data"
    metadata = corpus / RESOURCES / "metadata" / f"{name}.json"
    with pytest.raises(tfscore.TfScoreError, match="metadata"):
        linear.predict_files(source, tmp_path / "out", schema=metadata, feed=FEED)


def records(folder, *rows):
    features = {"global_indices": [3, 7], "global_values": [1.0, 2.0]}
    return write_records(folder / "in", [example(**{**features, **row}) for row in rows])


LOGIT = pytest.approx(WEIGHTS[3] + 2 * WEIGHTS[7] + BIAS, abs=1e-6)


def test_the_offset_is_added_and_a_row_without_features_scores_the_bias(linear, tmp_path):
    empty = {"global_indices": None, "global_values": None}
    rows = {"uid": 1, "offset": 10.0, "response": 1}, {"uid": 2, "offset": -1.0, **empty}
    linear.predict_files(records(tmp_path, *rows), tmp_path / "out", feed=FEED, layout="gdmix")
    _, (first, second) = read_scores(tmp_path / "out")
    assert first["predictionScorePerCoordinate"] == LOGIT
    assert first["predictionScore"] == np.float32(first["predictionScorePerCoordinate"]) + 10
    assert second == {
        "uid": 2,
        "predictionScore": BIAS - 1,
        "response": None,
        "predictionScorePerCoordinate": BIAS,
    }


def test_each_name_can_be_set_and_the_last_field_left_out(linear, tmp_path):
    source = records(tmp_path, {"id": 5, "label": 0, "w": 2.0, "prior": 0.0})
    names = {
        "uid": "id",
        "predictionScore": "score",
        "response": "label",
        "weight": "w",
        "offset": "prior",
        "predictionScorePerCoordinate": "",
    }
    linear.predict_files(source, tmp_path / "out", feed=FEED, layout="gdmix", layout_options=names)
    _, (row,) = read_scores(tmp_path / "out")
    assert list(row.items()) == [("id", 5), ("score", LOGIT), ("label", 0.0), ("w", 2.0)]


def test_a_null_uid_is_an_error_of_its_row(linear, tmp_path):
    source, options = records(tmp_path, {"uid": 1}, {}), {"feed": FEED, "layout": "gdmix"}
    with pytest.raises(tfscore.TfScoreError, match=r"in at offset \d+: .*'uid' is null"):
        linear.predict_files(source, tmp_path / "failed", **options)
    with pytest.raises(tfscore.TfScoreError, match="on_error=fail or skip"):
        linear.predict_files(source, tmp_path / "failed", on_error="keep", **options)
    report = linear.predict_files(source, tmp_path / "out", on_error="skip", **options)
    assert (report.rows, report.failed_rows) == (1, 1)
    assert [row["uid"] for row in read_scores(tmp_path / "out")[1]] == [1]


def test_a_null_score_is_an_error_of_its_row(spark, tmp_path):
    model = tfscore.load(
        export(tmp_path / "model", lambda x: {"y": x + 1}, x=tf.TensorSpec([None]))
    )
    frame = spark.sql("from values (1, 1f), (2, null) t(uid, x)").coalesce(1)
    with pytest.raises(tfscore.TfScoreError, match=r"Row 1 .*'y' is null"):
        model.write(frame, tmp_path / "out", layout="gdmix")
