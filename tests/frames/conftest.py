"""A two-headed model and a table for it, for the tests of `predict` inside Spark's queries."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support import models

ROWS = 3000


@dataclasses.dataclass(frozen=True)
class Heads:
    """A model from `x` [N, 4] to `total` [N] and `double` [N, 4], and TensorFlow's outputs."""

    path: str
    model: tfscore.Model
    x: np.ndarray
    total: np.ndarray

    def check(self, rows, ids, column="total"):
        """Checks that `rows` are those of `ids`, each with its own score."""
        rows = sorted(rows, key=lambda row: row["id"])
        assert [row["id"] for row in rows] == list(ids)
        np.testing.assert_allclose([row[column] for row in rows], self.total[list(ids)], atol=1e-5)


@pytest.fixture(scope="session")
def heads(spark, tmp_path_factory):
    path = models.export(
        tmp_path_factory.mktemp("heads") / "model",
        lambda x: {"total": tf.reduce_sum(x, axis=1), "double": x * 2},
        x=tf.TensorSpec([None, 4]),
    )
    x = models.mlp_rows(ROWS)
    return Heads(str(path), tfscore.load(path), x, models.reference(path, x=x)["total"])


@pytest.fixture(scope="session")
def table(spark, heads, tmp_path_factory):
    """The path of a Parquet table of `id`, `x`, `note` and the partition column `day`."""
    path = str(tmp_path_factory.mktemp("table") / "rows")
    rows = [(i, x.tolist(), f"row {i}", i % 3) for i, x in enumerate(heads.x)]
    df = spark.createDataFrame(rows, "id long, x array<float>, note string, day int")
    df.coalesce(1).write.partitionBy("day").parquet(path)
    return path
