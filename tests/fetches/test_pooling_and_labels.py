"""The fetches that make embeddings and names."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.records import part_lines
from tests.support.scoring import Reason, column, frame, identity, model_of, outcomes, refused

pytestmark = pytest.mark.usefixtures("spark")


def fetched(model, spec, rows):
    scored = model.predict_instances([{"x": row} for row in rows], fetch={"out": spec})
    return [row["out"] for row in scored]


@pytest.fixture(scope="module")
def scores(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("scores"), [None, 3])


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.int32])
def test_pooling_agrees_with_tensorflow_on_rows_of_any_length(tmp_path, dtype):
    model, random = identity(tmp_path, [None, None, 4], dtype), np.random.default_rng(0)
    rows = [random.integers(-9, 9, (random.integers(2, 7), 4)).tolist() for _ in range(30)]
    assert fetched(model, "at(y, 1)", rows) == [row[1] for row in rows]
    assert fetched(model, "at(at(y, -1), 3)", rows) == [row[-1][3] for row in rows]
    means = np.stack([np.mean(row, axis=0) for row in rows])
    np.testing.assert_allclose(fetched(model, "mean_pool(y)", rows), means, atol=1e-6)
    found = fetched(model, "l2_normalize(mean_pool(y))", rows)
    np.testing.assert_allclose(found, tf.math.l2_normalize(means, -1), atol=1e-6)


def test_unit_length_holds_at_any_scale_and_zeros_stay(scores):
    rows = [[0, 0, 0], [3e-30, 0, 4e-30], [3e30, 0, -4e30]]
    expected = [[0, 0, 0], [0.6, 0, 0.8], [0.6, 0, -0.8]]
    np.testing.assert_allclose(fetched(scores, "l2_normalize(y)", rows), expected, atol=1e-6)


def test_padding_that_a_feed_added_is_left_out(spark, tmp_path):
    df = frame(spark, "v array<float>", [[1.0, 2.0], [4.0], [1.0, 2.0, 3.0, 6.0], []])
    model, feed = identity(tmp_path, [None, None]), {"x": "pad(v, 100, 4)"}
    means = outcomes(model, df, feed=feed, fetch={"y": "mean_pool(y)"})
    assert means == [1.5, 4, 3, Reason("no mean")]
    lasts = outcomes(model, df, feed=feed, fetch={"y": "at(y, -1)"})
    assert lasts == [2, 4, 6, Reason("item -1 of an output of 0")]


def test_a_row_that_lacks_the_item_or_the_name_is_a_bad_row(spark, tmp_path):
    model = identity(tmp_path, [None, None], tf.int64)
    df = frame(spark, "x array<long>", [[0, 1], [0], [0, 2], [0, -1], [1, 0]])
    found = outcomes(model, df, fetch={"y": 'label(at(y, 1), ["no", "yes"])'})
    assert found == ["yes", Reason("item 1"), Reason("class 2"), Reason("class -1"), "no"]


def test_names_come_from_a_list_or_a_file(spark, scores, tmp_path):
    (tmp_path / "it's.txt").write_bytes("\ufeffsea lion\r\ncafé\r\n007\r\n\r\n".encode())
    rows = [[1.0, 3.0, 2.0], [5.0, 0.0, 4.0]]
    assert fetched(scores, 'label(argmax(y), ["a", "b", "c"])', rows) == ["b", "a"]
    spec = f"label(top_k(y, 2), '{tmp_path}/it''s.txt')"
    scored = scores.predict(frame(spark, "x array<float>", rows), fetch={"y": spec})
    (tmp_path / "it's.txt").unlink()
    assert [top.asDict() for top in column(scored)] == [
        {"indices": [1, 2], "values": [3, 2], "labels": ["café", "007"]},
        {"indices": [0, 2], "values": [5, 4], "labels": ["sea lion", "007"]},
    ]


def test_a_fetch_that_cannot_work_is_refused(scores, tmp_path):
    for spec, words in [
        ('label(argmax(y), ["background", "a", "b", "c"])', "4 names for 3 classes"),
        ('label(top_k(y, 1), ["a", "b"])', "2 names for 3 classes"),
        ('label(y, ["a", "b", "c"])', "label(argmax(output))"),
        ("label(argmax(y), [1, 2, 3])", "Wrong arguments"),
        ("label(argmax(y))", "No config.json beside the model"),
        (f"label(argmax(y), '{tmp_path}')", "no file of names"),
        ("at(y, 3)", "item 3 of 3"),
        ("at(y, 0.5)", "at(output, 0)"),
        ("mean_pool(at(y, 0))", "a row is one value"),
        ("l2_normalize(mean_pool(y))", "only one"),
    ]:
        with refused(words):
            fetched(scores, spec, [[1, 2, 3]])
    with refused("2 names for 3 classes"):
        fetched(identity(tmp_path, [None, None]), 'label(argmax(y), ["a", "b"])', [[1, 2, 0]])


def test_a_job_does_not_resume_with_other_names(scores, tmp_path):
    (tmp_path / "in.json").write_text('{"x": [1, 3, 2]}')
    fetch = {"y": f"label(argmax(y), '{tmp_path}/names')"}

    def run(names):
        (tmp_path / "names").write_text(names)
        return scores.predict_files(
            tmp_path / "in.json", tmp_path / "out", fetch=fetch, mode="resume"
        )

    run("a\nb\nc")
    assert [json.loads(line) for line in part_lines(tmp_path / "out")] == [{"y": "b"}]
    assert run("a\r\nb\r\nc\r\n").resumed_parts == 1
    with pytest.raises(tfscore.TfScoreError, match="labels was"):
        run("c\nd\na")


@pytest.mark.parametrize(
    ("key", "name", "dtype"),
    [
        ("attention_mask", "attention_mask", tf.int32),
        ("padding_mask", "m", tf.bool),
        ("input_2", "attention_mask", tf.float32),
    ],
)
def test_a_mask_from_a_column_is_obeyed_as_keras_obeys_it(spark, tmp_path, key, name, dtype):
    random = np.random.default_rng(0)
    x = random.normal(size=(4, 5, 3)).astype("float32")
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1], [0, 1, 0, 1, 0]])

    def encode(x, **masks):
        return {"y": x + 0 * tf.cast(masks[key], tf.float32)[..., None]}

    specs = {"x": tf.TensorSpec([None, None, 3]), key: tf.TensorSpec([None, None], dtype)}
    rows = [{"x": one.tolist(), name: own.tolist()} for one, own in zip(x, mask)]
    fetch = {"mean": "mean_pool(y)", "first": "at(y, 0)", "last": "at(y, -1)"}
    found = model_of(tmp_path, encode, **specs).predict_instances(
        rows, feed={key: name}, fetch=fetch
    )

    means = keras.layers.GlobalAveragePooling1D()(x, mask=mask == 1)
    np.testing.assert_allclose([row["mean"] for row in found], means, atol=1e-6)
    for row, one, own in zip(found, x, mask):
        np.testing.assert_allclose([row["first"], row["last"]], one[own == 1][[0, -1]], rtol=1e-6)


def test_each_tower_is_pooled_by_its_own_mask(tmp_path):
    def towers(**inputs):
        masked = {side: inputs[side] * inputs[f"{side}_attention_mask"] for side in "ab"}
        return {f"{side}_out": value for side, value in masked.items()}

    row = {
        "a": [2, 4, 9],
        "a_attention_mask": [1, 1, 0],
        "b": [5, 9, 9],
        "b_attention_mask": [1, 0, 0],
    }
    model = model_of(tmp_path, towers, **dict.fromkeys(row, tf.TensorSpec([None, 3])))
    fetch = {f"{side}_mean": f"mean_pool({side}_out)" for side in "ab"}
    assert model.predict_instances([row], fetch=fetch) == [{"a_mean": 3, "b_mean": 5}]


def test_two_masks_that_differ_leave_the_padding_in_doubt(spark, tmp_path):
    def decode(x, attention_mask, decoder_attention_mask):
        return {"y": x + 0 * attention_mask * decoder_attention_mask}

    names = ["x", "attention_mask", "decoder_attention_mask"]
    model = model_of(tmp_path, decode, **dict.fromkeys(names, tf.TensorSpec([None, 3])))
    schema = ", ".join(f"{name} array<int>" for name in names)
    df = frame(spark, schema, [[1, 3, 50]] * 2, [[1, 1, 0], [1, 1, 1]], [[1, 1, 0]] * 2)
    assert outcomes(model, df, fetch={"y": "mean_pool(y)"}) == [2, Reason("which differ")]
