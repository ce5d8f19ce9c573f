"""The functions of a feed, and how inputs find their columns."""

import json

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import json_format, text_format
from pyspark.ml.linalg import Vectors

import tfscore
from tests.support import records
from tests.support.scoring import Reason, column, frame, identity, model_of, outcomes, refused

pytestmark = pytest.mark.usefixtures("spark")


def fed(model, spec, rows):
    """What the identity `model` is given for each value of the column `c`, or why nothing."""
    scored = model.predict_instances(
        [{"c": row} for row in rows], feed={"x": spec}, on_error="keep"
    )
    return [Reason(row["_error"]) if row["_error"] else row["y"] for row in scored]


def test_reshape_states_a_shape_that_the_input_leaves_open(tmp_path):
    model = identity(tmp_path, [None, None, None], tf.int32)
    rows = [[1, 2, 3, 4], [1, 2], [1, 2, 3]]
    expected = [[[1, 2], [3, 4]], [[1, 2]], Reason("3 values do not fill [?, 2]")]
    assert fed(model, "reshape(c, -1, 2)", rows) == expected
    with refused("reshape(column"):
        fed(model, "c", rows)


def test_normalize_takes_a_list_over_the_last_axis_of_the_input(tmp_path):
    model = identity(tmp_path, [None, 2, 3])
    rows = np.arange(12).reshape(2, 6)
    expected = (rows.reshape(2, 2, 3) - [1, 2, 3]) / 4
    np.testing.assert_allclose(fed(model, "normalize(c, [1, 2, 3], 4)", rows.tolist()), expected)
    with refused("2 values for a last axis of 3"):
        fed(model, "normalize(c, [1, 2], 4)", rows.tolist())
    with refused("std of 0"):
        fed(model, "normalize(c, 1, 0)", rows.tolist())


def test_coalesce_gives_a_default_for_null(tmp_path):
    assert fed(identity(tmp_path, [None]), "coalesce(c, 0.5)", [1, None]) == [1.0, 0.5]
    assert fed(identity(tmp_path, [None]), "normalize(coalesce(c, 3), 1, 2)", [None]) == [1.0]
    strings = identity(tmp_path, [None], tf.string)
    assert fed(strings, "coalesce(c, 'n/a')", ["a", None]) == ["a", "n/a"]
    pairs = identity(tmp_path, [None, 2])
    assert fed(pairs, "coalesce(c, [8, 9])", [None, [1, 2]]) == [[8.0, 9.0], [1.0, 2.0]]


def test_a_bare_nan_is_a_value_only_where_a_value_stands(spark, tmp_path):
    floats, pairs = identity(tmp_path, [None]), identity(tmp_path, [None, 2])
    np.testing.assert_equal(fed(floats, "coalesce(c, NaN)", [1, None]), [1, np.nan])
    assert fed(floats, "coalesce(c, -Infinity)", [None, 0.5]) == [-np.inf, 0.5]
    np.testing.assert_equal(fed(pairs, "coalesce(c, [NaN, 2])", [None]), [[np.nan, 2]])
    np.testing.assert_equal(fed(pairs, "pad(c, nan)", [[3]]), [[3, np.nan]])
    df = frame(spark, "NaN float, c float", [7.0], [None])
    found = column(pairs.predict(df, feed={"x": "concat(coalesce(c, NaN), NaN)"}))
    np.testing.assert_equal(found, [[np.nan, 7]])
    with refused("NaN is not a quoted string"):
        fed(identity(tmp_path, [None], tf.string), "coalesce(c, NaN)", ["a"])


def test_pad_truncate_and_mask_prepare_tokens(tmp_path):
    model = identity(tmp_path, [None, 3], tf.int64)
    rows = [[7], [], [1, 2, 3, 4], None]
    too_long = Reason("its length 4 is more than 3")
    assert fed(model, "pad(c, -1)", rows) == [[7, -1, -1], [-1, -1, -1], too_long, None]
    assert fed(model, "pad(truncate(c), 0)", rows) == [[7, 0, 0], [0, 0, 0], [1, 2, 3], None]
    assert fed(model, "mask(c, 3)", rows) == [[1, 0, 0], [0, 0, 0], too_long, None]
    assert fed(model, "mask(truncate(c, 2))", rows) == [[1, 0, 0], [0, 0, 0], [1, 1, 0], None]
    with refused("declares no length"):
        fed(identity(tmp_path, [None, None], tf.int64), "pad(c, 0)", rows)


