"""Runs every example in examples/, and those of the README and the Python guide."""

import json
import math
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import ROOT, hub
from tests.support.models import reference
from tests.support.records import part_lines


def test_every_example_has_a_test_here_or_is_in_a_recipe():
    files = [*Path(__file__).parent.glob("*.py"), *ROOT.glob("docs/*.md")]
    tests = "".join(file.read_text() for file in files)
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


def test_the_reviews_get_pytorchs_embeddings(spark, tmp_path, monkeypatch):
    from examples import embeddings

    monkeypatch.setattr(embeddings, "REVIEWS", hub.TEXTS)
    embedded = embeddings.main(hub.assemble("bert-mean-normalized", tmp_path))
    hub.assert_equal(embedded, hub.expected("bert-mean-normalized"))


@pytest.mark.all
def test_the_real_minilm_finds_the_review_of_a_late_delivery(spark, capsys):
    from examples import embeddings

    embeddings.main()
    assert capsys.readouterr().out.splitlines()[-1] == embeddings.REVIEWS[1]


def test_the_databricks_notebook_runs_on_a_local_spark(spark, tmp_path):
    shown = []
    values = {"model": str(hub.assemble("bert-mean", tmp_path)), "schema": "notebook"}
    widgets = SimpleNamespace(text=lambda *_: None, get=values.get)
    given = {"spark": spark, "dbutils": SimpleNamespace(widgets=widgets), "display": shown.append}
    spark.sql("CREATE SCHEMA notebook")
    try:
        names = runpy.run_path(ROOT / "examples/databricks_notebook.py", given)
        rows = shown[-1].orderBy("id").collect()
    finally:
        spark.sql("DROP SCHEMA notebook CASCADE")

    reviews = [{"review": row.review} for row in rows]
    alone = names["encoder"].predict_instances(reviews, feed=names["feed"])
    assert [row.id for row in rows] == [0, 1, 2]
    hub.assert_equal(rows, {"sentence_embedding": [row["sentence_embedding"] for row in alone]})


@pytest.mark.usefixtures("after_demo")
def test_the_readme_gives_tensorflows_digits(reader, demo):
    reader.follow((ROOT / "README.md").read_text())
    written = [tuple(json.loads(line).values()) for line in part_lines("build/scores")]
    shown = map(tuple, reader.names["scored"].select("label", "digit").collect())
    assert sorted(written) == sorted(shown) == demo.pairs


@pytest.mark.usefixtures("after_demo")
@pytest.mark.parametrize("page", ["python.md", "engines.md"])
def test_the_examples_of_a_page_run(reader, page):
    reader.follow((ROOT / "docs" / page).read_text())
    assert "tfscore" in reader.names
