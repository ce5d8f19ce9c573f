"""Every column type reaches the model unchanged, or its row is an error."""

import math
from decimal import Decimal

import numpy as np
import pytest
import tensorflow as tf
from pyspark.ml import linalg as ml
from pyspark.mllib import linalg as mllib

import tfscore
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

pytestmark = pytest.mark.usefixtures("spark", "route_in_test_all")

SPARK_TYPES = {
    tf.bool: "boolean",
    tf.int8: "tinyint",
    tf.uint8: "smallint",
    tf.int16: "smallint",
    tf.uint16: "int",
    tf.int32: "int",
    tf.uint32: "bigint",
    tf.int64: "bigint",
    tf.uint64: "decimal(20,0)",
    tf.float16: "float",
    tf.bfloat16: "float",
    tf.float32: "float",
    tf.float64: "double",
    tf.string: "binary",
}


def random_values(random, dtype, shape):
    if dtype == tf.string:
        items = [random.bytes(random.integers(0, 40)) for _ in range(math.prod(shape))]
        return np.array(items, object).reshape(shape)
    if dtype == tf.bool:
        return random.random(shape) < 0.5
    if dtype.is_floating:
        return tf.cast(random.normal(0, 100, shape), dtype).numpy().astype(np.float64)
    values = random.integers(dtype.min, dtype.max, shape, dtype.as_numpy_dtype, endpoint=True)
    return np.vectorize(Decimal, [object])(values.astype(object)) if dtype == tf.uint64 else values


@pytest.mark.parametrize("dtype", SPARK_TYPES, ids=lambda dtype: dtype.name)
def test_random_shapes_and_batch_sizes_come_back_unchanged(spark, tmp_path, dtype):
    random = np.random.default_rng(dtype.as_datatype_enum)
    for rank in random.permutation(4)[:2]:
        sizes = [int(size) for size in random.integers(1, 4, rank)]
        declared = [None if random.random() < 0.5 else size for size in sizes]
        rows = []
        for _ in range(random.integers(20, 60)):
            shape = [size or int(random.integers(1, 3)) for size in declared]
            value = random_values(random, dtype, [1, *shape]).tolist()[0]
            rows.append(None if random.random() < 0.2 else value)
        spark_type = "array<" * rank + SPARK_TYPES[dtype] + ">" * rank
        batch = int(random.integers(2, 6)) if random.random() < 0.3 and None in declared else None
        scored = identity(tmp_path, [batch, *declared], dtype).predict(
            frame(spark, f"x {spark_type}", rows),
            fetch={"y": "binary(y)" if dtype == tf.string else "y"},
            batch_size=int(random.integers(1, 20)),
        )
        assert scored.schema["y"].dataType.simpleString() == spark_type
        assert column(scored) == rows


def test_int64_stays_exact_beside_a_null(spark, tmp_path):
    values = [2**63 - 1, None, -(2**63), 2**53 + 1]
    model = identity(tmp_path, [None], tf.int64)
    assert column(model.predict(frame(spark, "x long", values))) == values


@pytest.mark.parametrize(
    ("spark_type", "dtype", "values", "expected"),
    [
        ("long", tf.uint8, [255, 256, -1], [255, Reason("hold 256"), Reason("hold -1")]),
        ("double", tf.int32, [3.0, 0.5, math.nan], [3, Reason("0.5"), Reason("NaN")]),
        ("double", tf.int64, [-(2.0**63), 2.0**63], [-(2**63), Reason("int64 cannot hold")]),
        ("long", tf.float32, [2**40, 2**24 + 1], [2.0**40, Reason("cast the column to double")]),
        ("double", tf.float32, [0.1, 1e300], [float(np.float32(0.1)), Reason("cannot hold")]),
        ("float", tf.float16, [math.inf, 1e6], [math.inf, Reason("float16 cannot hold")]),
        ("decimal(9,2)", tf.int32, [Decimal("7.00"), Decimal("7.25")], [7, Reason("7.25")]),
        ("decimal(9,2)", tf.float64, [Decimal("0.10")], [0.1]),
        ("int", tf.bool, [0, 1, 2], [False, True, Reason("bool cannot hold 2")]),
        ("boolean", tf.float32, [True, False], [1.0, 0.0]),
    ],
)
def test_a_value_is_cast_only_if_it_fits(spark, tmp_path, spark_type, dtype, values, expected):
    df = frame(spark, f"x {spark_type}", values)
    assert outcomes(identity(tmp_path, [None], dtype), df) == expected


def test_complex_numbers_are_pairs(spark, tmp_path):
    model = model_of(tmp_path, lambda x: {"y": x * x}, x=tf.TensorSpec([None], tf.complex64))
    df = frame(spark, "x array<float>", [[0.0, 1.0], [1.0, 2.0]])
    assert column(model.predict(df)) == [[-1.0, 0.0], [-3.0, 4.0]]


