"""`concat`, `decode_raw` and `cast`."""

import json
from decimal import Decimal

import numpy as np
import pytest
import tensorflow as tf
from pyspark.ml.linalg import Vectors

import tfscore
from tests.support.models import mlp_rows, reference
from tests.support.records import part_lines
from tests.support.scoring import Reason, column, frame, identity, outcomes, refused


@pytest.fixture(scope="module")
def floats(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("floats"), [None, None])


def test_a_csv_of_plain_columns_feeds_an_mlp(spark, mlp, tmp_path):
    rows = mlp_rows(20)
    lines = ["a,b,c,d d", *(",".join(map(str, row)) for row in rows), "1,n/a,3,4"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    model, paths = tfscore.load(mlp), (tmp_path / "in.csv", tmp_path / "out")

    report = model.predict_files(*paths, feed={"x": "concat(a, b, c, `d d`)"}, on_error="skip")

    found = [json.loads(line)["y"] for line in part_lines(paths[1])]
    np.testing.assert_allclose(found, reference(mlp, x=rows)["y"], atol=1e-5)
    assert report.failed_rows == 1


def test_concat_joins_scalars_arrays_and_vectors(spark, floats):
    rows = [
        (True, [[1, 2], [3, 4]], Vectors.sparse(2, [1], [0.5]), 7),
        (None, [[1]], Vectors.dense([1.0]), 7),
        (False, [], Vectors.dense([2.5]), 2**24 + 1),
    ]
    df = spark.createDataFrame(rows, ["a", "b", "c", "d"]).coalesce(1)
    found = outcomes(floats, df, feed={"x": "concat(a, b, c, d)"})
    assert found == [[1, 1, 2, 3, 4, 0, 0.5, 7], None, Reason("in 'd': float32 cannot hold")]
    found = outcomes(floats, df, feed={"x": "cast(concat(coalesce(a, false), d))"})
    assert found == [[1, 7], [0, 7], [0, 2**24]]
    found = outcomes(floats, df, feed={"x": "normalize(concat(d, d), [1, 3], 2)"})
    assert found == [[3, 2], [3, 2], [2**23, 2**23 - 1]]


def test_concat_keeps_long_ids_and_strings_exact(fed, tmp_path):
    longs = identity(tmp_path, [None, 2], tf.int64)
    assert fed(longs, "concat(a, b)", [{"a": 2**62 + 1, "b": 2.0}]) == [[2**62 + 1, 2]]
    strings = identity(tmp_path, [None, None], tf.string)
    assert fed(strings, "concat(a, b)", [{"a": "é", "b": ["", "x"]}]) == [["é", "", "x"]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int16", "int64"])
def test_decode_raw_equals_tensorflows(fed, floats, dtype):
    random = np.random.default_rng(0)
    rows = [(random.integers(0, 999, count) / 4).astype(dtype).tobytes() for count in [3, 0, 5]]
    expected = [tf.cast(tf.io.decode_raw(row, dtype), tf.float32).numpy().tolist() for row in rows]
    assert fed(floats, f"decode_raw(c, '{dtype}')", [*rows, None]) == [*expected, None]


def test_decode_raw_takes_the_inputs_type_and_whole_values(fed, floats):
    found = fed(floats, "decode_raw(c)", [b"abc", np.float32(1.5).tobytes()])
    assert found == [Reason("3 bytes are no whole number of float32"), [1.5]]


def test_cast_rounds_to_even_and_never_wraps(spark, fed, tmp_path):
    model, values = identity(tmp_path, [None], tf.int8), [0.5, 1.5, -2.5, -2.6, 126.7]
    assert fed(model, "cast(c)", values) == np.round(values).tolist()
    assert fed(model, "cast(c)", [127.5, float("nan")]) == [Reason("128"), Reason("NaN")]
    assert fed(model, "c", [0.5]) == [Reason("feed cast(...)")]
    df = frame(spark, "c decimal(5, 1)", [Decimal(str(value)) for value in values])
    assert column(model.predict(df, feed={"x": "cast(c)"})) == np.round(values).tolist()


def test_a_feed_that_cannot_work_shows_one_that_can(spark, mlp):
    schema = "a int, b float, c boolean, `d d` double, raw binary, text string"
    df, model = spark.createDataFrame([], schema), tfscore.load(mlp)
    for spec, words in [
        ("a", "feed concat(a, b, c, `d d`)"),
        ("raw", "decode_raw(raw, 'float32')"),
        ("cast(text)", "change the column's type in Spark"),
        ("concat(a, b, c)", "the shape [3], but the input takes [4]"),
        ("concat(a, b, c, text)", "cannot join strings and numbers: 'text' holds"),
        ("decode_raw(raw, 'float')", "The choices are: float32"),
    ]:
        with refused(words):
            model.predict(df, feed={"x": spec})
    with refused("x=concat(a, b, c, `d d`)"):
        model.predict(df)
