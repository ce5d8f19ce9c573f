"""SavedModels whose signatures are not what MLflow runs, against MLflow's own `predict`."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfscore
from tests.support import advice
from tests.support.models import mlp_rows
from tests.support.registry import QUICKLY
from tests.support.scoring import assert_rows_equal
from tfscore import _module

X = mlp_rows(5)
SPEC = tf.TensorSpec([None, 4], name="x")


class Linear(tf.Module):
    def __init__(self, seed):
        self.weights = tf.Variable(mlp_rows(4, 2, seed=seed))

    def __call__(self, x):
        return x @ self.weights


class Pair(tf.Module):
    """Its call is the first of two networks that differ only in their weights."""

    def __init__(self):
        self.student, self.teacher = Linear(1), Linear(2)

    @tf.function(input_signature=[SPEC])
    def __call__(self, x):
        return tf.sigmoid(self.student(x))


def traced(function):
    return tf.function(function, input_signature=[SPEC])


SAME = {
    "the call": lambda pair: pair.__call__,
    "a trace of it": lambda pair: pair.__call__.get_concrete_function(),
    "a new name": lambda pair: {"score": traced(lambda x: {"p": pair(x)})},
}
# With the name of the output that equals MLflow's.
OTHER = {
    "logits": (lambda pair: traced(pair.student.__call__), "output_0"),
    "other weights": (lambda pair: traced(lambda x: tf.sigmoid(pair.teacher(x))), "output_0"),
    "other input": (lambda pair: {"scaled": traced(lambda x: {"p": pair(x / 255)})}, "output_0"),
    "no default": (lambda pair: {"a": traced(lambda x: x), "b": traced(lambda x: -x)}, "output_0"),
    "a rare clip": (lambda pair: traced(lambda x: {"p": pair(tf.minimum(x, 5.0))}), "p"),
}


def save(mlflow, module, signatures, folder):
    """Returns MLflow's own predict."""
    options = {"saved_model_kwargs": {"signatures": signatures}, **QUICKLY}
    mlflow.tensorflow.save_model(module, folder, **options)
    return mlflow.pyfunc.load_model(str(folder)).predict


def sql(spark, rows, folder, more=""):
    rows.createOrReplaceTempView("called_rows")
    query = f"SELECT * FROM tf_predict(TABLE(called_rows), '{folder}'{more}) ORDER BY id"
    return [row[-1] for row in spark.sql(query).collect()]


@pytest.mark.parametrize("name", SAME)
def test_a_signature_that_is_the_call_needs_no_python(spark, mlflow, rows, name, tmp_path):
    pair = Pair()
    predict = save(mlflow, pair, SAME[name](pair), tmp_path / "model")
    np.testing.assert_allclose(sql(spark, rows, tmp_path / "model"), predict(X), atol=1e-6)


def test_nor_does_a_keras_2_model_with_its_default_signature(spark, mlflow, rows, tmp_path):
    layers = [
        tf_keras.Input((4,), name="x"),
        tf_keras.layers.Dropout(0.5),
        tf_keras.layers.Dense(2),
    ]
    predict = save(mlflow, tf_keras.Sequential(layers), None, tmp_path / "model")
    np.testing.assert_allclose(sql(spark, rows, tmp_path / "model"), predict(X), atol=1e-6)


@pytest.mark.parametrize("name", OTHER)
def test_another_signature_gives_way_to_the_call(spark, mlflow, rows, name, tmp_path):
    pair, (signatures, output) = Pair(), OTHER[name]
    predict = save(mlflow, pair, signatures(pair), tmp_path / "model")
    with pytest.raises(Exception, match=r"__call__.*signature.*tfscore export"):
        sql(spark, rows, tmp_path / "model")

    _module.export(tmp_path / "model" / "tf2model", str(tmp_path / "export"))

    assert_rows_equal(tfscore.load(tmp_path / "export"), {"x": X * 9}, {output: predict(X * 9)})


@pytest.mark.all
def test_sql_runs_the_call_after_the_advised_export(spark, mlflow, rows, script, tmp_path):
    pair = Pair()
    predict = save(mlflow, pair, traced(pair.student.__call__), tmp_path / "model")
    with pytest.raises(Exception, match="__call__") as caught:
        sql(spark, rows, tmp_path / "model")
    script(*advice.arguments(caught, "tfscore export", DIR=tmp_path / "export"))
    np.testing.assert_allclose(sql(spark, rows, tmp_path / "export"), predict(X), atol=1e-6)


def test_load_runs_the_call_unless_a_signature_is_named(spark, mlflow, rows, tmp_path):
    pair, folder = Pair(), tmp_path / "model"
    predict = save(mlflow, pair, traced(pair.student.__call__), folder)

    assert_rows_equal(tfscore.load(folder), {"x": X}, predict(X))
    assert_rows_equal(tfscore.load(folder, signature="serving_default"), {"x": X}, pair.student(X))
    named = sql(spark, rows, folder, ", signature => 'serving_default'")
    np.testing.assert_allclose(named, pair.student(X), atol=1e-5)


def test_the_export_keeps_further_outputs_and_signatures(spark, mlflow, tmp_path):
    pair = Pair()
    both = traced(lambda x: {"p": pair(x), "logits": pair.student(x)})
    signatures = {"serving_default": both, "teacher": traced(pair.teacher.__call__)}
    predict = save(mlflow, pair, signatures, tmp_path / "model")

    _module.export(tmp_path / "model" / "tf2model", str(export := tmp_path / "export"))

    assert_rows_equal(tfscore.load(export), {"x": X}, {"p": predict(X), "logits": pair.student(X)})
    assert_rows_equal(tfscore.load(export, signature="teacher"), {"x": X}, pair.teacher(X))


def test_a_call_that_mlflow_cannot_make_leaves_the_signature(spark, mlflow, tmp_path):
    module = tf.Module()
    module.__call__ = tf.function(lambda a, b: a * b, input_signature=[SPEC, SPEC])
    save(mlflow, module, traced(lambda x: module.__call__(x, x + 1)), tmp_path / "model")
    _module.export(tmp_path / "model" / "tf2model", str(tmp_path / "export"))
    assert_rows_equal(tfscore.load(tmp_path / "export"), {"x": X}, X * (X + 1))


@pytest.mark.all
def test_a_keras_2_model_of_an_earlier_mlflow_runs_predict(spark, tmp_path):
    a, b = (tf_keras.Input((4,), name=name) for name in "ab")
    network = tf_keras.Model([a, b], tf_keras.layers.Dense(2)(tf_keras.layers.Dropout(0.5)(a - b)))
    network.save(tmp_path / "data" / "model", signatures=traced(lambda x: network([x, x])))
    (tmp_path / "MLmodel").write_text("flavors:\n  keras:\n    data: data\n    save_format: tf\n")
    expected = network.predict([X, X[::-1]], verbose=0)
    assert_rows_equal(tfscore.load(tmp_path), {"a": X, "b": X[::-1]}, expected)
