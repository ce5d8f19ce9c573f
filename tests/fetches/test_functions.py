"""The functions of a fetch, and the rules that keep one row's result from another's."""

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.models import export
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

pytestmark = pytest.mark.usefixtures("spark")


def fetched(model, spec, rows, **options):
    scored = model.predict_instances(np.asarray(rows).tolist(), fetch={"out": spec}, **options)
    return [row["out"] for row in scored]


def test_functions_over_the_last_axis_agree_with_numpy_and_tensorflow(tmp_path):
    model = identity(tmp_path, [None, 2, 5])
    rows = np.random.default_rng(0).integers(-3, 3, (40, 2, 5)).astype(np.float32) * 30
    assert fetched(model, "argmax(y)", rows) == rows.argmax(-1).tolist()
    np.testing.assert_allclose(fetched(model, "softmax(y)", rows), tf.nn.softmax(rows), atol=1e-6)
    np.testing.assert_allclose(fetched(model, "sigmoid(y)", rows), tf.sigmoid(rows), atol=1e-6)
    top = tf.math.top_k(rows.reshape(40, 10), 3)
    assert fetched(model, "top_k(reshape(y, -1), 3)", rows) == [
        {"indices": indices, "values": values}
        for indices, values in zip(top.indices.numpy().tolist(), top.values.numpy().tolist())
    ]


@pytest.mark.parametrize("dtype", [tf.float16, tf.float32, tf.float64])
def test_scores_that_hold_a_nan_give_no_class(spark, tmp_path, dtype):
    model, names = identity(tmp_path, [None, 2, 3], dtype), '["a", "b", "c"]'
    rows = np.random.default_rng(0).integers(-9, 9, (20, 2, 3)).astype(float)
    rows[0], rows[7, 1, 2], rows[8, 0, 0] = np.nan, np.nan, -np.inf
    df, best = frame(spark, "x array<array<double>>", rows.tolist()), rows.argmax(-1)
    for spec, expected in [
        ("argmax(y)", best.tolist()),
        (f"label(argmax(softmax(y)), {names})", np.array(["a", "b", "c"])[best].tolist()),
    ]:
        expected[0] = expected[7] = Reason("scores hold a NaN")
        assert outcomes(model, df, fetch={"y": spec}) == expected
    tops = outcomes(model, df, fetch={"y": f"label(top_k(y, 2), {names})"})
    assert [at for at, top in enumerate(tops) if isinstance(top, Reason)] == [0, 7]
    assert outcomes(model, df, fetch={"y": "argmax(at(y, 0))"})[7] == best[7, 0]
    with job_fails("scores hold a NaN"):
        model.predict(df, fetch={"y": "argmax(y)"}).collect()


def test_a_function_that_cannot_mean_anything_is_refused(tmp_path):
    model = identity(tmp_path, [None, 1])
    assert fetched(model, "squeeze(y)", [[2.0]]) == [2.0]
    for spec, words in [
        ("argmax(y)", "use sigmoid"),
        ("softmax(y)", "use sigmoid"),
        ("top_k(y, 2)", "2 of the 1 values"),
        ("reshape(y, 2)", "does not fill [2]"),
        ("binary(y)", "takes strings"),
        ("argmx(y)", "Did you mean 'argmax'"),
        ("squeeze(z)", "Unknown output 'z'"),
    ]:
        with refused(words):
            fetched(model, spec, [[2.0]])


def test_an_output_of_unknown_rank_is_a_flat_array(tmp_path):
    model = identity(tmp_path, None)
    assert fetched(model, "y", [[[1, 2], [3, 4]]] * 3) == [[1.0, 2.0, 3.0, 4.0]] * 3
    assert fetched(model, "reshape(y, 2, 1)", [[1, 2]]) == [[[1.0], [2.0]]]
    assert fetched(model, "argmax(y)", [[1, 2], [4, 3]]) == [1, 0]
    with refused("reshape(output"):
        fetched(model, "argmax(y)", [[[1, 2], [3, 4]]])


