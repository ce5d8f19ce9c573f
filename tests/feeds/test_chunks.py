"""Windows and spans must be those of Python's `tokenizers` with a stride, on the whole text."""

import json

import fastavro
import numpy as np
import pytest
import tensorflow as tf
from tokenizers import Tokenizer, normalizers, processors

import tfscore
from tests.support import ROOT
from tests.support.commands import cli
from tests.support.pretrained import embeddings
from tests.support.records import part_lines, parts, read_records
from tests.support.scoring import Reason, column, frame, job_fails, outcomes, refused
from tests.support.texts import LONGEST, NAMES, PAD, echo, saved, sentences, train

pytestmark = pytest.mark.usefixtures("spark")

FEED = {"input_ids": "chunks(text, 16, 3)"}
FETCH = {"ids": "input_ids_", "spans": "_chunks"}
TEXTS = ["", " \t\n", " cafe\u0301 \x00 ☃ [SEP] ", *sentences(30), " ".join(sentences(300))]


def windows(tokenizer, text, length=16, overlap=3):
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.enable_truncation(length, stride=overlap)
    first = tokenizer.encode(text)
    return [first, *first.overflowing]


def span(window):
    own = window.offsets[1:-1] or [(0, 0)]
    return {"start": own[0][0], "end": own[-1][1]}


def expected(tokenizer, text, *sizes):
    """What `FETCH` should give."""
    found = windows(tokenizer, text, *sizes)
    return {"ids": [window.ids for window in found], "spans": [span(window) for window in found]}


def score(model, texts, spec=FEED["input_ids"], fetch=FETCH, **options):
    rows = [{"text": text} for text in texts]
    return model.predict_instances(rows, feed={"input_ids": spec}, fetch=fetch, **options)


def dicts(df):
    return [row.asDict(recursive=True) for row in df.collect()]


def of_kind(kind):
    if kind == "BPE with trimmed offsets":
        tokenizer = train("BPE")
        tokenizer.post_processor = processors.RobertaProcessing(
            ("[SEP]", 2), ("[CLS]", 1), add_prefix_space=False
        )
    elif kind == "Unigram with no words":
        tokenizer = train("Unigram")
        tokenizer.pre_tokenizer = None
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marks)
    else:
        tokenizer = train(kind)
    return tokenizer


@pytest.mark.parametrize(
    "kind", ["WordPiece", "BPE", "Unigram", "BPE with trimmed offsets", "Unigram with no words"]
)
def test_windows_and_spans_equal_pythons(tmp_path, kind):
    tokenizer = of_kind(kind)
    model = saved(tmp_path, tokenizer, echo)
    for sizes in [(16, 3), (3, 0), (7, 4)]:
        found = score(model, TEXTS, f"chunks(text, {sizes[0]}, {sizes[1]})")
        assert found == [expected(tokenizer, text, *sizes) for text in TEXTS]

    # Each of these is tokenized in several pieces.
    prose = " ".join(sentences(2000))
    runs = ["a" * 20_000, " " * 70_000, "3" * 9_001, "東京" * 15_000, "🍮" * 9_000, "[SEP]" * 8_000]
    long = [prose, prose.replace(" ", ""), *(f"{prose[:25_000]} {run} the end" for run in runs)]
    for text, row in zip(long, score(model, long, f"chunks(text, {LONGEST}, 5)")):
        assert row == expected(tokenizer, text, LONGEST, 5)


def test_masks_and_types_go_with_the_windows(pieces, echoing, tmp_path):
    fixed = saved(tmp_path, pieces, echo, shape=[None, 20])
    for model, width in (echoing, 0), (fixed, 20):
        for text, row in zip(TEXTS, score(model, TEXTS, fetch=None)):
            found = windows(pieces, text)
            for window in found:
                window.pad(width, pad_id=PAD)
            parts = zip(*[(each.ids, each.attention_mask, each.type_ids) for each in found])
            assert row == {f"{name}_": list(part) for name, part in zip(NAMES, parts)}
    fetch = {"mean": "mean_pool(input_ids_)", "last": "at(input_ids_, -2)"}
    for text, row in zip(TEXTS, score(echoing, TEXTS, fetch=fetch)):
        ids = expected(pieces, text)["ids"]
        np.testing.assert_allclose(row["mean"], [np.mean(each) for each in ids], rtol=1e-6)
        assert row["last"] == [each[-2] for each in ids]


