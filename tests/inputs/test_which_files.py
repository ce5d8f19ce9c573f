"""Which of a folder's files hold rows, whatever their names, and that they stay as listed."""

import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfscore
from tests.support.jobs import TEXT, lines
from tests.support.models import export
from tests.support.records import example, part_lines, write_records
from tests.support.scoring import refused


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


def test_only_what_databricks_committed_is_read(model, tmp_path):
    folder = tmp_path / "in"
    names = {tid: f"part-00000-tid-{tid}-4f6a-{tid}-1-c000.tfrecord" for tid in range(1, 6)}
    names[6] = "part-00001-tid-2-4f6a-7-1-c000.tfrecord"
    for value, name in names.items():
        write_records(folder / name, [example(id=value, x=value)])
    # 1 was overwritten by 2, 3 failed, 4 was appended, 5 has no markers left, 6 is a lost attempt.
    commits = {1: [], 2: [names[1]], 4: []}
    for tid in range(1, 5):
        (folder / f"_started_{tid}").touch()
    for tid, removed in commits.items():
        marker = json.dumps({"added": [names[tid]], "removed": removed})
        (folder / f"_committed_{tid}").write_text(marker)
    for at, source in enumerate([folder, folder / "part-*", tmp_path / "i?"]):
        model.predict_files(source, tmp_path / f"out{at}", **TEXT)
        assert part_lines(tmp_path / f"out{at}") == lines([2, 4, 5])
    with refused("is not committed", "Name the folder"):
        model.predict_files(list(folder.glob("part-*")), tmp_path / "out")
    (folder / "_committed_3").write_text('{"added": ["par')
    with pytest.raises(tfscore.TfScoreError, match="_committed_3"):
        model.predict_files(folder, tmp_path / "out")


def test_a_tensorflow_datasets_folder_is_its_shards(spark, model, tmp_path):
    folder = tmp_path / "tiles" / "1.0.0"
    for at in range(2):
        write_records(folder / f"tiles-train.tfrecord-0000{at}-of-00002", [example(id=at, x=at)])
    for name in ["dataset_info.json", "features.json", "label.labels.txt", "LICENSE"]:
        (folder / name).write_text('{\n  "name": "tiles"\n}')
    model.predict_files(tmp_path / "tiles", tmp_path / "out", **TEXT)
    assert part_lines(tmp_path / "out") == lines([0, 1])
    assert sorted(row.x for row in spark.read.format("tfrecord").load(str(folder)).collect()) == [
        0,
        1,
    ]


def test_a_file_that_java_cannot_open_is_named(model, tmp_path):
    folder = tmp_path / "in"
    write_records(folder / "a.tfrecord", [example(x=1)])
    latin = folder / os.fsdecode(b"caf\xe9.tfrecord")
    latin.write_bytes(b"")
    for source in [folder, folder / "*.tfrecord"]:
        with refused("caf%E9.tfrecord is not"):
            model.predict_files(source, tmp_path / "out")
    latin.unlink()
    (folder / "link").symlink_to(tmp_path / "gone")
    with refused("link is a link to", "gone"):
        model.predict_files(folder, tmp_path / "out")
    assert model.predict_files(folder / "*.tfrecord", tmp_path / "out").rows == 1


@pytest.mark.parametrize("kind", ["parquet", "csv", "tfrecord"])
def test_a_note_is_neither_damage_nor_a_header(spark, model, tmp_path, kind):
    folder, out = tmp_path / "in", tmp_path / "out"
    model.write(spark.sql("SELECT 1L x"), folder, keep=["x"], fetch={"z": "y"}, output_format=kind)
    (folder / "README.md").write_text("# Data\nSome rows, for you.\n")
    assert model.predict_files(folder, tmp_path / "beside").rows == 1
    (folder / "README.md").rename(folder / "NOTES.md")
    for options in [{}, {"input_format": kind}]:
        with refused("NOTES.md", "pathGlobFilter"):
            model.predict_files(folder, out, on_error="skip", **options)
    assert model.predict_files(folder, out, input_options={"pathGlobFilter": "part-*"}).rows == 1