def test_a_tensor_proto_keeps_the_type_and_the_shape_of_a_row(tmp_path):
    rows = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    protos = fetched(identity(tmp_path, [None, 2, 3], tf.uint8), "tensor_proto(y)", rows)
    decoded = np.array([tf.io.parse_tensor(bytes(proto), tf.uint8) for proto in protos])
    np.testing.assert_array_equal(decoded, rows, strict=True)


def test_without_a_fetch_every_output_comes_sorted_and_a_clash_shows_the_rename(spark, tmp_path):
    model = model_of(tmp_path, lambda x: {"b": x + 1, "a": x + 2}, x=tf.TensorSpec([None]))
    assert model.predict(frame(spark, "x float", [1.0])).first().asDict() == {
        "x": 1,
        "a": 3,
        "b": 2,
    }
    with refused("already a column 'b'", "b_predicted=b"):
        model.predict(frame(spark, "x float, B int", [1.0], [1]))


def test_a_fixed_batch_is_filled_and_the_padding_dropped(spark, tmp_path):
    model = model_of(tmp_path, lambda x: {"y": x * 2}, x=tf.TensorSpec([4, 2]))
    rows = [[float(n), 1.0] for n in range(11)]
    scored = model.predict(frame(spark, "x array<float>", rows), batch_size=3)
    assert column(scored) == [[2 * n, 2.0] for n, _ in rows]


def test_inputs_with_no_batch_axis_run_one_row_a_call(tmp_path):
    scalar = model_of(tmp_path, lambda x: {"y": x + 1}, x=tf.TensorSpec([]))
    assert fetched(scalar, "y", [1, 2]) == [2.0, 3.0]
    whole = model_of(tmp_path, lambda x: {"y": tf.reduce_sum(x, 0)}, x=tf.TensorSpec([2, 2]))
    assert fetched(whole, "y", [[[1, 2], [3, 4]], [[0, 0], [1, 1]]]) == [[4.0, 6.0], [1.0, 1.0]]
    series = model_of(tmp_path, lambda x: {"y": tf.cumsum(x)}, x=tf.TensorSpec([None]))
    scored = series.predict_instances([[1, 2, 3], [5]], feed={"x": "unbatched(x)"})
    assert scored == [{"y": [1.0, 3.0, 6.0]}, {"y": [5.0]}]


def test_a_detectors_boxes_are_never_dealt_out_to_rows(spark, tmp_path):
    model = model_of(
        tmp_path, lambda x: {"y": tf.where(x > 0)[:, 1:]}, x=tf.TensorSpec([None, 2], tf.int32)
    )
    # Three rows have three boxes between them, so the sizes agree by chance.
    df = frame(spark, "x array<int>", [[1, 0], [0, 0], [1, 1]])
    with job_fails("'y'", "not the batch", "unbatched(y)"):
        model.predict(df, batch_size=3).collect()
    assert column(model.predict(df, fetch={"y": "unbatched(y)"})) == [[[0]], [], [[0], [1]]]


def test_an_output_that_is_declared_without_a_batch_axis_is_refused_on_the_driver(spark, tmp_path):
    model = model_of(tmp_path, lambda x: {"y": tf.reduce_sum(x, 0)}, x=tf.TensorSpec([None, 3]))
    with refused("'y'", "unbatched(y)"):
        model.predict(frame(spark, "x array<float>", [[1.0, 2.0, 3.0]] * 3))


def test_a_model_that_is_allowed_to_change_state_sees_each_row_once(tmp_path):
    seen = tf.Variable(0)

    def count(x):
        before = seen.assign_add(tf.size(x)) - tf.size(x)
        return {"y": before + tf.range(tf.size(x))}

    model = tfscore.load(
        export(tmp_path, count, [seen], x=tf.TensorSpec([None])), allow_random=True
    )
    assert fetched(model, "y", np.zeros(30), batch_size=8) == list(range(30))
