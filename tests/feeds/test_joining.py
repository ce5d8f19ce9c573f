"""`stack`, `concat` into several axes or into one text, quoted texts and `decode_base64`."""

import base64

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.images import decode, encode
from tests.support.pretrained import embeddings
from tests.support.scoring import Reason, column, frame, identity, model_of, refused

pytestmark = pytest.mark.usefixtures("spark")

SERIES = np.arange(12).reshape(3, 4)
ROW = dict(zip("abc", SERIES.tolist()))


def test_stack_puts_series_side_by_side(fed, tmp_path):
    window, expected = identity(tmp_path, [None, None, 3]), np.stack(SERIES, -1)
    rows = [{**ROW, "b": [1]}, ROW, {**ROW, "c": None}, {"a": [1], "b": [2], "c": [3]}]
    unlike = Reason("'a' has [4] and 'b' has [1]")
    assert fed(window, "stack(a, b, c)", rows) == [unlike, expected.tolist(), None, [[1, 2, 3]]]
    found = fed(window, "normalize(stack(a, b, c), [0, 4, 8], 2)", [ROW])
    assert found == [((expected - [0, 4, 8]) / 2).tolist()]

    longer, padded = identity(tmp_path, [None, 5, 2]), [[0, 4], [1, 5], [2, 6], [3, 7], [9, 9]]
    assert fed(longer, "pad(stack(a, b), 9)", [ROW]) == [padded]
    assert fed(longer, "stack(pad(a, 9), pad(b, 9))", [ROW]) == [padded]
    with refused("stack gives [steps, 3]", "[5, 2]"):
        fed(longer, "stack(a, b, c)", [ROW])
    with refused("'a' and 'n' are not nested alike"):
        fed(longer, "stack(a, n)", [{**ROW, "n": 1}])


@pytest.mark.parametrize("shape", [[4, 3], [None, 3], [4, 3, 1], [3, 3], [None, None], [2, 6]])
def test_concat_never_guesses_the_order_of_axes(fed, tmp_path, shape):
    model = identity(tmp_path, [None, *shape])
    for spec in ["concat(a, b, c)", "normalize(cast(concat(a, b, c)), 0, 1)"]:
        with refused("write stack in place of concat", "reshape(concat(...)"):
            fed(model, spec, [ROW])


def test_concat_fills_several_axes_where_the_order_is_plain(fed, tmp_path):
    by_series, by_step = identity(tmp_path, [None, 3, 4]), identity(tmp_path, [None, 4, 3])
    rows = [ROW, {**ROW, "a": [0] * 5, "b": [0] * 3}]
    assert fed(by_series, "concat(a, b, c)", rows) == [SERIES.tolist(), Reason("differ in shape")]
    assert fed(by_step, "reshape(concat(a, b, c), 4, 3)", [ROW]) == [SERIES.reshape(4, 3).tolist()]
    square = identity(tmp_path, [None, 2, 2])
    assert fed(square, "concat(a, b, b, a)", [{"a": 1, "b": 2}]) == [[[1, 2], [2, 1]]]
    assert fed(identity(tmp_path, [None, 8, 1]), "concat(a, b)", [ROW]) == [[[n] for n in range(8)]]


def test_concat_gives_one_text_where_one_is_taken(fed, tmp_path):
    one, two = (identity(tmp_path, shape, tf.string) for shape in [[None], [None, 2]])
    rows = [{"a": "é", "b": "x"}, {"a": None, "b": "x"}]
    assert fed(one, "concat('it''s ', a, \"\\n\", b)", rows) == ["it's é\nx", None]
    assert fed(one, "concat(coalesce(a, ''), b)", rows) == ["éx", "x"]
    assert fed(two, "concat('q', b)", rows) == [["q", "x"]] * 2
    assert fed(two, "concat(concat('q: ', a), b)", rows) == [["q: é", "x"], None]
    text = tf.TensorSpec([None], tf.string)
    both = model_of(tmp_path, lambda x, b: {"y": x + b}, x=text, b=text)
    assert fed(both, "'same '", rows) == ["same x"] * 2
    with refused("No feed reads a column"):
        fed(one, "'same'", rows)
    with refused("concat takes one string", "'n' is not"):
        fed(one, "concat('a', n)", [{"n": 1}])
    with refused("the same text in every row", "write a;"):
        fed(one, "'a'", rows)


def test_a_quoted_text_is_tokenized_like_a_column(spark, pretrained):
    model, texts = tfscore.load(pretrained), ["the battery", "was dead"]
    df = frame(spark, "body string, question string", texts, ["too small"] * 2)

    def embedded(spec):
        fetch = {"y": "l2_normalize(mean_pool(last_hidden_state))"}
        return column(model.predict(df, feed={"input_ids": spec}, fetch=fetch))

    expected = embeddings(pretrained, [f"too small: {text}" for text in texts])
    np.testing.assert_allclose(
        embedded("tokenize(concat('too small: ', body))"), expected, atol=1e-5
    )
    assert embedded("tokenize('too small', body)") == embedded("tokenize(question, body)")


def test_decode_base64_reads_what_python_spark_and_tensorflow_write(spark, fed, tmp_path):
    model = model_of(
        tmp_path, lambda x: {"y": tf.io.encode_base64(x)}, x=tf.TensorSpec([None], tf.string)
    )
    data = np.random.default_rng(0).bytes(200)
    web_safe = tf.io.encode_base64(data).numpy().decode()
    (of_spark,) = frame(spark, "c binary", [data]).selectExpr("base64(c)").first()
    texts = [base64.b64encode(data).decode(), of_spark, web_safe, "", None, "no, it is not"]
    expected = [web_safe] * 3 + ["", None, Reason("not base64")]
    assert fed(model, "decode_base64(c)", texts) == expected

    image, pixels = (
        encode(np.random.default_rng(0), size=(2, 2)),
        identity(tmp_path, [None, 2, 2, 3]),
    )
    text = base64.b64encode(image).decode()
    assert fed(pixels, "resize(decode_image(decode_base64(c)))", [text]) == [decode(image).tolist()]
