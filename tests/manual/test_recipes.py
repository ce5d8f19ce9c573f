"""Follows each recipe of docs/recipes.md on its own, and checks its results."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from examples import embeddings, samples
from tests.hub.test_real_models import MINILM, from_pytorch
from tests.support import ROOT, commands, hub
from tests.support.images import decode
from tests.support.markdown import BLOCK, section
from tests.support.models import reference
from tests.support.records import part_lines

PAGE = (ROOT / "docs/recipes.md").read_text()
INTRODUCTION = PAGE.split("\n## ")[0]
PHOTOS, TEXT, CSV, NIGHTLY, SHARDS, SERVED = RECIPES = [
    "Name the photos in a folder",
    "Embed text",
    "Score the columns of a CSV",
    "Score a table every night",
    "Score TFRecord shards",
    "Score with a served model",
]


def recipe(heading):
    return INTRODUCTION + section(PAGE, heading)


def json_rows(output):
    return [json.loads(line).values() for line in part_lines(output)]


def assert_named(*results, folder=Path()):
    """Each result has rows of a photo's path and its best classes."""
    photos = sorted(folder.resolve().glob("photos/*/[0-9]*"))
    pixels = [tf.image.resize(decode(at.read_bytes()), (224, 224)) for at in photos]
    scores = reference(folder / "classifier", x=np.stack(pixels) / 127.5 - 1)["output_0"]
    for rows in results:
        found = {Path(path.removeprefix("file:")): top for path, top in rows}
        assert sorted(found) == photos
        assert [found[at]["labels"][0] for at in photos] == [at.parent.name for at in photos]
        values = [found[photo]["values"] for photo in photos]
        np.testing.assert_allclose(values, np.sort(scores)[:, ::-1], atol=1e-5)


def assert_embedded(expected, *frames):
    for df in frames:
        hub.assert_equal(df.orderBy("id").collect(), {"sentence_embedding": expected}, 1e-4)


def churn():
    return reference("churn", features=samples.users())["probability"]


def test_every_recipe_is_tested_and_skips_no_command():
    assert [part.splitlines()[0] for part in PAGE.split("\n## ")[1:]] == RECIPES
    for text in PAGE, (ROOT / "README.md").read_text():
        blocks = BLOCK.findall(text)
        assert {language for _, language, _ in blocks} <= {"sh", "python", "sql"}
        assert [note for note, _, _ in blocks if note.startswith("not run")] == []


def test_photos_by_the_example(photo_job):
    assert_named(json_rows(photo_job / "named"), folder=photo_job)


def test_photos_in_python_and_sql_skip_a_broken_file(spark, reader, photo_job, tmp_path):
    shutil.copytree(photo_job, tmp_path, dirs_exist_ok=True)
    (tmp_path / "photos" / "night" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    reader.follow(recipe(PHOTOS), ["python", "sql"])
    assert_named(json_rows("labels-from-python"), spark.table("labelled").collect())
    assert "cut.jpg" in "".join(part_lines("labels-from-python/_errors"))


def test_text_in_python_and_sql_with_a_tiny_encoder(spark, reader, tmp_path, monkeypatch):
    hub.assemble("bert-mean", tmp_path / "all-MiniLM-L6-v2")
    # An empty cell of a CSV is null.
    rows = [at for at, text in enumerate(hub.TEXTS) if text]
    monkeypatch.setattr(embeddings, "REVIEWS", [hub.TEXTS[at] for at in rows])
    samples.write_reviews(tmp_path)
    reader.follow(recipe(TEXT).replace("hf://sentence-transformers/", ""), ["python", "sql"])
    expected = [hub.expected("bert-mean")["sentence_embedding"][at] for at in rows]
    assert_embedded(expected, reader.names["embedded"], spark.table("embedded"))


@pytest.mark.all
def test_photos(spark, reader):
    reader.follow(recipe(PHOTOS))
    assert_named(
        json_rows("labels"), json_rows("labels-from-python"), spark.table("labelled").collect()
    )


@pytest.mark.all
def test_text(spark, reader, tmp_path):
    reader.follow(recipe(TEXT))
    assert_embedded(
        from_pytorch(MINILM, "sentences", [[text] for text in embeddings.REVIEWS], tmp_path),
        spark.read.parquet("embeddings"),
        reader.names["embedded"],
        spark.table("embedded"),
    )


@pytest.mark.all
def test_a_csv(reader):
    reader.follow(recipe(CSV))
    header, *rows = csv.reader(part_lines("scored"))
    given = list(csv.reader(Path("users.csv").read_text().splitlines()))
    assert [row[:-1] for row in [header, *rows]] == given
    assert header[-1] == "p"
    np.testing.assert_allclose([float(row[-1]) for row in rows], churn(), atol=1e-6)


@pytest.mark.all
def test_a_nightly_table(reader, tmp_path, monkeypatch):
    """tests/tables/test_writing.py runs its command again, and on Delta and Iceberg."""
    # Without the tests' shared warehouse, the tables go where a reader's would.
    defaults = "".join(f"{key} {value}\n" for key, value in commands.LOCAL_SETTINGS.items())
    (tmp_path / "spark-defaults.conf").write_text(defaults)
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))

    reader.follow(recipe(NIGHTLY))

    day, count, mean = reader.printed.strip().splitlines()[-1].split("\t")
    assert (day, count) == ("2026-12-25", "50")
    assert float(mean) == pytest.approx(churn()[1::2].mean(), abs=1e-6)
    assert Path("spark-warehouse/scores/day=2026-12-25").is_dir()


@pytest.mark.all
@pytest.mark.usefixtures("after_demo")
def test_tfrecord_shards(reader, demo):
    reader.follow(recipe(SHARDS))
    assert sorted(map(tuple, reader.names["scores"].collect())) == demo.pairs
    assert all(name in reader.printed for name in ["image", "conv2d_input", "logits"])


@pytest.mark.all
def test_a_served_model(reader):
    reader.follow(recipe(SERVED).replace("8500", str(commands.free_port())))
    ids, scores, versions = zip(*json_rows("scored"))
    assert (ids, set(versions)) == (tuple(range(100)), {1})
    for found in scores, [row.p for row in reader.names["scored"].orderBy("id").collect()]:
        np.testing.assert_allclose(found, churn(), atol=1e-6)
