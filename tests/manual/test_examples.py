"""Runs every example in examples/, and those of the README and the Python guide."""

import contextlib
import csv
import io
import json
import math
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from tests.support import ROOT
from tests.support.markdown import run_examples
from tests.support.models import reference
from tests.support.pretrained import embeddings as expected_embeddings
from tests.support.records import part_lines


@pytest.fixture(scope="module")
def demo(spark, tmp_path_factory):
    """What `make demo` writes and prints, with fewer rows."""
    from examples import demo, mnist

    folder = tmp_path_factory.mktemp("demo")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        demo.main(folder, rows=1000)
    _, (images, labels) = mnist.digits()
    digits = reference(folder / "model", conv2d_input=mnist.as_input(images))["logits"].argmax(1)
    pairs = sorted(zip(labels.tolist(), digits.tolist()))
    return SimpleNamespace(folder=folder, printed=printed.getvalue(), pairs=pairs)


@pytest.fixture
def after_demo(demo, in_tmp_path, tmp_path):
    """Works in a folder that looks like a checkout after `make demo`."""
    shutil.copytree(demo.folder, tmp_path / "build" / "demo")
    (tmp_path / ".venv").symlink_to(sys.prefix)


@pytest.fixture
def in_tmp_path(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The JVM cannot change its folder, but Hadoop's local file system can.
    hadoop = spark._jvm.org.apache.hadoop.fs
    files = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    before = files.getWorkingDirectory()
    files.setWorkingDirectory(hadoop.Path(tmp_path.as_uri()))
    yield
    files.setWorkingDirectory(before)


def test_every_example_has_a_test_here():
    tests = Path(__file__).read_text()
    examples = [file.stem for file in (ROOT / "examples").glob("*.py")]
    assert [name for name in examples if not re.search(rf"examples\b.*\b{name}\b", tests)] == []


def test_the_demo_prints_tensorflows_accuracy(demo):
    accuracy = sum(label == digit for label, digit in demo.pairs) / 1000
    assert accuracy > 0.9
    assert f"{accuracy:.1%} of 1,000 rows" in demo.printed
    lines = part_lines(demo.folder / "predictions")
    assert sorted(lines) == [f"{label} {digit}" for label, digit in demo.pairs]


def test_the_jpeg_classifier_matches_tensorflow_and_explains_the_broken_file(spark, tmp_path):
    from examples import jpeg_classifier

    *good, broken = jpeg_classifier.main(tmp_path).orderBy("file").collect()

    jpegs = [(tmp_path / "photos" / row.file).read_bytes() for row in good]
    expected = reference(tmp_path / "model", jpeg=jpegs)["logits"].argmax(1).tolist()
    assert len(good) == 20
    assert [row.digit for row in good] == [row.best.indices[0] for row in good] == expected
    assert (broken.file, broken.digit) == ("broken.jpg", None)
    assert "jpeg" in broken["_error"].lower()


def test_the_text_model_adds_up_the_words_of_its_vocabulary(spark, tmp_path):
    from examples import text_vocabulary

    found = [row.positive for row in text_vocabulary.main(tmp_path).collect()]

    expected = [1 / (1 + math.exp(-logit)) for logit in (2.5 + 2.0, -2.5 - 2.0, 0)]
    assert found == pytest.approx([*expected, None], abs=1e-6)


def assert_named(folder, rows):
    """`rows` hold each photo's path and its best classes, which must be TensorFlow's."""
    found = {Path(path.removeprefix("file:")): top for path, top in rows}
    photos = sorted((folder / "photos").glob("*/*"))
    pixels = [tf.image.resize(tf.io.decode_image(at.read_bytes()), (224, 224)) for at in photos]
    scores = reference(folder / "classifier", x=np.stack(pixels) / 127.5 - 1)["output_0"]
    assert sorted(found) == photos
    assert [found[photo]["labels"][0] for photo in photos] == [at.parent.name for at in photos]
    values = [found[photo]["values"] for photo in photos]
    np.testing.assert_allclose(values, np.sort(scores)[:, ::-1], atol=1e-5)


def json_rows(output):
    return [json.loads(line).values() for line in part_lines(output)]


@pytest.fixture(scope="module")
def photo_job(spark, tmp_path_factory):
    from examples import photos

    folder = tmp_path_factory.mktemp("photo-job")
    photos.main(folder)
    return folder


def test_the_photos_get_the_names_of_their_folders(photo_job):
    assert_named(photo_job, json_rows(photo_job / "named"))


def test_the_reviews_get_tensorflows_embeddings(spark, pretrained):
    from examples import embeddings

    found = [row.embedding for row in embeddings.main(pretrained)]
    expected = expected_embeddings(pretrained, embeddings.REVIEWS)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_recipes_agree_in_python_sql_and_the_shell(
    spark, photo_job, pretrained, in_tmp_path, tmp_path
):
    from examples.embeddings import REVIEWS

    shutil.copytree(photo_job, tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["named"])
    (tmp_path / "photos" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "all-MiniLM-L6-v2").symlink_to(pretrained)
    with (tmp_path / "reviews.csv").open("w") as file:
        csv.writer(file).writerows([("id", "review"), *enumerate(REVIEWS)])

    names = run_examples(ROOT / "docs/recipes.md")

    for rows in json_rows("named"), spark.table("named").collect(), json_rows("named-2"):
        assert_named(tmp_path, rows)
    for df in names["embedded"], spark.table("embedded"), spark.read.parquet("embedded"):
        found = [row.embedding for row in df.orderBy("id").collect()]
        np.testing.assert_allclose(found, expected_embeddings(pretrained, REVIEWS), atol=1e-5)


def test_the_databricks_notebook_runs_on_a_local_spark(spark, demo):
    shown = []
    widgets = SimpleNamespace(text=lambda *_: None, get=lambda _: str(demo.folder))
    given = {"spark": spark, "dbutils": SimpleNamespace(widgets=widgets), "display": shown.append}

    runpy.run_path(ROOT / "examples/databricks_notebook.py", given)

    _, confusion, accuracy = shown
    counted = [(row.label, row.digit) for row in confusion.collect() for _ in range(row["count"])]
    assert counted == demo.pairs
    assert accuracy.first().accuracy == sum(label == digit for label, digit in demo.pairs) / 1000


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/function.md"])
def test_the_examples_of_a_page_run(after_demo, page):
    assert "tfscore" in run_examples(ROOT / page)
