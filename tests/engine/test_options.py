"""Choosing the engine and the precision, and seeing what was chosen."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.models import export, export_mlp, mlp_rows, reference
from tests.support.records import part_lines
from tests.support.scoring import column, frame, refused

pytestmark = pytest.mark.usefixtures("spark")
X = mlp_rows(400, 64)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return export_mlp(tmp_path_factory.mktemp("wide") / "model", (64, 128, 64, 8))


@pytest.fixture
def rows(spark):
    return frame(spark, "x array<float>", X.tolist())


@pytest.mark.parametrize(
    ("options", "engine"),
    [
        ({"engine": "onnxruntime"}, "onnxruntime"),
        ({"engine": "tensorflow"}, "tensorflow"),
        # A job this short does not repay the translation.
        ({}, "tensorflow"),
    ],
)
def test_the_report_names_the_engine(wide, rows, tmp_path, options, engine):
    model = tfscore.load(wide, **options)
    np.testing.assert_allclose(column(model.predict(rows)), reference(wide, x=X)["y"], atol=1e-5)
    report = model.write(rows, tmp_path / "out")
    assert (report.engine, report.precision) == (engine, "float32")
    assert report.distance == report.int8_distance == 0


def test_explain_names_the_op_that_causes_a_cut(tmp_path):
    weights = tf.Variable(mlp_rows(64, 64))

    def parsed(x):
        return {"y": tf.strings.to_number(x) @ weights}

    path = export(tmp_path / "model", parsed, [weights], x=tf.TensorSpec([None, 64], tf.string))
    text = tfscore.load(path).explain()
    assert text.index("StringToNumber") < text.index("ONNX Runtime, ")
    assert "ONNX" not in tfscore.load(path, engine="tensorflow").explain()


@pytest.mark.parametrize("engine", ["tensorflow", "onnxruntime"])
def test_an_output_that_is_not_fetched_makes_no_row_bad(tmp_path, engine):
    table = tf.Variable([1.0, 2.0])

    def score(x):
        return {"y": 2 * x, "other": tf.gather(table, tf.cast(x, tf.int32))}

    model = tfscore.load(
        export(tmp_path / "model", score, [table], x=tf.TensorSpec([None])), engine=engine
    )
    assert model.predict_instances([7.0], fetch={"y": "y"}) == [{"y": 14.0}]
    with refused("is not in [0, 2)"):
        model.predict_instances([7.0])


def test_options_that_cannot_work_are_refused(tmp_path, wide):
    with refused("onnx", "onnxruntime"):
        tfscore.load(wide, engine="onnx")
    with refused("int8 needs ONNX Runtime"):
        tfscore.load(wide, engine="tensorflow", precision="int8")
    spec = tf.TensorSpec([None], tf.string)
    path = export(tmp_path / "model", lambda x: {"y": tf.strings.upper(x)}, x=spec)
    with refused("cannot run on ONNX Runtime", "StringUpper"):
        tfscore.load(path, engine="onnxruntime").predict_instances(["a"])


@pytest.mark.parametrize("steps", [[], [3]])
def test_a_product_of_rows_that_fill_whole_pages_equals_tensorflows(spark, tmp_path, steps):
    random = np.random.default_rng(0)
    x = random.standard_normal([20, *steps, 1024], np.float32)
    weights = tf.Variable(random.standard_normal([1024, 256], np.float32) / 32)
    spec = tf.TensorSpec([None, *steps, 1024])
    path = export(tmp_path / "model", lambda x: {"y": x @ weights + 1}, [weights], x=spec)
    df = frame(spark, "x array<float>", x.reshape(20, -1).tolist())
    report = tfscore.load(path, engine="onnxruntime").write(df, tmp_path / "out", batch_size=2)
    found = [json.loads(line)["y"] for line in part_lines(tmp_path / "out")]
    assert report.engine == "onnxruntime"
    np.testing.assert_allclose(found, reference(path, x=x)["y"], atol=1e-4)


def test_the_precision_is_part_of_a_resumed_job_and_the_engine_is_not(wide, tmp_path):
    (tmp_path / "in.json").write_text("".join(json.dumps({"x": x}) + "\n" for x in X.tolist()))
    job = {"inputs": tmp_path / "in.json", "output": tmp_path / "out", "mode": "resume"}
    tfscore.load(wide).predict_files(**job)
    assert tfscore.load(wide, engine="onnxruntime").predict_files(**job).resumed_parts > 0
    with refused("precision was not given", "int8"):
        tfscore.load(wide, precision="int8").predict_files(**job)
