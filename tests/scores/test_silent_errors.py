"""Mistakes that could pass for results, each of which must be refused."""

import pandas as pd
import pytest
import tensorflow as tf

import tfscore
from tests.support.scoring import Reason, frame, identity, job_fails, model_of, outcomes, refused

pytestmark = pytest.mark.usefixtures("spark")


def test_one_inputs_column_is_not_fed_to_another(tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        user, item = (tf.compat.v1.placeholder(tf.int64, [None], name) for name in ("user", "item"))
        model = tfscore.from_session(session, [user, item], {"u": user + 1, "i": item + 1})
    with refused("Nothing feeds the input 'item'"):
        model.predict_instances([{"user": 1}], fetch={"i": "i"})


def test_a_list_of_labels_as_long_as_a_fixed_batch_is_not_dealt_to_rows(tmp_path):
    labels = ["a", "b", "c", "d"]
    model = model_of(
        tmp_path, lambda x: {"y": x, "labels": tf.constant(labels)}, x=tf.TensorSpec([4, 2])
    )
    with refused("'labels'", "unbatched"):
        model.predict_instances([[1.0, 2.0]] * 4)


def test_a_large_integer_is_not_rounded_for_a_float_beside_it(spark, tmp_path):
    large, model = 2**53 + 1, identity(tmp_path, [None], tf.int64)
    with refused(f"{large} would be rounded"):
        model.predict_instances([large, 1.0])
    with job_fails(f"{large} would be rounded"):
        model.predict(frame(spark, "x long", [large]), feed={"x": "coalesce(x, 0.5)"}).collect()


def test_a_double_does_not_become_infinite_in_an_example(spark, tmp_path):
    model, df = identity(tmp_path, [None], tf.string), frame(spark, "v double", [1e39])
    options = {"feed": {"x": "example(v)"}, "fetch": {"y": "binary(y)"}}
    assert outcomes(model, df, **options) == [Reason("too large for a float")]


def test_what_pandas_leaves_among_texts_is_not_scored_as_text(tmp_path):
    model = identity(tmp_path, [None], tf.string)
    with refused("instance 1", "NaN is among strings"):
        model.predict_instances(["a", float("nan")])
    with refused("expected a list"):
        model.predict_instances(pd.DataFrame({"x": ["a"]}))
    assert model.predict_instances([{"x": "NaN", "unread": {"k": 1}}]) == [{"y": "NaN"}]


def test_a_string_that_is_not_utf8_names_its_column(spark, tmp_path):
    df = spark.range(1).selectExpr("id AS x", "string(unhex('ff')) AS note")
    with refused("'note'", "cast them to binary"):
        identity(tmp_path, [None], tf.int64).write(df, tmp_path / "out", keep=["note"])
