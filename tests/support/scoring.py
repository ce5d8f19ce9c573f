"""Short ways to export a function and to score a few rows with it."""

import itertools
import re

import numpy as np
import pytest
import tensorflow as tf
from py4j.protocol import Py4JJavaError

import tfscore
from tests.support.models import export

_numbers = itertools.count()


def model_of(folder, function, track=(), **inputs):
    """`function`, exported and loaded."""
    return tfscore.load(export(folder / f"model-{next(_numbers)}", function, track, **inputs))


def identity(folder, shape, dtype=tf.float32):
    """A model whose output `y` is its input `x`, so that the expected value is plain to see."""
    return model_of(folder, lambda x: {"y": tf.identity(x)}, x=tf.TensorSpec(shape, dtype))


def frame(spark, schema, *columns):
    """One partition of rows, given by column."""
    return spark.createDataFrame(list(zip(*columns)), schema).coalesce(1)


def column(df, name="y"):
    return [row[name] for row in df.collect()]


def outcomes(model, df, name="y", **options):
    """For each row its result, or the reason why it has none."""
    rows = model.predict(df, on_error="keep", **options).collect()
    assert all(row[name] is None for row in rows if row["_error"])
    return [Reason(row["_error"]) if row["_error"] else row[name] for row in rows]


class Reason:
    """Equal to a reason that holds its words, and to nothing else."""

    def __init__(self, words):
        self.words = words

    def __eq__(self, other):
        return isinstance(other, Reason) and (
            other.words in self.words or self.words in other.words
        )

    def __repr__(self):
        return f"Reason({self.words!r})"


def refused(*words, kind=tfscore.TfScoreError):
    """Expects a refusal whose message holds the words, in order."""
    return pytest.raises(kind, match="(?s)" + ".*".join(map(re.escape, words)))


def job_fails(*words):
    """Expects a lazy DataFrame's Spark job to fail with the words."""
    return refused(*words, kind=Py4JJavaError)


def assert_rows_equal(model, columns, expected, atol=1e-5):
    """Scores arrays by input name. `expected` is by output name, unless there is only one."""
    rows = model.predict_instances([dict(zip(columns, row)) for row in zip(*columns.values())])
    if not isinstance(expected, dict):
        expected = {next(iter(rows[0])): expected}
    assert set(rows[0]) == set(expected)
    for name, values in expected.items():
        found = np.array([row[name] for row in rows], float)
        np.testing.assert_allclose(found, np.asarray(values, float), atol=atol, strict=True)
