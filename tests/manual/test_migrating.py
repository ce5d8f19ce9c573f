"""Runs the Python examples of docs/migrating.md and the README's diff, and checks them."""

import io
import json
import re

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import ROOT, hub
from tests.support.markdown import BLOCK
from tests.support.models import export_mlp, mlp_rows, reference
from tests.support.records import example, part_lines, parts, write_records
from tests.support.registry import QUICKLY, Scale, register


def prepare(data, x):
    export_mlp(data / "model")
    export_mlp(data / "gdmix" / "model", sizes=(4, 1))
    pq.write_table(pa.table({"id": range(len(x)), "features": list(x)}), data / "rows")
    write_records(data / "records", [example(id=n, features=row) for n, row in enumerate(x)])
    sparse = [example(uid=n, global_indices=range(4), global_values=row) for n, row in enumerate(x)]
    write_records(data / "gdmix" / "records", sparse)
    pq.write_table(pa.table({"text": hub.TEXTS}), data / "texts")
    hub.assemble("bert-mean", data / "all-MiniLM-L6-v2")
    features = [
        {"name": "global", "dtype": "float", "shape": [4], "isSparse": True},
        {"name": "uid", "dtype": "long", "shape": [], "isSparse": False},
    ]
    (data / "gdmix" / "tensor_metadata.json").write_text(json.dumps({"features": features}))


def test_the_examples_give_the_models_own_results(spark, mlflow, tmp_path):
    x = mlp_rows(6)
    prepare(tmp_path, x)
    register(mlflow, "ranker", (tmp_path / "model").as_uri(), alias="champion")
    page = (ROOT / "docs" / "migrating.md").read_text().replace("/data/", f"{tmp_path}/")
    page = page.replace("hf://sentence-transformers/", f"{tmp_path}/")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)

    def close(found, expected):
        np.testing.assert_allclose(found, expected, atol=1e-5)

    y = reference(tmp_path / "model", x=x)["y"]
    assert part_lines(tmp_path / "parallel") == [f"{n} {row.argmax()}" for n, row in enumerate(y)]
    close(names["predictions"], reference(tmp_path / "model", x=[[1] * 4, [0] * 4])["y"])
    close([row.features for row in names["copy"].collect()], x)
    close([row.scores for row in names["scored"].collect()], y)
    close([row.p for row in names["ranked"].collect()], y)
    close([row.p for row in names["in_sql"].collect()], y)
    for name in "embedded", "transformed":
        hub.assert_equal(names[name].collect(), hub.expected("bert-mean"))
    scores = fastavro.reader(io.BytesIO(parts(tmp_path / "gdmix" / "scores")[0].read_bytes()))
    expected = reference(tmp_path / "gdmix" / "model", x=x)["y"]
    close([[row["predictionScore"]] for row in scores], expected)


@pytest.mark.parametrize(
    "dropped",
    [pytest.param("+", id="before", marks=pytest.mark.all), pytest.param("-", id="after")],
)
def test_both_sides_of_the_readmes_diff_give_the_models_results(spark, mlflow, dropped):
    module, x = Scale(1), mlp_rows(6)
    signature = mlflow.models.infer_signature(x, module(x).numpy())
    with mlflow.start_run():
        logged = mlflow.tensorflow.log_model(module, name="model", signature=signature, **QUICKLY)
    register(mlflow, "ranker", logged.model_uri, alias="champion")
    blocks = BLOCK.findall((ROOT / "README.md").read_text())
    (diff,) = [code for _, language, code in blocks if language == "diff"]
    df = spark.createDataFrame([(row,) for row in x.tolist()], "features array<float>")
    names = {"spark": spark, "df": df}

    exec("\n".join(line[1:] for line in diff.splitlines() if not line.startswith(dropped)), names)

    np.testing.assert_allclose([row.p for row in names["ranked"].collect()], module(x), atol=1e-5)