def test_rows_of_unequal_length_are_never_padded_and_keep_their_order(spark, tmp_path):
    model = model_of(
        tmp_path, lambda x: {"y": tf.reduce_mean(x, 1)}, x=tf.TensorSpec([None, None], tf.float64)
    )
    random = np.random.default_rng(3)
    rows = [random.normal(size=random.integers(1, 6)).tolist() for _ in range(300)]
    scored = model.predict(frame(spark, "x array<double>", rows), batch_size=16)
    np.testing.assert_allclose(column(scored), [np.mean(row) for row in rows])


def test_example_serializes_columns_and_leaves_nulls_out(spark, tmp_path):
    df = frame(spark, "n int, f array<float>, s string", [1, None], [[0.5, 2.0], None], ["é", "b"])
    model = identity(tmp_path, [None], tf.string)

    def examples(spec):
        scored = model.predict(df, feed={"x": spec}, fetch={"y": "binary(y)"})
        return [tf.train.Example.FromString(bytes(each)) for each in column(scored)]

    expected = [records.example(n=1, f=[0.5, 2.0], s="é"), records.example(s="b")]
    assert examples("example(*)") == [tf.train.Example.FromString(each) for each in expected]
    assert list(examples("example(n)")[0].features.feature) == ["n"]


WEIGHTS = np.array([1.0, 10.0, 100.0, 1000.0], np.float32)


def linear(sparse):
    return tf.sparse.sparse_dense_matmul(sparse, WEIGHTS[:, None])[:, 0]


