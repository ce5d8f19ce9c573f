"""What earlier releases of MLflow and Keras wrote, against their own results; see record.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfscore
from tfscore.ml import TfScoreModel

STORED = Path(__file__).parent / "stored"


def cases():
    for file in sorted(STORED.glob("*/expected.json")):
        known = json.loads(file.read_text())
        for name, y in known["y"].items():
            path = file.parent / name
            marks = [] if any(path.rglob("saved_model.pb")) else [pytest.mark.all]
            yield pytest.param(path, known["x"], y, id=f"{file.parent.name}/{name}", marks=marks)


@pytest.mark.parametrize(("path", "x", "y"), cases())
def test_it_gives_the_results_that_it_gave_then(spark, path, x, y):
    found = tfscore.load(path).predict_instances(x)
    np.testing.assert_allclose([[*row.values()] for row in found], np.array(y)[:, None], atol=1e-5)


def test_a_saved_stage_keeps_the_signature_that_mlflow_chose(spark, tmp_path):
    (path,) = STORED.glob("*/signature")
    known = json.loads((path.parent / "expected.json").read_text())
    df = spark.createDataFrame([(row,) for row in known["x"]], "x array<float>")
    TfScoreModel(modelPath=path).save(str(tmp_path / "stage"))

    found = TfScoreModel.load(str(tmp_path / "stage")).transform(df).collect()

    np.testing.assert_allclose([row[-1] for row in found], known["y"]["signature"])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("tensorflow", "sklearn", "of the flavour sklearn"),
        ("mlflow.tensorflow", "my_package.loader", r"wraps Python code \(my_package.loader\)"),
        ("tf2model", "gone", "not the model: no gone"),
        ("flavors:", "flavors: [", "MLmodel is not as MLflow writes it"),
    ],
)
def test_a_folder_that_cannot_be_scored_says_why(spark, old, new, words, tmp_path):
    file = shutil.copytree(min(STORED.glob("*/module")), tmp_path / "model") / "MLmodel"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(tfscore.TfScoreError, match=words):
        tfscore.load(file.parent)
