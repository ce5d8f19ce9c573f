"""A task's thread computes as TensorFlow's own threads do."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.scoring import column, model_of

pytestmark = pytest.mark.usefixtures("spark")


def test_subnormals_are_zero_in_the_model_and_not_in_spark(spark, tmp_path):
    def is_positive(x):
        return {"y": tf.reduce_prod(x * 1e-10, 1) > 0}

    expected = bool(tf.function(is_positive)(tf.ones([2, 4]))["y"][0])
    model = model_of(tmp_path, is_positive, x=tf.TensorSpec([None, 4]))
    df = spark.range(20_000, numPartitions=1).selectExpr("id", "array(1f, 1f, 1f, 1f) x")
    scored = model.predict(df, batch_size=16).selectExpr("y", "(id + 1) * 1e-320 > 0 kept")
    assert [tuple(row) for row in scored.distinct().collect()] == [(expected, True)]


def test_a_long_loop_over_a_compiled_function_does_not_overflow_the_stack(spark, tmp_path):
    step = tf.function(tf.tanh, jit_compile=True)
    model = model_of(tmp_path, lambda x: {"y": tf.map_fn(step, x)}, x=tf.TensorSpec([None]))
    df = spark.range(9000, numPartitions=1).selectExpr("float(id / 9000) x")
    found = column(model.predict(df, batch_size=4096))
    np.testing.assert_allclose(found, np.tanh(np.arange(9000) / 9000), atol=1e-6)