def test_strings_and_numbers_never_turn_into_each_other(spark, tmp_path):
    df = frame(spark, "text string, number int, day date", ["1"], [1], [None])
    with refused("text", "float32", "never become numbers"):
        identity(tmp_path, [None]).predict(df, feed={"x": "text"})
    with refused("'day' is date"):
        identity(tmp_path, [None]).predict(df, feed={"x": "day"})
    with refused("number", "example(...)"):
        identity(tmp_path, [None], tf.string).predict(df, feed={"x": "number"})


def test_a_string_output_that_is_not_text_points_to_binary(spark, tmp_path):
    df = frame(spark, "x binary", ["é".encode(), b"\xff\x00\xd8"])
    assert outcomes(identity(tmp_path, [None], tf.string), df) == ["é", Reason("binary(y)")]


def test_a_flat_array_is_reshaped_and_a_nested_one_must_match(spark, tmp_path):
    model = identity(tmp_path, [None, 2, 3], tf.int32)
    matrix = [[1, 2, 3], [4, 5, 6]]
    flat = frame(spark, "x array<int>", [[1, 2, 3, 4, 5, 6], [1, 2], [1, 2, 3, None, 5, 6], None])
    assert outcomes(model, flat) == [matrix, Reason("has 2 values"), Reason("a null"), None]
    rows = [matrix, [[1, 2], [3, 4], [5, 6]], [[1, 2], [3, 4, 5, 6]], [[1, 2, 3], None]]
    assert outcomes(model, frame(spark, "x array<array<int>>", rows)) == [
        matrix,
        Reason("the shape [3, 2]"),
        Reason("differ in length"),
        Reason("a null"),
    ]
    with refused("one value", "[2, 3]"):
        model.predict(frame(spark, "x int", [1]))


def test_a_bad_row_stops_the_job_and_is_named(spark, tmp_path):
    df = frame(spark, "v array<float>", [[1.0, 2.0]] * 50 + [[1.0]])
    with job_fails("Row 50 of partition 0", "feeding v to 'x'", "1 values", "on_error"):
        identity(tmp_path, [None, 2]).predict(df).collect()


def test_nested_fields_are_fed_and_a_null_struct_is_a_null_row(spark, tmp_path):
    model = identity(tmp_path, [None])
    schema = "a struct<`b c`: struct<d: float>>, `a.z` float"
    df = frame(spark, schema, [((1.0,),), (None,), None], [7.0, 8.0, 9.0])
    assert column(model.predict(df, feed={"x": "a.`b c`.d"})) == [1.0, None, None]
    assert column(model.predict(df, feed={"x": "a.z"})) == [7.0, 8.0, 9.0]


@pytest.mark.parametrize("linalg", [ml, mllib], ids=["ml", "mllib"])
def test_dense_and_sparse_vectors_feed_a_dense_input(spark, tmp_path, linalg):
    vectors = [
        linalg.Vectors.dense([1.0, 2.0, 3.0]),
        linalg.Vectors.sparse(3, [1], [5.0]),
        None,
        linalg.Vectors.sparse(4, [], []),
    ]
    df = spark.createDataFrame([(vector,) for vector in vectors], ["x"]).coalesce(1)
    expected = [[1.0, 2.0, 3.0], [0.0, 5.0, 0.0], None, Reason("has 4 values")]
    model = identity(tmp_path, [None, 3])
    assert outcomes(model, df) == expected
    assert column(model.predict(df.limit(1), fetch={"y": "vector(y)"})) == [
        ml.Vectors.dense([1.0, 2.0, 3.0])
    ]


def test_instances_take_dicts_bare_values_and_bytes(tmp_path):
    numbers, strings = identity(tmp_path, [None, 2]), identity(tmp_path, [None], tf.string)
    assert numbers.predict_instances([{"x": [1, 2.5]}, {"x": None}]) == [
        {"y": [1.0, 2.5]},
        {"y": None},
    ]
    assert numbers.predict_instances([[1, math.inf]]) == [{"y": [1.0, math.inf]}]
    assert numbers.predict_instances([]) == []
    scored = strings.predict_instances([{"b64": "/wA="}, b"\xfe", "a"], fetch={"y": "binary(y)"})
    assert scored == [{"y": b"\xff\x00"}, {"y": b"\xfe"}, {"y": b"a"}]
    with pytest.raises(tfscore.TfScoreError, match=r"Instance 1: .*3 values"):
        numbers.predict_instances([[1, 2], [1, 2, 3]])
    assert numbers.predict_instances([[1], [1, 2]], on_error="skip") == [{"y": [1.0, 2.0]}]
