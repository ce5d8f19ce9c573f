"""Hugging Face folders: finding, pinning, shipping and saving a model's tokenizer."""

import json
import shutil
import sys

import numpy as np
import pytest
from transformers import AutoTokenizer

import tfscore
from tests.support import advice, commands
from tests.support.pretrained import LABELS, embeddings, write_tokenizer
from tests.support.scoring import column, frame, refused
from tfscore.ml import TfScoreModel

pytestmark = pytest.mark.usefixtures("spark")

TEXTS = ["The battery was dead.", "", "Too small, and the café was shut; " * 9]
JOB = {
    "feed": {"input_ids": "tokenize(text)"},
    "fetch": {"y": "l2_normalize(mean_pool(last_hidden_state))"},
}


@pytest.fixture
def folder(pretrained, tmp_path):
    return shutil.copytree(pretrained, tmp_path / "encoder")


def embedded(model):
    return [row["y"] for row in model.predict_instances([{"text": t} for t in TEXTS], **JOB)]


@pytest.mark.parametrize("inside", ["", "saved_model", "saved_model/1"])
def test_the_tokenizer_is_found_from_any_level_of_the_folder(pretrained, inside):
    found = embedded(tfscore.load(pretrained / inside))
    np.testing.assert_allclose(found, embeddings(pretrained, TEXTS), atol=1e-5)


def test_a_named_tokenizer_comes_before_the_one_beside_the_model(spark, pretrained, tmp_path):
    other = write_tokenizer(tmp_path / "tokenizer.json", ["dead", "small"])
    expected = embeddings(pretrained, TEXTS, other)
    for named in [other, tmp_path]:
        found = embedded(tfscore.load(pretrained, tokenizer=named))
        np.testing.assert_allclose(found, expected, atol=1e-5)
    query = f"""SELECT y FROM tf_predict(TABLE(SELECT '{TEXTS[0]}' AS text), '{pretrained}',
        tokenizer => '{other}', feed => map('input_ids', 'tokenize(text)'),
        fetch => map('y', '{JOB["fetch"]["y"]}'))"""
    np.testing.assert_allclose(column(spark.sql(query)), expected[:1], atol=1e-5)


def test_classes_are_named_by_the_configuration(pretrained):
    fetch = {"logits": "logits", "name": "label(argmax(logits))"}
    (row,) = tfscore.load(pretrained).predict_instances(
        [{"text": "fine"}], feed=JOB["feed"], fetch=fetch
    )
    assert row["name"] == LABELS[np.argmax(row["logits"])]


@pytest.mark.parametrize("fault", ["no tokenizer.json at", "no tokenizer.json beside", "is not a"])
def test_the_advised_line_writes_the_tokenizer(pretrained, folder, tmp_path, fault):
    original = shutil.copytree(pretrained, tmp_path / "original")
    (original / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    (folder / "tokenizer.json").unlink()
    if fault == "is not a":
        (folder / "tokenizer.json").write_text("{")
    options = {"tokenizer": folder} if fault.endswith(" at") else {}
    with refused(fault) as caught:
        embedded(tfscore.load(folder, **options))

    names = {"AutoTokenizer": AutoTokenizer, "name": original, "folder": folder}
    exec(advice.command(caught, "AutoTokenizer"), names)

    found = embedded(tfscore.load(folder, **options))
    np.testing.assert_allclose(found, embeddings(pretrained, TEXTS), atol=1e-5)


def test_what_is_missing_or_broken_is_refused_before_the_job(spark, folder):
    df = frame(spark, "text string", TEXTS)
    with refused("no tokenizer.json at", "save_pretrained"):
        tfscore.load(folder, tokenizer=folder / "saved_model")
    with refused("config.json is not a Hugging Face tokenizer"):
        tfscore.load(folder, tokenizer=folder / "config.json")
    (folder / "tokenizer.json").write_text("{")
    model = tfscore.load(folder)
    with refused("tokenizer.json is not a Hugging Face tokenizer"):
        model.predict(df, **JOB)
    write_tokenizer(folder / "tokenizer.json")
    with refused("has changed since"):
        model.predict(df, **JOB)
    (folder / "tokenizer.json").unlink()
    with refused("no tokenizer.json beside the model"):
        tfscore.load(folder).predict(df, **JOB)
    shutil.rmtree(folder / "saved_model")
    with refused("no model_type", "onnx"):
        tfscore.load(folder)


def test_a_saved_stage_holds_its_tokenizer_and_no_unused_weights(spark, pretrained, folder):
    other, saved = write_tokenizer(folder / "other.json", ["dead"]), folder.parent / "stage"
    expected = embeddings(pretrained, TEXTS, other)
    TfScoreModel(modelPath=folder, tokenizer=other, **JOB).save(str(saved))
    shutil.rmtree(folder)

    scored = TfScoreModel.load(str(saved)).transform(frame(spark, "text string", TEXTS))

    np.testing.assert_allclose(column(scored), expected, atol=1e-5)
    assert not list(saved.rglob("*.h5"))


def test_a_job_does_not_resume_with_another_tokenizer(folder, tmp_path):
    (tmp_path / "texts.json").write_text(json.dumps({"text": TEXTS[0]}))

    def run():
        paths = tmp_path / "texts.json", tmp_path / "out"
        return tfscore.load(folder).predict_files(*paths, mode="resume", **JOB)

    assert [run().resumed_parts for _ in range(2)] == [0, 1]
    write_tokenizer(folder / "tokenizer.json", ["dead"])
    with refused("the model's tokenizer was"):
        run()


SHIPPING = """
    import json, shutil, sys
    from pyspark.sql import SparkSession
    import tfscore

    folder, texts, job = sys.argv[1], *map(json.loads, sys.argv[2:])
    spark = tfscore.configure(SparkSession.builder.master("local-cluster[1,1,1024]")).getOrCreate()
    df = spark.range(1).selectExpr("explode(array(%s)) AS text" % ", ".join(map(repr, texts)))
    scored = tfscore.load(folder).predict(df, **job)
    shutil.rmtree(folder)  # From here on, the executor has only what Spark sends it.
    print(json.dumps([row.y for row in scored.collect()]))
"""


@pytest.mark.all
def test_a_local_tokenizer_is_shipped_to_the_executors(pretrained, folder):
    found = commands.python(SHIPPING, folder, json.dumps(TEXTS), json.dumps(JOB))
    np.testing.assert_allclose(found, embeddings(pretrained, TEXTS), atol=1e-5)


@pytest.mark.all
def test_the_real_minilm_gives_tensorflows_embeddings(spark, tmp_path):
    from benchmarks.networks.text import sentences

    # In a process of its own, since transformers turns `tf.keras` into Keras 2.
    commands.run(sys.executable, "-m", "benchmarks.minilm_export", tmp_path)
    texts = [*sentences(150), "", "Crème brûlée 🍮 à Zürich, 東京", " ".join(sentences(40))]
    expected = embeddings(tmp_path, texts, longest=256)
    for engine in ["tensorflow", "onnxruntime"]:
        scored = tfscore.load(tmp_path, engine=engine).predict(
            frame(spark, "text string", texts), **JOB
        )
        np.testing.assert_allclose(column(scored), expected, atol=1e-5, rtol=0)
