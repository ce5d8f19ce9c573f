"""A compiled folder holds a model's lookup tables."""

import numpy as np
import pytest

import tfscore
from tests.engine.test_tabular import CUSTOMERS, churn, export


@pytest.mark.all
def test_a_tabular_model_scores_with_no_tensorflow(spark, turn_off_tensorflow, tmp_path):
    export(pytest.importorskip("keras"), tmp_path / "model", CUSTOMERS, churn)
    cities = np.array([["a"], [""], ["?"], ["żółw"], ["b"], ["x"], ["y"], ["a"]])
    columns = {name: value.tolist() for name, value in {**CUSTOMERS, "city": cities}.items()}
    rows = spark.createDataFrame(list(zip(*columns.values(), strict=True)), list(columns))
    expected = tfscore.load(tmp_path / "model", engine="tensorflow").predict(rows).collect()
    tfscore.load(tmp_path / "model").compile(tmp_path / "compiled")

    turn_off_tensorflow()
    found = tfscore.load(tmp_path / "compiled").predict(rows).collect()

    assert [row.label for row in found] == [row.label for row in expected]
    scores = [[row.scores for row in result] for result in (found, expected)]
    np.testing.assert_allclose(*scores, atol=1e-5)
