"""TensorFlow 1 graphs whose inputs have no rank, or switch a dropout off."""

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.models import mlp_rows
from tests.support.scoring import column, frame, job_fails, refused

pytestmark = pytest.mark.usefixtures("spark")
v1 = tf.compat.v1
X, WEIGHTS = mlp_rows(12, 20), mlp_rows(20, 3, seed=2)


def frozen(path, dropout):
    """`relu(x @ WEIGHTS)` for an `x` of no rank, and then `dropout`."""
    with tf.Graph().as_default() as graph:
        hidden = tf.nn.relu(tf.matmul(v1.placeholder(tf.float32, name="x"), WEIGHTS))
        tf.identity(dropout(hidden), "y")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def if_training(x, flag):
    return tf.cond(flag, lambda: tf.nn.dropout(x, 0.5), lambda: x)


KINDS = {
    "no dropout": (lambda x: x, {}),
    "a default": (lambda x: v1.nn.dropout(x, v1.placeholder_with_default(1.0, [])), {}),
    "a constant feed": (
        lambda x: v1.nn.dropout(x, v1.placeholder(tf.float32, name="keep")),
        {"keep": "constant(1.0)"},
    ),
    "a branch by default": (lambda x: if_training(x, v1.placeholder_with_default(False, [])), {}),
    "a branch by a feed": (
        lambda x: if_training(x, v1.placeholder(tf.bool, name="training")),
        {"training": "constant(false)"},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_translated_and_compiled(spark, kind, turn_off_tensorflow, tmp_path):
    dropout, feed = KINDS[kind]
    path, df = frozen(tmp_path / "graph.pb", dropout), frame(spark, "x array<float>", X.tolist())
    model = tfscore.load(path, engine="onnxruntime")
    assert model.write(df, tmp_path / "out", feed=feed).engine == "onnxruntime"
    model.compile(tmp_path / "compiled")
    turn_off_tensorflow()

    found = column(tfscore.load(tmp_path / "compiled").predict(df, feed=feed))

    np.testing.assert_allclose(found, np.maximum(X @ WEIGHTS, 0), atol=1e-5)


def test_a_dropout_that_is_on_is_never_taken_for_one_that_is_off(spark, tmp_path):
    path = frozen(tmp_path / "graph.pb", KINDS["a constant feed"][0])
    tfscore.load(path).compile(tmp_path / "compiled")
    df = frame(spark, "x array<float>", X.tolist())
    with job_fails("compiled for", "'keep:0' as constant(1.0)"):
        tfscore.load(tmp_path / "compiled").predict(df, feed={"keep": "constant(0.5)"}).collect()

    with refused("cannot be compiled", "is random"):
        tfscore.load(frozen(tmp_path / "on.pb", lambda x: tf.nn.dropout(x, 0.5))).compile(
            tmp_path / "random"
        )


def with_offset(path, default):
    """A SavedModel of `x + offset`, whose signature has both."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 20])
        offset = v1.placeholder_with_default(default(x), [None, 20])
        y = tf.matmul(x + offset, WEIGHTS)
        v1.saved_model.simple_save(session, str(path), {"x": x, "offset": offset}, {"y": y})
    return path


def test_an_input_keeps_its_default_unless_it_is_fed(spark, turn_off_tensorflow, tmp_path):
    path = with_offset(tmp_path / "model", lambda x: np.full((1, 20), 7, np.float32))
    tfscore.load(path).compile(tmp_path / "compiled")
    turn_off_tensorflow()
    model, df = tfscore.load(tmp_path / "compiled"), frame(spark, "x array<float>", X.tolist())

    np.testing.assert_allclose(column(model.predict(df)), (X + 7) @ WEIGHTS, atol=1e-4)
    fed = model.predict(df, feed={"x": "x", "offset": "x"})
    np.testing.assert_allclose(column(fed), 2 * X @ WEIGHTS, atol=1e-4)


def test_a_default_that_follows_another_input_is_refused(tmp_path):
    with refused("cannot be compiled", "the default of its input", "is not constant"):
        tfscore.load(with_offset(tmp_path / "model", tf.abs)).compile(tmp_path / "compiled")


def test_three_inputs_may_differ_in_rank(spark, turn_off_tensorflow, tmp_path):
    with tf.Graph().as_default() as graph:
        x, z, scale = (v1.placeholder(tf.float32, name=name) for name in ("x", "z", "scale"))
        tf.multiply(tf.matmul(x + z, WEIGHTS), tf.expand_dims(scale, 1), "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    tfscore.load(tmp_path / "graph.pb").compile(tmp_path / "compiled")
    turn_off_tensorflow()
    df = frame(spark, "x array<float>", X.tolist()).selectExpr("x", "x AS z", "float(3) AS scale")

    found = column(tfscore.load(tmp_path / "compiled").predict(df))

    np.testing.assert_allclose(found, 6 * X @ WEIGHTS, atol=1e-4)
