"""An input with no feed takes a record or a column only if nothing else could be meant."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tests.support.records import example, part_lines, write_records
from tests.support.scoring import Reason, column, frame, job_fails, model_of, outcomes, refused

pytestmark = pytest.mark.usefixtures("spark")
TEXTS = tf.TensorSpec([None], tf.string)
REVIEWS = ["good film", "bad", "not bad at all"]
FEATURES = {"review": tf.io.FixedLenFeature([], tf.string)}


def scores(model, source, out, **options):
    model.predict_files(source, out, shards=1, **options)
    return [json.loads(line)["y"] for line in part_lines(out)]


def test_a_text_model_is_not_given_serialized_examples(tmp_path):
    model = model_of(tmp_path, lambda text: {"y": tf.strings.length(text)}, text=TEXTS)
    lone = write_records(tmp_path / "lone", [example(review=text) for text in REVIEWS])
    assert scores(model, lone, tmp_path / "a") == [len(text) for text in REVIEWS]

    records = [example(review=text, title="t") for text in REVIEWS]
    both, lengths = write_records(tmp_path / "both", records), [len(each) for each in records]
    with refused("Nothing feeds the input 'text'", "text=_record", "review"):
        scores(model, both, tmp_path / "b")
    assert scores(model, both, tmp_path / "c", feed={"text": "_record"}) == lengths
    assert scores(model, both, tmp_path / "d", input_options={"recordType": "ByteArray"}) == lengths


@pytest.mark.parametrize(
    "parse",
    [
        tf.function(lambda x: tf.io.parse_example(x, FEATURES)["review"]),
        lambda x: tf.io.parse_sequence_example(x, FEATURES)[0]["review"],
        lambda x: tf.map_fn(lambda one: tf.io.parse_single_example(one, FEATURES)["review"], x),
    ],
    ids=["in a function", "as a sequence", "in a loop"],
)
def test_a_model_that_parses_takes_the_records(tmp_path, parse):
    model = model_of(tmp_path, lambda x: {"y": parse(x)}, x=TEXTS)
    records = write_records(tmp_path / "in", [example(review=text) for text in REVIEWS])
    assert scores(model, records, tmp_path / "out") == REVIEWS


def test_a_decoder_takes_the_only_feature(tmp_path):
    model = model_of(tmp_path, lambda x: {"y": tf.io.decode_raw(x, tf.uint8)}, x=TEXTS)
    records = write_records(tmp_path / "in", [example(pixels=b"ab")])
    assert scores(model, records, tmp_path / "out") == [[97, 98]]


@pytest.fixture(scope="module")
def wav():
    return tf.audio.encode_wav([[0.5]] * 4, 16000).numpy()


def test_an_input_of_unknown_rank_that_a_decoder_takes_gets_a_row_a_call(spark, tmp_path, wav):
    spec = tf.TensorSpec(None, tf.string)
    model = model_of(tmp_path, lambda x: {"y": tf.audio.decode_wav(x).audio[:, 0]}, x=spec)
    found = outcomes(model, frame(spark, "x binary", [b"broken", wav, wav]))
    assert found == [Reason("Header mismatch"), [0.5] * 4, [0.5] * 4]


def test_any_other_that_takes_no_batch_fails_the_job_and_names_unbatched(spark, tmp_path):
    spec, rows = tf.TensorSpec(None, tf.int32), [1, 2, 3]
    model = model_of(tmp_path, lambda x: {"y": tf.eye(3)[:, 0][: tf.ensure_shape(x, [])]}, x=spec)
    df = frame(spark, "x int", rows)
    with job_fails("declares no rank for 'x'", "x=unbatched(x)"):
        model.predict(df, on_error="skip").collect()
    found = column(model.predict(df, feed={"x": "unbatched(x)"}))
    assert found == [np.eye(3)[:count, 0].tolist() for count in rows]


def test_a_bad_first_row_of_unknown_rank_is_still_a_bad_row(spark, tmp_path):
    spec = tf.TensorSpec(None, tf.int32)
    model = model_of(tmp_path, lambda x: {"y": tf.gather([0, 10], x)}, x=spec)
    assert outcomes(model, frame(spark, "x int", [7, 1])) == [Reason("not in [0, 2)"), [10]]
    named = outcomes(model, frame(spark, "x int", [1, 0]), fetch={"y": 'label(y, ["a"])'})
    assert named == [Reason("class 10"), ["a"]]