def test_a_star_loses_no_column_of_a_file_outside_the_sample(model, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    folder.mkdir()
    for at in range(41):
        more = {"note": ["rare"]} if at == 1 else {}
        pq.write_table(pa.table({"x": [at], **more}), folder / f"{at:02}.parquet")
    with refused("01.parquet has a column 'note'", "schema"):
        model.predict_files(folder, out, keep=["*"], on_error="skip")
    model.predict_files(folder, out, keep=["*"], schema="x long, note string")
    assert json.loads(part_lines(out)[1]) == {"x": 1, "note": "rare", "y": 3}
    assert model.predict_files(folder, tmp_path / "some", keep=["*"], schema="x long").rows == 41


ODD = "run[1] a\\b 10:30 {x}"


@pytest.mark.parametrize("kind", ["csv", "json", "parquet", "tfrecord"])
def test_a_path_may_hold_any_character(spark, model, tmp_path, kind):
    folder = tmp_path / ODD
    options = {"keep": ["id", "x"], "output_format": kind, "fetch": {"z": "y"}}
    model.write(spark.sql("SELECT 1L id, 2L x"), folder, **options)
    (part,) = folder.glob("part-*")
    part = part.rename(folder / f"{ODD}.{kind}")
    for source in [part, folder, folder / f"*.{kind}"]:
        model.predict_files(source, tmp_path / f"out {ODD}", mode="overwrite", **TEXT)
        assert part_lines(tmp_path / f"out {ODD}") == ["1 6"]
    model.write(spark.sql("SELECT 1L id, 2L x"), folder, mode="overwrite", **options)
    assert not part.exists()


@pytest.mark.parametrize("name", ["run[1]", "a\\b", "10:30"])
def test_a_model_may_lie_under_any_name(spark, tmp_path, name):
    factor = tf.Variable(float(len(name)))
    path = export(tmp_path / "m", lambda x: {"y": factor * x}, [factor], x=tf.TensorSpec([None]))
    moved = shutil.move(path, tmp_path / name / "model")
    assert tfscore.load(moved).predict(spark.sql("SELECT 2F x")).first().y == 2 * len(name)


@pytest.mark.parametrize("new", ["3333\n4444\n5555\n", "7\n", "3333\n4444\n"], ids=range(3))
def test_a_file_that_is_replaced_during_the_job_is_named(spark, tmp_path, new):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / "in" / f"{name}.txt").write_text("1111\n2222\n")

    # The model does it, which is sure to be while the job runs.
    def replacing(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "in" / "b.txt"), new)]):
            return {"y": tf.strings.to_number(x)}

    model = tfscore.load(export(tmp_path / "m", replacing, [], x=tf.TensorSpec([None], tf.string)))
    with pytest.raises(tfscore.TfScoreError, match=r"b\.txt was replaced"):
        model.predict_files(tmp_path / "in", tmp_path / "out", shards=1)
    assert not (tmp_path / "out").exists()


def test_the_data_source_names_a_file_that_changed_after_it_was_listed(spark, tmp_path):
    path = write_records(tmp_path / "a", [example(x=1)])
    rows = spark.read.format("tfrecord").load(str(path))
    write_records(path, [example(x=1), example(x=2)])
    with pytest.raises(Exception, match="was replaced"):
        rows.collect()


def test_a_feature_that_never_has_a_kind_is_null_of_any_type(spark, tmp_path):
    path = write_records(tmp_path / "a", [example(x=1.0, n=[], s=[], v=[])])

    def total(x, n, s, v):
        return {"y": x + n + tf.strings.to_number(s) + tf.reduce_sum(v, 1)}

    specs = {"x": [None], "n": [None], "v": [None, 2]}
    specs = {name: tf.TensorSpec(shape) for name, shape in specs.items()}
    model = tfscore.load(
        export(tmp_path / "m", total, [], **specs, s=tf.TensorSpec([None], "string"))
    )
    feed = {"n": "coalesce(n, 2)", "s": "coalesce(s, '4')", "v": "coalesce(v, [8, 16])"}
    model.predict_files(path, tmp_path / "out", feed=feed, keep=["n"], output_format="parquet")
    assert [tuple(row) for row in spark.read.parquet(str(tmp_path / "out")).collect()] == [
        (None, 31)
    ]
    assert model.predict_files(path, tmp_path / "nulls").null_rows == 1
    rows = spark.read.format("tfrecord").load(str(path))
    assert (model.predict(rows, feed=feed).first().y, model.predict(rows).first().y) == (31, None)


def test_a_skipped_row_of_a_dataframe_is_named_by_its_kept_columns(spark, model, tmp_path):
    rows = spark.sql("SELECT * FROM VALUES ('a', 1.10, 1L), ('b', 2.50, -1L) t(id, price, x)")
    model.write(rows, tmp_path / "out", keep=["id", "price"], on_error="skip")
    (listed,) = map(json.loads, part_lines(tmp_path / "out" / "_errors"))
    assert (listed["version"], listed["keep"]) == (1, {"id": "b", "price": 2.5})
