"""Runs the Python examples of docs/migrating.md, and checks what they give."""

import io
import json
import re

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import ROOT, hub
from tests.support.models import export_mlp, mlp_rows, reference
from tests.support.records import example, part_lines, parts, write_records
from tests.support.registry import register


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
    assert {row.p.version for row in names["audited"].collect()} == {1}
    close([row[-1] for row in names["totals"].collect()], x.sum(axis=1))
    for name in "embedded", "transformed":
        hub.assert_equal(names[name].collect(), hub.expected("bert-mean"))
    scores = fastavro.reader(io.BytesIO(parts(tmp_path / "gdmix" / "scores")[0].read_bytes()))
    expected = reference(tmp_path / "gdmix" / "model", x=x)["y"]
    close([[row["predictionScore"]] for row in scores], expected)