def export_tf1(path, build):
    """Saves a TF1 graph; `build` returns its inputs and its outputs, which may be composite."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs = build()
        v1.saved_model.simple_save(session, str(path), inputs, outputs)
    return tfscore.load(path)


@pytest.fixture(scope="module", params=["coo", "flattened", "dense"])
def sparse_model(request, tmp_path_factory, spark):
    """A linear model over 4 features, and a function from a spec to its feeds."""
    folder = tmp_path_factory.mktemp("sparse")
    if request.param == "coo":

        def build():
            x = tf.compat.v1.sparse_placeholder(tf.float32, [None, 4])
            return {"x": x}, {"y": linear(x)}

        return export_tf1(folder / "model", build), lambda spec: {"x": spec}
    if request.param == "dense":
        model = model_of(
            folder, lambda x: {"y": tf.linalg.matvec(x, WEIGHTS)}, x=tf.TensorSpec([None, 4])
        )
        return model, lambda spec: {"x": spec}
    model = model_of(
        folder,
        lambda i, v, s: {"y": linear(tf.SparseTensor(i, v, s))},
        i=tf.TensorSpec([None, 2], tf.int64),
        v=tf.TensorSpec([None]),
        s=tf.TensorSpec([2], tf.int64),
    )
    return model, lambda x: {"i": f"indices({x})", "v": f"values({x})", "s": f"dense_shape({x})"}


def test_sparse_rows_are_sorted_and_checked(spark, sparse_model):
    model, feeds = sparse_model
    indices = [[3, 0], [], [1, 1], [4], [-1], [0, 1], [2]]
    values = [[2.0, 5.0], [], [1.0, 1.0], [1.0], [1.0], [1.0], [3.0]]
    df = frame(spark, "at array<int>, of array<double>", indices, values)
    assert outcomes(model, df, feed=feeds("sparse(at, of, 4)"), batch_size=8) == [
        2005.0,
        0.0,
        Reason("the index 1 is repeated"),
        Reason("the index 4 is outside the size 4"),
        Reason("the index -1 is outside"),
        Reason("2 indices and 1 values"),
        300.0,
    ]


def test_vectors_feed_a_sparse_input(spark, sparse_model):
    model, feeds = sparse_model
    rows = [(Vectors.sparse(4, [1, 3], [2.0, 3.0]),), (Vectors.dense([1.0, 0.0, 1.0, 0.0]),)]
    df = spark.createDataFrame(rows, ["features"]).coalesce(1)
    assert column(model.predict(df, feed=feeds("features"), batch_size=2)) == [3020.0, 101.0]


def test_null_and_empty_lists_give_a_sparse_input_no_entries(spark, tmp_path):
    def build():
        x = tf.compat.v1.sparse_placeholder(tf.string, [None, None])
        joined = tf.strings.reduce_join(tf.sparse.to_dense(x, ""), axis=1)
        return {"x": x}, {"y": joined, "same": tf.sparse.reorder(x)}

    model = export_tf1(tmp_path / "model", build)
    lists = frame(spark, "x array<string>", [["a", "b"], None, [], ["c"]])
    scored = model.predict(lists, batch_size=4).collect()
    assert [row.y for row in scored] == ["ab", "", "", "c"]
    assert [tuple(row.same) for row in scored[:2]] == [([0, 1], ["a", "b"]), ([], [])]
    assert column(model.predict(frame(spark, "x string", ["a", None]))) == ["a", ""]


def test_nested_lists_feed_a_ragged_input_and_come_back(spark, tmp_path):
    def build():
        x = tf.compat.v1.ragged.placeholder(tf.int32, ragged_rank=2, value_shape=[])
        return {"x": x}, {"y": x * 2}

    rows = [[[1], [2, 3]], [], None, [[], [4]]]
    df = frame(spark, "x array<array<int>>", rows)
    scored = export_tf1(tmp_path / "model", build).predict(df, batch_size=3)
    assert column(scored) == [[[2], [4, 6]], [], [], [[], [8]]]


def test_the_parts_of_a_flattened_ragged_input(tmp_path):
    model = model_of(
        tmp_path,
        lambda v, r: {"y": tf.reduce_sum(tf.RaggedTensor.from_row_splits(v, r), 1)},
        v=tf.TensorSpec([None], tf.int64),
        r=tf.TensorSpec([None], tf.int32),
    )
    rows = [{"c": [1, 2]}, {"c": None}, {"c": [5]}]
    scored = model.predict_instances(rows, feed={"v": "values(c)", "r": "row_splits(c)"})
    assert scored == [{"y": 3}, {"y": 0}, {"y": 5}]


def test_tensor_protos_are_decoded_in_every_form(tmp_path):
    repeated = tf.make_tensor_proto(1.5, tf.float16, [2, 2])
    content = tf.make_tensor_proto(np.array([[1, 2], [3, 4]], np.float16))
    resource = tf.make_tensor_proto(1.0)
    resource.dtype = tf.resource.as_datatype_enum
    protos = [repeated, content, tf.make_tensor_proto([1]), resource]
    rows = [proto.SerializeToString() for proto in protos] + [b"\xff\xff"]
    results = fed(identity(tmp_path, [None, 2, 2], tf.float16), "tensor_proto(c)", rows)
    assert results[:2] == [tf.make_ndarray(proto).tolist() for proto in protos[:2]]
    assert results[2:] == [Reason("is int32"), Reason("resource"), Reason("TensorProto")]


def test_a_constant_is_a_literal_or_a_tensor_proto(tmp_path):
    model = model_of(
        tmp_path, lambda x, k: {"y": x * k}, x=tf.TensorSpec([None, 2]), k=tf.TensorSpec([2])
    )
    proto = tf.make_tensor_proto([2.0, 3.0])
    forms = [
        json.dumps([2, 3]),
        json_format.MessageToJson(proto),
        text_format.MessageToString(proto),
    ]
    for form in forms:
        scored = model.predict_instances(
            [{"x": [1, 1]}, {"x": [2, 2]}], feed={"k": f"constant({form})"}
        )
        assert scored == [{"y": [2.0, 3.0]}, {"y": [4.0, 6.0]}]
    with refused("constant(5)", "the shape []"):
        model.predict_instances([{"x": [1, 1]}], feed={"k": "constant(5)"})


def test_inputs_bind_by_name_and_never_by_position(spark, tmp_path):
    spec = tf.TensorSpec([None])
    model = model_of(tmp_path, lambda a, b: {"y": a - b}, a=spec, b=spec)
    assert column(model.predict(frame(spark, "b float, a float", [1.0], [5.0]))) == [4.0]
    others = frame(spark, "left float, right float", [1.0], [5.0])
    with refused("Nothing feeds the input 'b' (float32 [?])", "left, right"):
        model.predict(others, feed={"a": "left"})
    with refused("Unknown column 'rigth'", "Did you mean 'right'"):
        model.predict(others, feed={"a": "left", "b": "rigth"})
    with refused("Unknown input 'c'", "a, b"):
        model.predict(others, feed={"c": "left"})
    with refused("Did you mean 'normalize'"):
        model.predict(others, feed={"a": "normalise(left, 0, 1)", "b": "right"})
