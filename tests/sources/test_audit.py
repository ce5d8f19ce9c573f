"""Which model scored a row: on the model, in the report, in columns and in part files."""

import shutil

import fastavro
import numpy as np
import pyarrow.parquet as pq
import pytest

import tfscore
from tests.support.models import mlp_rows, reference
from tests.support.records import example, parts, write_records

FETCH = {"digest": "_model_fingerprint", "y": "y", "version": "_model_version", "top": "argmax(y)"}


@pytest.fixture(scope="module")
def versions(mlp, tmp_path_factory):
    """The same model as the versions 6 and 7."""
    folder = tmp_path_factory.mktemp("versions")
    for version in "67":
        shutil.copytree(mlp, folder / version)
    return folder


@pytest.fixture(scope="module")
def model(spark, versions):
    return tfscore.load(f"{versions}/")


def test_the_uri_is_as_given_and_the_fingerprint_follows_the_content(model, versions, mlp, lookup):
    plain = tfscore.load(mlp)
    assert (model.uri, model.version) == (f"{versions}/", 7)
    assert (plain.uri, plain.version) == (str(mlp), None)
    assert plain.fingerprint == model.fingerprint != tfscore.load(lookup).fingerprint


def test_they_are_fetched_in_order_for_null_and_bad_rows_too(spark, model, mlp, route):
    good = mlp_rows(1)
    df = spark.createDataFrame([(good[0].tolist(),), (None,), ([1.0],)], "x array<float>")

    scored = model.predict(df, fetch=FETCH, on_error="keep")

    assert scored.columns == ["x", *FETCH, "_error"]
    assert (dict(scored.dtypes)["version"], dict(scored.dtypes)["digest"]) == ("bigint", "string")
    found = scored.collect()
    assert [(row.version, row.digest) for row in found] == [(7, model.fingerprint)] * 3
    np.testing.assert_allclose([found[0].y], reference(mlp, x=good)["y"], atol=1e-5)
    assert [(row.y is None, row["_error"] is None) for row in found[1:]] == [(1, 1), (1, 0)]


def test_any_of_the_columns_can_be_left_out(model, rows, mlp):
    scored = model.predict(rows, fetch=FETCH)
    whole = scored.collect()
    for names in ["version"], ["top"], ["digest", "top"], ["y", "version"]:
        assert scored.select(names).collect() == [tuple(r[n] for n in names) for r in whole]
    assert model.predict(rows, fetch={"from": "_model_uri"}).first()["from"] == model.uri
    alone = tfscore.load(mlp).predict_instances(mlp_rows(1), fetch={"v": "_model_version"})
    assert alone == [{"v": None}]
    with pytest.raises(tfscore.TfScoreError, match="already a column 'id'"):
        model.predict(rows, fetch={"id": "_model_version"})


def avro_metadata(part):
    with part.open("rb") as file:
        return fastavro.reader(file).metadata


def parquet_metadata(part):
    return {key.decode(): value.decode() for key, value in pq.read_metadata(part).metadata.items()}


@pytest.mark.parametrize(("kind", "read"), [("avro", avro_metadata), ("parquet", parquet_metadata)])
def test_the_report_and_each_part_name_the_model(model, rows, mlp, kind, read, tmp_path):
    report = model.write(rows, tmp_path / "out", output_format=kind, shards=2)
    tfscore.load(mlp).write(rows, tmp_path / "plain", output_format=kind)

    facts = model.uri, 7, model.fingerprint
    assert (report.model_uri, report.model_version, report.model_fingerprint) == facts
    keys = [f"tfscore.model_{name}" for name in ("uri", "version", "fingerprint")]
    found = [[read(part)[key] for key in keys] for part in parts(tmp_path / "out")]
    assert found == [[*map(str, facts)]] * 2
    assert keys[1] not in read(parts(tmp_path / "plain")[0])


def test_credentials_in_a_uri_are_never_kept(spark, mlp, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("tfscore._mlflow.download", lambda uri: mlp)
    model = tfscore.load("models://scope:hunter2@databricks/churn/1")
    report = model.write(rows, tmp_path / "out", output_format="parquet", shards=1)
    stored = parquet_metadata(parts(tmp_path / "out")[0])["tfscore.model_uri"]
    assert model.uri == report.model_uri == stored == "models://***@databricks/churn/1"


@pytest.mark.parametrize("fetch", [None, FETCH])
def test_a_job_resumes_under_another_number_unless_its_rows_hold_it(versions, fetch, tmp_path):
    write_records(tmp_path / "in", [example(x=row) for row in mlp_rows(3)])

    def run(version):
        model = tfscore.load(versions, version=version)
        return model.predict_files(tmp_path / "in", tmp_path / "out", mode="resume", fetch=fetch)

    parts = len(run(6).files)
    if fetch is None:
        assert run(7).resumed_parts == parts
    else:
        with pytest.raises(tfscore.TfScoreError, match=r'version was "6" and is now "7"'):
            run(7)
