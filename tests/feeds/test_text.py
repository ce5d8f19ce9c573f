"""Ids must be those of Python's `tokenizers`, and results those of each text alone."""

import json

import numpy as np
import pytest
import tensorflow as tf
from tokenizers import Tokenizer

import tfscore
from tests.support.pretrained import embeddings
from tests.support.scoring import Reason, column, frame, outcomes, refused
from tests.support.texts import LONGEST, NAMES, PAD, echo, saved, sentences, train

pytestmark = pytest.mark.usefixtures("spark")

FEED = {"input_ids": "tokenize(text)"}
TEXTS = ["", " \t\n", "cafe\u0301 \x00 ☃ [SEP]", *sentences(40), " ".join(sentences(3000))]


def encoded(tokenizer, texts, longest=LONGEST, padded=None):
    """What `echo` should give."""
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.enable_truncation(longest)
    if padded:
        tokenizer.enable_padding(length=padded, pad_id=PAD)
    rows = [tokenizer.encode(*([text] if isinstance(text, str) else text)) for text in texts]
    parts = [(row.ids, row.attention_mask, row.type_ids) for row in rows]
    return [{f"{name}_": part for name, part in zip(NAMES, row)} for row in parts]


def score(model, texts, spec="tokenize(text)", **options):
    rows = [{"text": text} for text in texts]
    return model.predict_instances(rows, feed={"input_ids": spec}, **options)


@pytest.mark.parametrize("kind", ["WordPiece", "BPE", "Unigram"])
def test_ids_masks_and_types_equal_pythons(tmp_path, kind):
    tokenizer = train(kind)
    model = saved(tmp_path, tokenizer, echo)
    assert score(model, TEXTS) == encoded(tokenizer, TEXTS)
    assert score(model, TEXTS, "tokenize(text, 7)") == encoded(tokenizer, TEXTS, 7)

    pairs = list(zip(TEXTS, reversed(TEXTS)))
    rows = [{"a": a, "b": b} for a, b in pairs]
    found = model.predict_instances(rows, feed={"input_ids": "tokenize(a, b, 21)"})
    assert found == encoded(tokenizer, pairs, 21)


def test_text_is_cut_on_the_side_that_its_tokenizer_states(pieces, tmp_path):
    saved(tmp_path, pieces, echo)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"truncation_side": "left"}))
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 9}))
    model, python = tfscore.load(tmp_path), Tokenizer.from_str(pieces.to_str())
    python.enable_truncation(9, direction="left")
    pairs = list(zip(TEXTS, reversed(TEXTS)))
    rows = [{"a": a, "b": b} for a, b in pairs]
    for spec, count in [("tokenize(a)", 1), ("tokenize(a, b)", 2)]:
        found = model.predict_instances(rows, feed={"input_ids": spec})
        expected = [python.encode(*pair[:count]).ids for pair in pairs]
        assert [row["input_ids_"] for row in found] == expected


def test_a_fixed_length_is_filled_with_the_tokenizers_own_padding(pieces, echoing, tmp_path):
    expected = encoded(pieces, TEXTS, 12, padded=12)
    model = saved(tmp_path, pieces, echo, shape=[None, 12])
    assert score(model, TEXTS) == expected
    assert score(echoing, TEXTS, f"pad(tokenize(text, 12), {PAD}, 12)") == expected
    means = [
        row["y"]
        for row in score(model, TEXTS, "tokenize(text, 12)", fetch={"y": "mean_pool(input_ids_)"})
    ]
    ids = [row["input_ids_"] for row in encoded(pieces, TEXTS, 12)]
    np.testing.assert_allclose(means, [np.mean(row) for row in ids], rtol=1e-6)
    with refused("at most 12 tokens"):
        score(model, TEXTS, "tokenize(text, 13)")


