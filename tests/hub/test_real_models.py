"""Models as they download from the Hub, against transformers and sentence-transformers."""

import json

import numpy as np
import pytest

import tfscore
from benchmarks.networks.text import sentences
from tests.support import packages
from tests.support.hub import assert_equal

pytestmark = pytest.mark.all

TEXTS = [
    *sentences(20),
    *("", "  Spaces around ", "Angela Merkel met Tim Cook in New York."),
    *("Crème brûlée 🍮 à Zürich, 東京", " ".join(sentences(10))),
]
# Only a sentence-transformers folder says where to cut a text.
TOO_LONG = " ".join(sentences(40))
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def from_pytorch(name, kind, rows, folder):
    packages.run_reference("-m", "tests.hub.reference", name, kind, json.dumps(rows), folder / "y")
    with np.load(folder / "y.npz") as arrays:
        return list(arrays.values())


def score(spark, name, rows, **options):
    columns = ["a", "b"][: len(rows[0])]
    df = spark.createDataFrame(rows, columns).coalesce(1)
    feed = {"input_ids": f"tokenize({', '.join(columns)})"}
    return tfscore.load(f"hf://{name}").predict(df, feed=feed, **options).collect()


@pytest.mark.parametrize(
    "name", [MINILM, "sentence-transformers/all-mpnet-base-v2", "intfloat/e5-small-v2"]
)
def test_embeddings_equal_sentence_transformers(spark, tmp_path, name):
    rows = [[text] for text in [*TEXTS, TOO_LONG]]
    vectors = from_pytorch(name, "sentences", rows, tmp_path)
    assert_equal(score(spark, name, rows), {"sentence_embedding": vectors}, 1e-4)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "ForSequenceClassification"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"),
        ("dslim/bert-base-NER", "ForTokenClassification"),
        ("FacebookAI/xlm-roberta-base", ""),
    ],
)
def test_results_equal_transformers(spark, tmp_path, name, head):
    rows = [[text] for text in TEXTS]
    if name.startswith("cross-encoder"):
        rows = [["what is a class?", text] for text in TEXTS if text]
    results = from_pytorch(name, f"AutoModel{head}", rows, tmp_path)
    output = "logits" if head else "last_hidden_state"
    assert_equal(score(spark, name, rows), {output: results}, 1e-4)


def test_a_repository_of_onnx_exports_equals_the_model_that_they_are_of(spark, tmp_path):
    rows = [[text] for text in TEXTS]
    results = from_pytorch(MINILM, "AutoModel", rows, tmp_path)
    found = score(spark, "Xenova/all-MiniLM-L6-v2", rows)
    assert_equal(found, {"last_hidden_state": results}, 1e-4)
