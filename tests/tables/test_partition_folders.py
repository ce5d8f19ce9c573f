"""Partition folders such as `day=1` as columns of `predict_files`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfscore
from tests.support.jobs import TEXT, lines
from tests.support.models import export
from tests.support.records import example, part_lines, parts, write_records

WRITERS = {
    "tfrecord": lambda path, i: write_records(path, [example(id=i)] * 2),
    "parquet": lambda path, i: pq.write_table(pa.table({"id": [i] * 2}), path),
    "json": lambda path, i: path.write_text(f'{{"id": {i}}}\n' * 2),
    "csv": lambda path, i: path.write_text(f"id\n{i}\n{i}\n"),
    "text": lambda path, i: path.write_text(f"{i}\n{i}\n"),
    "binary": lambda path, i: path.write_text(f"{i}"),
}


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


def write(root, folders, kind="json"):
    """The file in the i-th folder holds the id i."""
    for i, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        WRITERS[kind](root / folder / f"part.{kind}", i)
    return root


def rows(folder):
    return [json.loads(line) for line in part_lines(folder)]


@pytest.mark.parametrize("kind", WRITERS)
def test_folders_are_fed_and_kept_in_every_format(model, tmp_path, kind):
    root = write(tmp_path / "in", [f"day=2026-12-2{i}/n={i + 5}" for i in range(3)], kind)
    options = {"input_format": kind, "feed": {"x": "n"}, "keep": ["day", "*"], "shards": 2}
    model.predict_files(root, tmp_path / "out", output_format="parquet", **options)
    table = pq.read_table(tmp_path / "out").sort_by("n")
    stored = {"text": "value", "binary": "content"}.get(kind, "id")
    assert table.column_names == ["day", stored, "n", "y"]
    found = [(str(row["day"]), int(row[stored]), row["n"], row["y"]) for row in table.to_pylist()]
    each = 1 if kind == "binary" else 2
    assert found == [(f"2026-12-2{i}", i, i + 5, 3 * i + 15) for i in range(3) for _ in range(each)]


def test_types_and_values_are_sparks(spark, model, conf, tmp_path):
    conf("spark.sql.session.timeZone", "Asia/Kolkata")
    null = "__HIVE_DEFAULT_PARTITION__"
    columns = {
        "int": ["007", "-2", null],
        "long": ["1", "12345678901", "3"],
        "decimal": ["123456789012345678901234", "1", "2"],
        "double": ["1.5", "1e-300", "2"],
        "date": ["2026-12-25", "1500-01-01", null],
        "stamp": ["2026-12-25 10%3A30%3A00", "2026-12-25", "2026-01-01 00%3A00%3A00"],
        "a%3Db": ["x%2Fy", "50%25 ü", "1"],
        "_flag": ["true", "false", "true"],
    }
    folders = ["/".join(f"{name}={all[i]}" for name, all in columns.items()) for i in range(3)]
    root, out = write(tmp_path / "in", folders, "parquet"), tmp_path / "out"
    model.predict_files(root, out, feed={"x": "id"}, keep=["*"], output_format="parquet")
    ours, theirs = spark.read.parquet(str(out)).drop("y"), spark.read.parquet(str(root))
    assert ours.dtypes == theirs.dtypes
    assert ours.orderBy("id").collect() == theirs.orderBy("id").collect()


def test_folders_that_the_input_names_are_kept_only_by_name(model, tmp_path):
    root = write(tmp_path / "in", ["day=1/x=4/deeper", "day=2/x=5"])
    for name, source, keep, expected in [
        ("glob", root / "day=*", ["*"], {"id": 0, "x": 4, "y": 12}),
        ("named", root / "day=1", ["day", "*"], {"day": 1, "id": 0, "x": 4, "y": 12}),
    ]:
        model.predict_files(source, tmp_path / name, feed={"x": "x"}, keep=keep)
        assert list(rows(tmp_path / name)[0].items()) == list(expected.items())


def test_a_lone_input_takes_the_folders_of_its_name_before_the_lone_column(model, tmp_path):
    root = write(tmp_path / "in", ["x=7/id=9", "x=8/id=9"])
    # The stored id hides the folders'.
    for name, options in ("out", {}), ("typed", {"schema": "id long"}):
        model.predict_files(root, tmp_path / name, **options, **TEXT)
        assert part_lines(tmp_path / name) == ["0 21", "0 21", "1 24", "1 24"]


def test_a_lone_column_is_taken_only_if_no_folder_could_be_meant(model, tmp_path):
    root, expected = write(tmp_path / "in", ["day=2026-12-25/n=7"]), lines([0, 0])
    with pytest.raises(tfscore.TfScoreError, match=r"Nothing feeds the input 'x'.*id, day, n"):
        model.predict_files(root, tmp_path / "out")
    for name, source, feed in [
        ("fed", root, {"x": "id"}),
        ("named", root / "day=2026-12-25/n=7", None),
        ("dated", write(tmp_path / "days", ["day=2026-12-25"]), None),
    ]:
        model.predict_files(source, tmp_path / name, feed=feed, **TEXT)
        assert part_lines(tmp_path / name) == expected


def test_a_star_in_a_feed_leaves_the_folders_out(tmp_path, spark):
    spec, root = tf.TensorSpec([None], tf.string), write(tmp_path / "in", ["n=7"])
    model = tfscore.load(export(tmp_path / "m", lambda x: {"y": tf.strings.length(x)}, x=spec))
    model.predict_files(root, tmp_path / "out", feed={"x": "example(*)"})
    assert rows(tmp_path / "out") == [{"y": len(example(id=0))}] * 2


def test_an_input_that_no_stored_column_feeds_takes_the_folders_of_its_name(spark, tmp_path):
    specs = {"id": tf.TensorSpec([None], tf.int64), "city": tf.TensorSpec([None], tf.string)}

    def join(id, city):
        return {"y": city + tf.as_string(id)}

    model = tfscore.load(export(tmp_path / "model", join, **specs))
    for kind in "tfrecord", "csv":
        root, out = write(tmp_path / kind, ["city=Oslo", "city=Rome"], kind), tmp_path / f"{kind}2"
        model.predict_files(root, out)
        assert [row["y"] for row in rows(out)] == ["Oslo0", "Oslo0", "Rome1", "Rome1"]


@pytest.mark.parametrize("kind", ["tfrecord", "parquet", "json", "csv"])
def test_a_schema_gives_a_folders_type(model, tmp_path, kind):
    root = write(tmp_path / "in", ["zip=00501"], kind)
    model.predict_files(root, tmp_path / "out", schema="id long, zip string", keep=["*"])
    assert rows(tmp_path / "out") == [{"id": 0, "zip": "00501", "y": 0}] * 2


def test_folders_that_give_no_column_are_explained(model, tmp_path):
    root = write(tmp_path / "in", ["day=x", "loose"])
    with pytest.raises(tfscore.TfScoreError, match=r"day=\.\.\. give no column.*in/loose"):
        model.predict_files(root, tmp_path / "out", keep=["day"])
    with pytest.raises(tfscore.TfScoreError, match=r"day=\.\.\. do not fit"):
        model.predict_files(root / "day=x", tmp_path / "out", schema="id long, day int")
    assert model.predict_files(root, tmp_path / "out", keep=["*"]).rows == 4


def test_a_resumed_job_has_the_same_values(model, conf, tmp_path):
    root, out = write(tmp_path / "in", ["day=01", "day=02"]), tmp_path / "out"
    options = {"feed": {"x": "id"}, "keep": ["*"], "shards": 2, "mode": "resume"}
    model.predict_files(root, out, **options)
    parts(out)[1].unlink()
    with pytest.raises(tfscore.TfScoreError, match="partition column day was"):
        model.predict_files(root / "*", out, **options)
    assert model.predict_files(root, out, **options).resumed_parts == 1
    assert rows(out) == [{"id": i, "day": i + 1, "y": 3 * i} for i in (0, 0, 1, 1)]
    conf("spark.sql.sources.partitionColumnTypeInference.enabled", "false")
    with pytest.raises(tfscore.TfScoreError, match=r'day was "int.*now "string'):
        model.predict_files(root, out, **options)