def test_each_tower_is_pooled_without_its_own_padding(pieces, tmp_path):
    model = saved(tmp_path, pieces, echo, names=["a", "b"], shape=[None, LONGEST])
    feed = {key: f"tokenize({key})" for key in "ab"}
    fetch = {f"mean_{key}": f"mean_pool({key}_)" for key in "ab"}
    (row,) = model.predict_instances([{"a": "dead", "b": "the café"}], feed=feed, fetch=fetch)
    expected = [np.mean(pieces.encode(text).ids) for text in ["dead", "the café"]]
    np.testing.assert_allclose(list(row.values()), expected, rtol=1e-6)


def test_masks_can_be_named_and_need_no_length(pieces, echoing):
    functions = ["{}", "mask({})", "token_types({})"]
    for source, row in [("tokenize(text)", "the café"), ("text", pieces.encode("the café").ids)]:
        feed = {name: function.format(source) for name, function in zip(NAMES, functions)}
        found = echoing.predict_instances([{"text": row}], feed=feed)
        assert found == encoded(pieces, ["the café"])


def test_scores_depend_on_no_order_window_or_partitioning(spark, pretrained, conf):
    texts, model = sentences(120), tfscore.load(pretrained)
    expected = embeddings(pretrained, texts)
    df = frame(spark, "id int, text string", range(len(texts)), texts)
    options = {"feed": FEED, "fetch": {"y": "l2_normalize(mean_pool(last_hidden_state))"}}

    def check(df, **more):
        rows = sorted(model.predict(df, **options, **more).select("id", "y").collect())
        np.testing.assert_allclose([row.y for row in rows], expected, atol=1e-5)

    assert column(model.predict(df, **options), "id") == list(range(len(texts)))
    check(df)
    check(df.orderBy("text"), batch_size=64)
    check(df.repartition(5), batch_size=3)
    conf("spark.tfscore.limit.batchBytes", "2k")
    check(df)


def test_padding_is_shared_by_like_lengths_and_never_seen(spark, pieces, tmp_path):
    def attend(input_ids, attention_mask):
        x = tf.cast(input_ids, tf.float32)
        # Its size is the width of some calls, and is not declared.
        five = tf.tile(x[:, :1], [1, tf.minimum(5, 5 * tf.shape(x)[1])])
        pairs = x[:, None, :, None] + x[:, None, None, :] * tf.ones([1, 2, 1, 1])
        return {"five": five, "pairs": pairs, "sum": tf.reduce_sum(input_ids * attention_mask, 1)}

    model = saved(tmp_path / "model", pieces, attend, NAMES[:2])
    texts = [" ".join(["dead"] * count) for count in np.random.default_rng(0).permutation(30)]
    fetch = {"five": "five", "pairs": "pairs", "best": "argmax(pairs)", "sum": "sum"}

    for text, row in zip(texts, score(model, texts, fetch=fetch, batch_size=32)):
        ids = np.array(pieces.encode(text).ids)
        assert (row["five"], row["sum"]) == ([1] * 5, ids.sum())
        assert row["pairs"] == [(ids[:, None] + ids).tolist()] * 2
        assert row["best"] == [[ids.argmax()] * len(ids)] * 2

    df = frame(spark, "text string", texts)
    report = model.write(df, tmp_path / "out", feed=FEED, fetch=fetch, batch_size=32)
    assert report.batches < len(texts) / 2


@pytest.mark.parametrize("names", [NAMES[:1], NAMES[:2]], ids=["no mask", "mask ignored"])
def test_a_model_that_would_feel_padding_gets_none(pieces, tmp_path, names):
    def mean(input_ids, **mask):
        ones = sum(tf.reduce_sum(each, 1) for each in mask.values())
        return {"y": tf.reduce_mean(tf.cast(input_ids, tf.float32), 1) + tf.cast(ones, tf.float32)}

    model, texts = saved(tmp_path, pieces, mean, names), ["dead"] * 40 + sentences(100)
    ids = [row["input_ids_"] for row in encoded(pieces, texts)]
    expected = [np.mean(row) + len(row) * (len(names) - 1) for row in ids]
    np.testing.assert_allclose([row["y"] for row in score(model, texts)], expected, rtol=1e-6)


