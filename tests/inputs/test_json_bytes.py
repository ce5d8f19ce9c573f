"""`{"b64": ...}` in a JSON file is the bytes that it is for `predict_instances`."""

import base64
import json

import pytest
import tensorflow as tf

from tests.support.records import part_lines
from tests.support.scoring import identity, refused

RAW = bytes(range(200, 256))
FETCH = {"y": "binary(y)"}


def tagged(content):
    return {"b64": base64.b64encode(content).decode()}


@pytest.fixture(scope="module")
def model(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("bytes"), [None], tf.string)


def scored(model, folder, rows, **options):
    (folder / "in.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    model.predict_files(folder / "in.json", folder / "out", fetch=FETCH, shards=1, **options)
    return [json.loads(line) for line in part_lines(folder / "out")]


@pytest.mark.parametrize(
    ("values", "schema"),
    [
        ([tagged(RAW), tagged(b""), None, tagged(RAW * 2000)], None),
        (["Zoë", tagged(RAW), "", "YQ==", '{"b64": "YQ=="}'], None),
        ([tagged(RAW)], "x binary"),
        ([tagged('"Zoë"\n'.encode()), "YQ=="], "x string"),
    ],
    ids=["alone", "among strings", "binary", "string"],
)
def test_a_file_gives_what_instances_do(model, tmp_path, values, schema):
    rows = [{"id": "b64", "x": value} for value in values]
    expected = [row["y"] for row in model.predict_instances(rows, fetch=FETCH)]
    found = [row["y"] for row in scored(model, tmp_path, rows, schema=schema)]
    assert found == [None if value is None else tagged(value) for value in expected]


def test_bytes_may_lie_in_arrays_and_objects(spark, tmp_path):
    row = {"in": {"parts": [tagged(RAW), "a"]}, "other": {"b64": "YQ==", "size": 1}}
    pair = identity(tmp_path, [None, 2], tf.string)
    found = scored(pair, tmp_path, [[row, row]], feed={"x": "in.parts"}, keep=["other"])
    assert found == [{"other": row["other"], "y": [tagged(RAW), tagged(b"a")]}] * 2


def test_a_row_may_be_bare_bytes(model, tmp_path):
    assert scored(model, tmp_path, [tagged(RAW)]) == [{"y": tagged(RAW)}]


def test_a_binary_column_of_a_schema_takes_bare_base64_as_spark_does(spark, model, tmp_path):
    found = scored(model, tmp_path, [{"x": tagged(RAW)["b64"]}], schema="x binary")
    assert found == [{"y": tagged(spark.read.json(f"{tmp_path}/in.json", "x binary").first().x)}]


@pytest.mark.parametrize(("value", "schema"), [({"b64": "a-b"}, None), (tagged(RAW), "x string")])
def test_bytes_that_cannot_be_read_are_a_bad_row(model, tmp_path, value, schema):
    with refused("line 1 has an object in the column 'x'", "standard base64", "binary column"):
        scored(model, tmp_path, [{"x": value}], schema=schema)
