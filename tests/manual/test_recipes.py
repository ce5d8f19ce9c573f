"""Follows each recipe of the manual on its own, and checks its results."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from examples import samples
from tests.hub.test_real_models import MINILM, from_pytorch
from tests.support import ROOT, commands, hub
from tests.support.images import decode
from tests.support.markdown import BLOCK, Reader, section
from tests.support.models import reference
from tests.support.records import part_lines


def recipe(page, heading):
    return section((ROOT / "docs" / page).read_text(), heading)


PHOTOS = recipe("photos.md", "Name the photos in a folder")
TEXT = recipe("text.md", "Embed text")
CSV = recipe("files.md", "Score a CSV")
SHARDS = recipe("files.md", "Score TFRecord shards")
NIGHTLY = recipe("tables.md", "Score a table every night")
SERVED = recipe("serving.md", "Score with a served model")


@pytest.fixture
def outsider(spark, tmp_path):
    """A `Reader` in an empty folder, with no clone."""
    with Reader(spark, tmp_path) as reader:
        yield reader


def json_rows(output):
    return [json.loads(line).values() for line in part_lines(output)]


def assert_named(*results, folder=Path(), photos="photos/*.jpg", name=lambda photo: photo.stem):
    """Each result has rows of a photo's path and its best classes."""
    photos = sorted(folder.resolve().glob(photos))
    pixels = [tf.image.resize(decode(at.read_bytes()), (224, 224)) for at in photos]
    scores = reference(folder / "classifier", x=np.stack(pixels) / 127.5 - 1)["output_0"]
    for rows in results:
        found = {Path(path.removeprefix("file:")): top for path, top in rows}
        assert sorted(found) == photos
        assert [found[at]["labels"][0] for at in photos] == [name(at) for at in photos]
        values = [found[photo]["values"] for photo in photos]
        np.testing.assert_allclose(values, np.sort(scores)[:, ::-1], atol=1e-4)


def assert_embedded(expected, *frames):
    for df in frames:
        hub.assert_equal(df.orderBy("id").collect(), {"sentence_embedding": expected}, 1e-4)


def embedded_by_pytorch(folder):
    _, *rows = csv.reader((folder / "reviews.csv").read_text().splitlines())
    return from_pytorch(MINILM, "sentences", [[review] for _, review in rows], folder)


def churn():
    return reference("churn", features=samples.users())["probability"]


def test_no_recipe_skips_a_command():
    readme = section((ROOT / "README.md").read_text(), "Install, run and test")
    blocks = BLOCK.findall("\n".join([readme, PHOTOS, TEXT, CSV, SHARDS, NIGHTLY, SERVED]))
    assert {language for _, language, _ in blocks} <= {"sh", "python", "sql"}
    assert [note for note, _, _ in blocks if note.startswith("not run")] == []


def test_photos_by_the_example(photo_job):
    rows = json_rows(photo_job / "named")
    assert_named(rows, folder=photo_job, photos="photos/*/*", name=lambda at: at.parent.name)


def test_photos_in_python_and_sql_skip_a_broken_file(spark, outsider):
    Path("photos").mkdir()
    Path("photos/cut.jpeg").write_bytes(b"\xff\xd8\xff")
    outsider.follow(PHOTOS, ["python", "sql"])
    assert_named(json_rows("labels-from-python"), spark.table("labelled").collect())
    assert "cut.jpeg" in "".join(part_lines("labels-from-python/_errors"))


def test_text_in_python_and_sql_with_a_tiny_encoder(spark, outsider, tmp_path):
    hub.assemble("bert-mean", tmp_path / "all-MiniLM-L6-v2")
    # An empty cell of a CSV is null.
    rows = [(at, text) for at, text in enumerate(hub.TEXTS) if text]
    with Path("reviews.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "review"), *rows])
    outsider.follow(TEXT.replace("hf://sentence-transformers/", ""), ["python", "sql"])
    expected = [hub.expected("bert-mean")["sentence_embedding"][at] for at, _ in rows]
    assert_embedded(expected, outsider.names["embedded"], spark.table("embedded"))


@pytest.mark.all
def test_photos(spark, outsider):
    outsider.follow(PHOTOS)
    assert_named(
        json_rows("labels"), json_rows("labels-from-python"), spark.table("labelled").collect()
    )


@pytest.mark.all
def test_text(spark, outsider, tmp_path):
    outsider.follow(TEXT)
    assert_embedded(
        embedded_by_pytorch(tmp_path),
        spark.read.parquet("embeddings"),
        outsider.names["embedded"],
        spark.table("embedded"),
    )


@pytest.mark.all
def test_a_csv(reader):
    reader.follow(CSV)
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

    reader.follow(NIGHTLY)

    day, count, mean = reader.printed.strip().splitlines()[-1].split("\t")
    assert (day, count) == ("2026-12-25", "50")
    assert float(mean) == pytest.approx(churn()[1::2].mean(), abs=1e-6)
    assert Path("spark-warehouse/scores/day=2026-12-25").is_dir()


@pytest.mark.all
@pytest.mark.usefixtures("after_demo")
def test_tfrecord_shards(spark, reader, demo):
    reader.follow(SHARDS)
    assert sorted(map(tuple, spark.read.parquet("scores").collect())) == demo.pairs
    assert all(name in reader.printed for name in ["image", "conv2d_input", "logits"])


@pytest.mark.all
def test_a_served_model(reader):
    reader.follow(SERVED.replace("8500", str(commands.free_port())))
    ids, scores, versions = zip(*json_rows("scored"))
    assert (ids, set(versions)) == (tuple(range(100)), {1})
    np.testing.assert_allclose(scores, churn(), atol=1e-6)