def test_a_prefix_or_a_prompt_is_in_every_window_and_moves_no_span(pieces, echoing, tmp_path):
    def prefixed(prefix):
        ids = pieces.encode(prefix, add_special_tokens=False).ids
        rows = [expected(pieces, text, 16 - len(ids), 3) for text in TEXTS]
        return [{**row, "ids": [[1, *ids, *each[1:]] for each in row["ids"]]} for row in rows]

    own = "chunks(concat('café', ': ', text), 16, 3)"
    assert score(echoing, TEXTS, own) == prefixed("café: ")
    saved(tmp_path, pieces, echo)
    prompts = {"prompts": {"doc": "the 東京 "}, "default_prompt_name": "doc"}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    prompted = tfscore.load(tmp_path)
    assert score(prompted, TEXTS) == prefixed("the 東京 ")
    assert score(prompted, TEXTS, own) == prefixed("café: ")


@pytest.mark.parametrize(("kind", "space"), [("BPE", " "), ("Unigram", "")])
def test_the_space_after_a_prefix_goes_with_the_first_word(tmp_path, kind, space):
    tokenizer, text = train(kind), TEXTS[-1]
    (row,) = score(saved(tmp_path, tokenizer, echo), [text], "chunks(concat('was: ', text), 16, 3)")
    assert row["ids"][0] == windows(tokenizer, f"was: {text}")[0].ids
    prefix = tokenizer.encode("was:", add_special_tokens=False).ids
    alone = expected(tokenizer, space + text, 16 - len(prefix), 3)
    assert row["ids"] == [[1, *prefix, *ids[1:]] for ids in alone["ids"]]
    shifted = [{end: max(at - len(space), 0) for end, at in of.items()} for of in alone["spans"]]
    assert row["spans"] == shifted


def test_the_manuals_example_embeds_each_passage(spark, pretrained, conf):
    page = (ROOT / "docs/text.md").read_text().split("## Long documents")[1]
    example = page.split("```python")[1].split("```")[0].replace("256, 32", "12, 0")
    texts = [" ".join(["the"] * count) for count in (3, 10, 11, 95)]
    documents = frame(spark, "id int, body string", range(len(texts)), texts)
    names = {"encoder": tfscore.load(pretrained), "documents": documents}
    for batch_bytes in "32m", "1k":
        conf("spark.tfscore.limit.batchBytes", batch_bytes)
        exec(example, names)
        rows = names["passages"].collect()
        passages = [row.passage for row in rows]
        assert " ".join(passages) == " ".join(texts)
        assert [row.id for row in rows] == [0, 1, 2, 2] + [3] * 10
        vectors = [row.vector for row in rows]
        np.testing.assert_allclose(vectors, embeddings(pretrained, passages), atol=1e-5)


def test_every_kind_of_fetch_becomes_an_array(spark, pieces, tmp_path, route):
    def ends(input_ids):
        return {"y": tf.cast(tf.stack([input_ids[:, 1], input_ids[:, -2]], 1), tf.float32)}

    model = saved(tmp_path, pieces, ends, NAMES[:1])
    fetch = {
        "name": 'label(argmax(y), ["first", "last"])',
        "spans": "_chunks",
        "version": "_model_version",
        "top": "top_k(y, 1)",
        "vector": "vector(y)",
    }
    scored = model.predict(frame(spark, "text string", [*TEXTS, None]), feed=FEED, fetch=fetch)
    assert scored.dtypes[1:] == [
        ("name", "array<string>"),
        ("spans", "array<struct<start:int,end:int>>"),
        ("version", "bigint"),
        ("top", "array<struct<indices:array<bigint>,values:array<float>>>"),
        ("vector", "array<vector>"),
    ]
    *rows, null = scored.collect()
    assert set(null) == {None}
    for row in rows:
        y = [[window.ids[1], window.ids[-2]] for window in windows(pieces, row.text)]
        assert [list(each) for each in row.vector] == y
        assert [each.values for each in row.top] == [[max(each)] for each in y]
        assert row.name == ["last" if last > first else "first" for first, last in y]
    spans = [expected(pieces, text)["spans"] for text in TEXTS]
    assert [row["spans"] for row in dicts(scored.select("spans"))] == [*spans, None]
    assert [row["at"] for row in score(model, TEXTS, fetch={"at": "_chunks"})] == spans