def test_nulls_bad_bytes_and_cut_texts_are_counted(spark, pieces, echoing, tmp_path):
    texts = [b"dead", None, b"caf\xe9", b"dead " * (LONGEST - 2), b"dead " * (LONGEST - 1)]
    df = frame(spark, "text binary", texts)
    found = outcomes(echoing, df, "input_ids_", feed=FEED)
    assert found[:3] == [pieces.encode("dead").ids, None, Reason("not UTF-8 from byte 3")]
    report = echoing.write(df, tmp_path / "out", feed=FEED, on_error="keep")
    assert (report.null_rows, report.failed_rows, report.truncated_rows) == (1, 1, 1)


@pytest.mark.parametrize("width", [None, 12], ids=["the folder's limit", "the input's length"])
def test_a_long_text_is_a_bad_row_unless_the_feed_cuts(spark, pieces, tmp_path, width):
    saved(tmp_path, pieces, echo, shape=[None, width])
    (tmp_path / "sentence_bert_config.json").unlink()
    if not width:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 12}))
    model, texts = tfscore.load(tmp_path), ["dead " * 10, "dead " * 11]
    df, cure = frame(spark, "`my text` string", texts), "tokenize(`my text`, 12)"
    expected = [row["input_ids_"] for row in encoded(pieces, texts, 12)]

    def ids(spec):
        return outcomes(model, df, "input_ids_", feed={"input_ids": spec})

    assert ids("tokenize(`my text`)") == [expected[0], Reason(f"feed {cure}")]
    assert ids(cure) == expected
    if not width:
        assert ids("truncate(tokenize(`my text`), 5)") == [row[:5] for row in expected]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", ["WordPiece", "Unigram"])
def test_endless_words_and_blanks_give_pythons_ids(tmp_path, kind, side):
    tokenizer = train(kind)
    saved(tmp_path, tokenizer, echo)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"truncation_side": side}))
    runs = ["a" * 30_000, "dead" * 8_000, " " * 30_000, "ж" * 30_000, "\x00 " * 15_000]
    texts = [f"the {run}[SEP] café {run} was" for run in runs] + [" ".join(["a" * 1500] * 20)]
    tokenizer.enable_truncation(LONGEST, direction=side)
    found = [row["input_ids_"] for row in score(tfscore.load(tmp_path), texts)]
    assert found == [tokenizer.encode(text).ids for text in texts]


def test_a_word_of_20_mb_is_one_token_and_megabytes_of_few_tokens_are_refused(
    spark, pieces, echoing
):
    texts = "repeat('a', 20000000) || ' dead', repeat('a' || repeat(' ', 900), 2000)"
    df = spark.sql(f"SELECT explode(array({texts})) text")
    found = outcomes(echoing, df, "input_ids_", feed={"input_ids": "tokenize(text, 3000)"})
    assert found == [pieces.encode("a" * 200 + " dead").ids, Reason("shorten it with")]


def test_the_longer_of_two_long_texts_gets_the_odd_token(pieces, echoing):
    # The one with more characters has fewer tokens.
    pairs = [
        ("battery " * 400, ". " * 401),
        (". " * 401, "battery " * 400),
        ("was " * 600,) * 2,
    ]
    rows = [{"a": a, "b": b} for a, b in pairs]
    found = echoing.predict_instances(rows, feed={"input_ids": "tokenize(a, b, 20)"})
    assert found == encoded(pieces, pairs, 20)


def test_a_feed_that_cannot_work_shows_one_that_can(spark, echoing):
    df = frame(spark, "id int, text string", [1], ["dead"])
    for spec, words in [
        ("text", "feed tokenize(text)"),
        ("tokenize(id)", "'id' is not"),
        ("tokenize(text, 2)", "no room beside 2 special tokens"),
        ("tokenize(text, text, text)", "Wrong arguments"),
        ("tokenize(my text)", "put backticks"),
        ('tokenize("my text")', "put backticks"),
    ]:
        with refused(words):
            echoing.predict(df, feed={"input_ids": spec})
    with refused("input_ids=tokenize(text)"):
        echoing.predict(df)
