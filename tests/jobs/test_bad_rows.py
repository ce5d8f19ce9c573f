"""Only the guilty rows fail, and every one of them is accounted for."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tests.support import records
from tests.support.scoring import (
    Reason,
    column,
    frame,
    identity,
    job_fails,
    model_of,
    outcomes,
    refused,
)

pytestmark = pytest.mark.usefixtures("route_in_test_all", "engine")

BROKEN = [17, 500, 999]


def brightness(jpeg):
    mean = lambda one: tf.reduce_mean(tf.cast(tf.io.decode_jpeg(one), tf.float32))  # noqa: E731
    means = tf.map_fn(mean, jpeg, fn_output_signature=tf.float32)
    # Enough work for ONNX Runtime to take.
    return {"y": tf.reduce_mean(means[:, None] @ tf.ones([1, 16]) @ tf.eye(16), axis=1)}


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory, spark, engine):
    """A model, 1,000 JPEGs of which three are broken, and TensorFlow's scores for the others."""
    pixels = np.random.default_rng(0).integers(0, 255, (1000, 8, 8, 3), np.uint8)
    images = [tf.io.encode_jpeg(image).numpy() for image in pixels]
    scores = tf.function(brightness)(tf.constant(images))["y"].numpy().tolist()
    for row, broken in zip(BROKEN, [b"not a picture", images[500][:200], b""]):
        images[row], scores[row] = broken, None
    folder = tmp_path_factory.mktemp("jpegs")
    return model_of(folder, brightness, jpeg=tf.TensorSpec([None], tf.string)), images, scores


def test_three_broken_jpegs_among_a_thousand_give_997_scores_and_three_reasons(spark, jpegs):
    model, images, scores = jpegs
    df = frame(spark, "jpeg binary", images)
    results = outcomes(model, df, batch_size=64)
    assert [results[row] for row in BROKEN] == [Reason("the model rejected the input")] * 3
    good = [score for score in scores if score is not None]
    assert [each for each in results if not isinstance(each, Reason)] == pytest.approx(good)
    skipped = model.predict(df, on_error="skip")
    assert (skipped.columns, skipped.count()) == (["jpeg", "y"], 997)
    with job_fails("Row 17 of partition 0", "rejected"):
        model.predict(df, batch_size=64).collect()


def test_a_file_job_lists_the_rows_that_it_skips(tmp_path, jpegs, engine):
    model, images, scores = jpegs
    examples = [records.example(jpeg=image, id=row) for row, image in enumerate(images)]
    path = records.write_records(tmp_path / "images", examples)
    offsets = np.cumsum([0] + [len(example) + 16 for example in examples])
    report = model.predict_files(path, tmp_path / "out", keep=["id"], on_error="skip")
    assert (report.rows, report.failed_rows, report.null_rows) == (997, 3, 0)
    assert engine in ("auto", report.engine)
    written = [json.loads(line) for line in records.part_lines(tmp_path / "out")]
    expected = {row: score for row, score in enumerate(scores) if score is not None}
    assert {row["id"]: row["y"] for row in written} == pytest.approx(expected)
    listed = [json.loads(line) for line in records.part_lines(tmp_path / "out" / "_errors")]
    assert [(line["file"], line["offset"]) for line in listed] == [
        (f"file:{path}", offsets[row]) for row in BROKEN
    ]
    assert all("rejected" in line["reason"] for line in listed)
    with refused(f"images at offset {offsets[17]}"):
        model.predict_files(path, tmp_path / "failed", shards=1)
    assert not list((tmp_path / "failed").glob("[!.]*"))


@pytest.fixture(scope="module")
def lookup(tmp_path_factory, spark, engine):
    return model_of(
        tmp_path_factory.mktemp("lookup"),
        lambda x: {"y": tf.gather([10, 11, 12], x)},
        x=tf.TensorSpec([None], tf.int32),
    )


def test_nulls_and_bad_rows_are_counted_apart(spark, tmp_path, lookup):
    df = frame(spark, "x long", [0, None, 3, 2, 2**40])
    assert outcomes(lookup, df, batch_size=4) == [10, None, Reason("[0, 3)"), 12, Reason("int32")]
    report = lookup.write(df, tmp_path / "out", on_error="keep")
    assert (report.rows, report.null_rows, report.failed_rows) == (5, 1, 2)


def test_max_errors_counts_for_the_whole_of_a_file_job(spark, tmp_path, lookup):
    df = spark.range(0, 8, numPartitions=2).selectExpr("id % 4 + 1 as x")
    assert column(lookup.predict(df, on_error="skip", max_errors=2)) == [11, 12, 11, 12]
    with job_fails("more than max_errors=1"):
        lookup.predict(df, on_error="skip", max_errors=1).collect()
    with refused("4 rows failed, more than max_errors=3"):
        lookup.write(df, tmp_path / "out", on_error="skip", max_errors=3)
    assert not (tmp_path / "out" / "_SUCCESS").exists()


def test_a_file_job_that_scores_no_row_fails(spark, tmp_path, lookup):
    with refused("None of the 2 rows was scored: 1 had a null"):
        lookup.write(frame(spark, "x int", [None, 9]), tmp_path / "out", on_error="keep")


def test_records_that_cannot_fit_are_refused_before_any_task(spark, tmp_path):
    model = model_of(tmp_path, lambda x: {"y": x + 1}, x=tf.TensorSpec([None, 3]))
    path = records.write_records(tmp_path / "in", [records.example(x=[1.0, 2.0])] * 20)
    with refused("None of the first records fits", "has 2 values", "takes [3]"):
        model.predict_files(path, tmp_path / "out")


def test_running_out_of_memory_is_not_blamed_on_a_row(spark, tmp_path):
    def greedy(x):
        return {"y": x + tf.reduce_max(tf.range(tf.reduce_max(x) * 2**45))}

    model = model_of(tmp_path, greedy, x=tf.TensorSpec([None], tf.int64))
    with job_fails("OOM"):
        model.predict(frame(spark, "x long", [1]), on_error="skip").collect()


def test_the_report_names_the_columns_behind_its_null_rows(spark, tmp_path):
    model = identity(tmp_path, [None, 3])
    rows = [(1.0, None, (2.0,)), (None, None, (2.0,)), (None, 1.0, None), (1.0, 1.0, (None,))]
    df = spark.createDataFrame(rows, "age float, filled float, user struct<size: float>")
    feed = {"x": "concat(age, coalesce(filled, 0), user.size)"}
    report = model.write(df, tmp_path / "out", feed=feed)
    assert (report.null_rows, report.null_columns) == (3, {"age": 2, "user.size": 2})
    with refused("None of the 2 rows", "(age: 2, user.size: 1)"):
        model.write(df.where("age IS NULL"), tmp_path / "none", feed=feed)