def test_other_feeds_are_repeated_for_each_window(spark, pieces, tmp_path):
    model = saved(tmp_path / "model", pieces, echo, ["input_ids", "query", "tags"])
    texts, tags = TEXTS[-3:], [[1], None, [2, 3]]
    df = frame(spark, "text string, tags array<int>", texts, tags)
    feed = {**FEED, "query": "tokenize(text, 4)"}
    first, null, last = model.predict(df, feed=feed).collect()
    assert (null.input_ids_, null.tags_) == (None, None)
    for row in first, last:
        ids = expected(pieces, row.text)["ids"]
        assert row.input_ids_ == ids
        assert row.tags_ == [row.tags] * len(ids)
        assert row.query_ == [windows(pieces, row.text, 4, 0)[0].ids] * len(ids)
    report = model.write(df, tmp_path / "out", feed=feed)
    assert (report.rows, report.null_rows, report.null_columns) == (3, 1, {"tags": 1})
    assert report.truncated_rows == sum(len(pieces.encode(text)) > 4 for text in texts[::2])


def test_a_bad_window_makes_its_document_a_bad_row(spark, pieces, tmp_path):
    def no_dead(input_ids):
        is_dead = tf.reduce_any(input_ids == pieces.token_to_id("dead"))
        with tf.control_dependencies([tf.Assert(~is_dead, ["a dead word"])]):
            return {"y": tf.reduce_sum(tf.identity(input_ids), 1)}

    model = saved(tmp_path / "model", pieces, no_dead, NAMES[:1])
    good = "the battery " * 400
    texts = [good, good + "dead " + good, None, good + "was"]
    df = frame(spark, "text binary", [*(text and text.encode() for text in texts), b"the \xff"])
    sums = [[sum(ids) for ids in expected(pieces, text)["ids"]] for text in texts[::3]]
    bad = [span(each) for each in windows(pieces, texts[1]) if "dead" in each.tokens]
    place = "in the window from character {start} to {end}".format(**bad[0])
    assert outcomes(model, df, feed=FEED) == [
        sums[0],
        Reason(place),
        None,
        sums[1],
        Reason("feeding chunks(text, 16, 3) to 'input_ids': the text is not UTF-8 from byte 4"),
    ]
    assert column(model.predict(df, feed=FEED, on_error="skip")) == [sums[0], None, sums[1]]
    report = model.write(df, tmp_path / "out", feed=FEED, on_error="skip")
    assert (report.rows, report.null_rows, report.failed_rows) == (3, 1, 2)
    with job_fails("Row 1 of partition 0", "in the window from", "a dead word"):
        model.predict(df.limit(4), feed=FEED).collect()


def test_a_document_past_a_limit_is_a_bad_row(spark, pieces, echoing, conf):
    texts = ["the café", "the " * 30_000, "was " * 500, "a" * 3_000_000]
    conf("spark.tfscore.limit.tensorBytes", "100k")
    assert outcomes(echoing, frame(spark, "text string", texts), "ids", feed=FEED, fetch=FETCH) == [
        expected(pieces, texts[0])["ids"],
        Reason("split the text into several rows, or raise spark.tfscore.limit.tensorBytes"),
        expected(pieces, texts[2])["ids"],
        Reason("shorten such runs with Spark's regexp_replace"),
    ]


def test_windows_of_many_documents_share_calls(spark, echoing, tmp_path):
    df = frame(spark, "text string", sentences(2000))
    report = echoing.write(df, tmp_path / "out", feed=FEED, fetch=FETCH, batch_size=100)
    assert report.rows == 2000
    # Some 500 calls are those that check rows against running alone.
    assert report.batches < 800


