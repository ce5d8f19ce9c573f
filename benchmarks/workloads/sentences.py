"""Sentences of uneven length, as raw text in a Parquet DataFrame, to MiniLM's embeddings."""

import functools
import re

import numpy as np
import pyarrow

import tfscore
from benchmarks import HOME, accuracy, files, peers, tuning
from benchmarks.networks import NETWORKS, text
from benchmarks.workload import Contender, Target, Workload
from benchmarks.workloads import networks

FOLDER, SENTENCES, LONGEST = HOME / "embeddings", 256, 256
MODEL, DATA = FOLDER / "all-MiniLM-L6-v2", FOLDER / "data"
EXPORT = MODEL / "saved_model" / "1"
PADDED, SORTED = "predict_batch_udf, padded batches of 32", "mapInArrow, sorted by length"


def sentences():
    """A sample of all those in the reference manual that comes with Python, of any length."""
    from pydoc_data.topics import topics

    paragraphs = {" ".join(each.split()) for each in "\n\n".join(topics.values()).split("\n\n")}
    prose = [each for each in paragraphs if re.fullmatch(r"[A-Z].*\.", each)]
    found = sorted({one for each in prose for one in re.split(r"(?<=\.) (?=[A-Z])", each)})
    return np.random.default_rng(0).permutation(found)[:SENTENCES]


def prepare():
    def make(folder):
        import tensorflow as tf

        from benchmarks import minilm_export

        minilm_export.download(MODEL)
        saved = tf.saved_model.load(str(EXPORT))
        expected = embed_sorted(saved.signatures["serving_default"], sentences().tolist(), 512)
        np.save(folder / "expected", expected)
        files.write_parquet(DATA, {"id": np.arange(SENTENCES), "text": sentences()})

    networks.prepare(NETWORKS["minilm"])
    files.made(FOLDER.name, make)


@functools.cache
def tokenizer():
    import tokenizers

    loaded = tokenizers.Tokenizer.from_file(str(MODEL / "tokenizer.json"))
    loaded.no_padding()
    loaded.enable_truncation(LONGEST)
    return loaded


def tokenize(texts):
    # One at a time, since a batch would start threads on cores that are already busy.
    return [tokenizer().encode(each).ids for each in texts]


def embed(serve, rows):
    """One call, with the rows of ids padded to the longest."""
    import tensorflow as tf

    lengths = [len(row) for row in rows]
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    ids = np.zeros(mask.shape, np.int32)
    ids[mask] = np.concatenate(rows)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    hidden = serve(**{key: tf.constant(x.astype(np.int32)) for key, x in inputs.items()})
    sums = (mask[:, None].astype(np.float32) @ hidden["last_hidden_state"].numpy())[:, 0]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def embed_sorted(serve, texts, tokens):
    rows = tokenize(texts)
    lengths = [len(row) for row in rows]
    return peers.by_length(lambda call: embed(serve, [rows[at] for at in call]), lengths, tokens)


def with_tfscore(**options):
    def score(_spark):
        model = tfscore.load(MODEL, **options)
        feed = {"input_ids": "tokenize(text)"}
        fetch = {"score": "l2_normalize(mean_pool(last_hidden_state))"}
        return lambda df: model.predict(df, feed=feed, fetch=fetch).select("id", "score")

    return score


def in_python(scored):
    """With Spark's default size of Arrow batches, which an earlier workload may have changed."""

    def score(spark):
        def run(df):
            spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")
            return scored(df)

        return run

    return score


def padded(df):
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql.types import ArrayType, FloatType

    udf = predict_batch_udf(
        lambda: lambda texts: embed(peers.signature(EXPORT), tokenize(texts)),
        return_type=ArrayType(FloatType()),
        batch_size=32,
    )
    return df.select("id", udf("text").alias("score"))


def sorted_by_length(tokens, df):
    def each_batch(batches):
        serve = peers.signature(EXPORT)
        for rows in batches:
            scores = files.as_column(embed_sorted(serve, rows["text"].to_pylist(), tokens))
            yield pyarrow.record_batch([rows["id"], scores], ["id", "score"])

    return df.mapInArrow(each_batch, "id long, score array<float>")


def closeness(scores):
    return accuracy.of_embeddings(np.load(FOLDER / "expected.npy"), scores[:, 1:])


def contenders():
    def contender(name, score, *more, **options):
        return Contender(name, peers.frame_job(score, DATA), *more, **options)

    best = tuning.tuned(NETWORKS["minilm"], "tensorflow")
    host, tokens = peers.tensorflow_host(best.onednn), best.batch * text.TOKENS
    onednn = f"oneDNN {'on' if best.onednn else 'off'}"
    by_length = in_python(functools.partial(sorted_by_length, tokens))
    int8 = with_tfscore(precision="int8")
    return [
        contender("tfscore", with_tfscore(), chooses_engine=True),
        contender(networks.INT8, int8, closeness=closeness, chooses_engine=True),
        contender(PADDED, in_python(padded), host, onednn),
        contender(SORTED, by_length, host, f"{tokens} tokens a call, {onednn}"),
    ]


TO_EMBEDDINGS = Workload(
    "Sentences to MiniLM-L6 embeddings",
    DATA,
    SENTENCES,
    prepare,
    contenders,
    [Target([PADDED], 4), Target([SORTED], 1.25), Target([SORTED], 2, contender=networks.INT8)],
)
