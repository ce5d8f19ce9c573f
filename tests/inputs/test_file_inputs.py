"""The sources of `predict_files`, clean and as people save them."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfscore
from tests.support import advice
from tests.support.models import export, mlp_rows, reference
from tests.support.records import example, part_lines, parts, write_records

BOM = "\ufeff"
CSV = "name,a,b\nann,1.5,2\nbéa,0.25,-4\ncy,1000,0.5\n"
JSON_LINES = (
    '{"name":"ann","a":1.5,"b":2}\n{"name":"béa","a":0.25,"b":-4}\n{"name":"cy","a":1000,"b":0.5}\n'
)
PRODUCTS = [{"name": "ann", "y": 3.0}, {"name": "béa", "y": -1.0}, {"name": "cy", "y": 500.0}]
LINES = ["one", "", "two wörds", "last"]


@pytest.fixture(scope="module")
def product(spark, tmp_path_factory):
    """`y = a * b`."""
    number = tf.TensorSpec([None])
    path = tmp_path_factory.mktemp("product") / "model"
    return tfscore.load(export(path, lambda a, b: {"y": a * b}, a=number, b=number))


@pytest.fixture(scope="module")
def length(spark, tmp_path_factory):
    """`n` is the number of bytes of the lone string input."""
    path = tmp_path_factory.mktemp("length") / "model"
    text = tf.TensorSpec([None], tf.string)
    return tfscore.load(export(path, lambda text: {"n": tf.strings.length(text)}, text=text))


def score(model, source, **options):
    output = source.parent / "out"
    model.predict_files(source, output, mode="overwrite", **options)
    return [json.loads(line) for line in part_lines(output)]


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\n".join(LINES) + "\n", id="clean"),
        pytest.param(BOM + "\r\n".join(LINES), id="bom-crlf-no-final-newline"),
        pytest.param(gzip.compress((BOM + "\n".join(LINES)).encode()), id="gzip"),
    ],
)
def test_each_line_of_text_is_a_row(length, tmp_path, content):
    rows = score(length, saved(tmp_path / "in.txt", content), keep=["value"])
    assert rows == [{"value": line, "n": len(line.encode())} for line in LINES]


def test_text_in_utf_16_is_told_how_to_convert_it(length, tmp_path):
    source = saved(tmp_path / "wide.txt", "\r\n".join(LINES).encode("utf-16"))
    with pytest.raises(tfscore.TfScoreError, match="is UTF-16") as caught:
        score(length, source)
    advice.shell(f"{advice.command(caught, 'iconv')} <wide.txt >in.txt", cwd=tmp_path)
    assert [row["value"] for row in score(length, tmp_path / "in.txt", keep=["value"])] == LINES


def test_one_text_file_is_divided_among_more_shards(length, tmp_path):
    lines = [f"{number}" * (number % 7) for number in range(200)]
    source = saved(tmp_path / "in.txt", "".join(f"{line}\r\n" for line in lines))
    rows = score(length, source, keep=["value", "_offset"], shards=5)
    assert [row["value"] for row in rows] == lines
    assert [row["_offset"] for row in rows] == [0, *np.cumsum([len(x) + 2 for x in lines])[:-1]]
    assert [part.stat().st_size > 0 for part in parts(tmp_path / "out")] == [True] * 5


@pytest.mark.parametrize(("compression", "filled"), [("", 3), ("GZIP", 1)])
def test_one_tfrecord_file_is_scored_once_by_more_shards(product, tmp_path, compression, filled):
    records = [example(a=float(number), b=2.0) for number in range(200)]
    rows = score(product, write_records(tmp_path / "in", records, compression), shards=3)
    assert [row["y"] for row in rows] == [2.0 * number for number in range(200)]
    sizes = [part.stat().st_size for part in parts(tmp_path / "out")]
    assert (len(sizes), np.count_nonzero(sizes)) == (3, filled)


def test_parquet_is_divided_by_row_group_and_unneeded_columns_are_not_read(spark, mlp, tmp_path):
    x = mlp_rows(100)
    table = pa.table({"id": range(100), "x": list(x), "unneeded": ["text"] * 100})
    source = tmp_path / "in.parquet"
    pq.write_table(table, source, row_group_size=25, use_dictionary=False)
    chunk = pq.read_metadata(source).row_group(0).column(2)
    with source.open("r+b") as file:
        file.seek(chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    rows = score(tfscore.load(mlp), source, keep=["id"], shards=4)
    assert [row["id"] for row in rows] == list(range(100))
    np.testing.assert_allclose([row["y"] for row in rows], reference(mlp, x=x)["y"], atol=1e-5)
    assert sum(part.stat().st_size > 0 for part in parts(tmp_path / "out")) > 1


def test_parquet_that_spark_wrote_is_read_from_its_folder(spark, product, tmp_path):
    frame = spark.range(0, 4, 1, 2).selectExpr("id a", "0.5d b", "named_struct('k', id) s")
    frame.write.parquet(str(tmp_path / "in"))
    rows = score(product, tmp_path / "in", keep=["s"], shards=1)
    assert rows == [{"s": {"k": number}, "y": number / 2} for number in range(4)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", CSV),
        ("in.csv.gz", gzip.compress(CSV.encode())),
        ("in.csv", BOM + CSV.replace("\n", "\r\n").rstrip()),
        ("in.jsonl", JSON_LINES),
        ("in.json", BOM + JSON_LINES.replace("\n", "\r\n\r\n")),
    ],
    ids=["csv", "csv-gzip", "csv-windows", "json", "json-windows-blank-lines"],
)
def test_csv_and_json_lines_give_the_clean_result(product, tmp_path, name, content):
    assert score(product, saved(tmp_path / name, content), keep=["name"]) == PRODUCTS


@pytest.mark.parametrize(("name", "content"), [("in.csv", CSV), ("in.json", JSON_LINES)])
def test_csv_and_json_rows_are_scored_once_by_more_shards(product, tmp_path, name, content):
    rows = score(product, saved(tmp_path / name, content), keep=["name"], shards=4)
    assert sorted(rows, key=lambda row: row["name"]) == PRODUCTS
    assert len(parts(tmp_path / "out")) == 4