def test_files_sql_and_the_command_line_give_the_same_windows(spark, pieces, tmp_path):
    path, source, texts = tmp_path / "model", tmp_path / "in.txt", TEXTS[-4:]
    model, rows = saved(path, pieces, echo), [expected(pieces, text) for text in texts]
    source.write_text("\n".join(texts))
    spec = "chunks(value, 16, 3)"
    options = {"feed": {"input_ids": spec}, "fetch": FETCH, "input_format": "text"}
    for name in "json", "parquet", "avro":
        model.predict_files(source, tmp_path / name, output_format=name, **options)
    for name in "json", "parquet":
        assert dicts(spark.read.format(name).load(str(tmp_path / name))) == rows
    with parts(tmp_path / "avro")[0].open("rb") as file:
        assert list(fastavro.reader(file)) == rows

    as_records = {"output_format": "tfrecord", "output_options": {"recordType": "SequenceExample"}}
    with refused("Column 'spans'", "cannot hold"):
        model.predict_files(source, tmp_path / "records", **options, **as_records)
    options["fetch"] = {"ids": "input_ids_"}
    model.predict_files(source, tmp_path / "records", **options, **as_records)
    records = map(tf.train.SequenceExample.FromString, read_records(parts(tmp_path / "records")[0]))
    steps = [record.feature_lists.feature_list["ids"].feature for record in records]
    assert [[step.int64_list.value for step in each] for each in steps] == [r["ids"] for r in rows]

    query = f"""SELECT ids, spans FROM tf_predict(
        TABLE(SELECT value FROM text.`{source}`), '{path}', feed => map('input_ids', '{spec}'),
        fetch => map('ids', 'input_ids_', 'spans', '_chunks'))"""
    assert dicts(spark.sql(query)) == rows

    flags = ["--input", source, "--input-format", "text", "--output", tmp_path / "out"]
    fetches = ["--fetch", "ids=input_ids_", "--fetch", "spans=_chunks"]
    cli("predict", "--model", path, *flags, "--feed", f"input_ids={spec}", *fetches)
    assert [json.loads(line) for line in part_lines(tmp_path / "out")] == rows


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ({"input_ids": f"chunks(text, {LONGEST + 1}, 0)"}, f"takes at most {LONGEST} tokens"),
        ({"input_ids": "chunks(text, 16, 14)"}, "leaves 14 tokens beside 2 special ones, and"),
        ({"input_ids": "chunks(concat('the ', text), 16, 13)"}, "and 1 of the prefix 'the '"),
        ({"input_ids": "chunks(text, 2, 0)"}, "no room beside 2 special tokens"),
        ({"input_ids": "chunks(text, 16)"}, "chunks(column, 256, 32)"),
        ({"input_ids": "chunks(text, 16, -1)"}, "chunks(column, 256, 32)"),
        ({"input_ids": "chunks(id, 16, 3)"}, "chunks takes one string or binary value a row"),
        ({"input_ids": "chunks(concat(text, '.'), 16, 3)"}, "repeats only a quoted text before"),
        ({"input_ids": "chunks(concat(text, text), 16, 3)"}, "repeats only a quoted text before"),
        ({"input_ids": "truncate(chunks(text, 16, 3), 8)"}, "give chunks that length"),
        ({"input_ids": "coalesce(chunks(text, 16, 3), [1])"}, "chunks(coalesce(column, '')"),
        ({"input_ids": "tokenize(text)"}, "no feed makes windows"),
        ({**FEED, "attention_mask": "mask(chunks(text, 16, 4))"}, "one list of windows a row"),
        ({**FEED, "attention_mask": "mask(tokenize(text, 16))"}, "must match the windows"),
    ],
)
def test_mistakes_are_refused_before_the_job(spark, echoing, feed, words):
    with refused(words):
        echoing.predict(frame(spark, "id int, text string", [1], ["a"]), feed=feed, fetch=FETCH)


def test_the_spans_take_no_function(echoing):
    with refused("_chunks takes no function"):
        score(echoing, ["a"], fetch={"first": "at(_chunks, 0)"})


def test_a_length_may_pass_the_folders_own_up_to_the_models_positions(pieces, tmp_path):
    saved(tmp_path, pieces, echo)
    (tmp_path / "config.json").write_text(json.dumps({"max_position_embeddings": 64}))
    model, text = tfscore.load(tmp_path), TEXTS[-1]
    assert score(model, [text], "chunks(text, 64, 0)") == [expected(pieces, text, 64, 0)]
    with refused("takes at most 64 tokens"):
        score(model, [text], "chunks(text, 65, 0)")
