"""A file a row, and which columns a job keeps."""

import gzip
import json

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.jobs import write_shards
from tests.support.records import part_lines, parts
from tests.support.scoring import model_of, refused

JPEG = b"\xff\xd8\xff\xe0"


@pytest.fixture(scope="module")
def digest(spark, tmp_path_factory):
    """Its lone input takes bytes, and `y` is their hash."""
    return model_of(
        tmp_path_factory.mktemp("digest"),
        lambda data: {"y": tf.strings.to_hash_bucket_fast(data, 2**62)},
        data=tf.TensorSpec([None], tf.string),
    )


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def rows(output):
    return [json.loads(line) for line in part_lines(output)]


def names(output):
    return [row["_file"].partition("/in/")[2] for row in rows(output)]


def test_each_file_is_a_row_of_its_bytes_and_many_share_a_task(digest, tmp_path):
    random = np.random.default_rng(0)
    files = {f"{n % 3}/deep/{n} é": random.bytes(random.integers(3000)) for n in range(200)}
    files |= {"empty": b"", "kept.gz": gzip.compress(b"as it is"), "large": random.bytes(3 << 20)}
    write(tmp_path / "in", {**files, "_SUCCESS": b"", ".DS_Store": b"x"})

    digest.predict_files(tmp_path / "in", tmp_path / "out", input_format="binary", keep=["_file"])

    expected = tf.strings.to_hash_bucket_fast([files[name] for name in sorted(files)], 2**62)
    assert names(tmp_path / "out") == sorted(files)
    assert [row["y"] for row in rows(tmp_path / "out")] == expected.numpy().tolist()
    # One large file does not make its task the only one with few rows.
    assert [len(part.read_text().splitlines()) > 90 for part in parts(tmp_path / "out")] == [1, 1]


def test_images_are_recognised_and_a_cameras_names_are_no_markers(digest, tmp_path):
    photos = {"_DSC0001.JPG": JPEG, "a/0002": JPEG, "a/cut.png": b"\x89"}
    folder = write(tmp_path / "in", {**photos, "._DSC0001.JPG": b"x", "_SUCCESS": b""})
    digest.predict_files(folder, tmp_path / "all", keep=["_file"])
    assert names(tmp_path / "all") == list(photos)

    write(folder, {"labels.csv": b"file,label\n", "more.csv": b"file,label\n"})
    with refused("mixes formats", "pathGlobFilter"):
        digest.predict_files(folder, tmp_path / "some")
    only = {"pathGlobFilter": "*.{JPG,png}"}
    digest.predict_files(folder, tmp_path / "some", keep=["_file"], input_options=only)
    assert names(tmp_path / "some") == ["_DSC0001.JPG", "a/cut.png"]
    with refused("No file matches pathGlobFilter '*.jpeg'"):
        digest.predict_files(folder, tmp_path / "none", input_options={"pathGlobFilter": "*.jpeg"})


def test_an_album_with_a_markers_name_is_read_among_photos(digest, tmp_path):
    photos = ["_edited/b.jpg", "_edited/_old/c.jpg", "a.jpg"]
    others = ["_edited/notes.txt", "_temporary/0/a.jpg", ".thumbnails/a.jpg", "__MACOSX/._a.jpg"]
    folder = write(tmp_path / "in", dict.fromkeys(photos + others, JPEG))
    digest.predict_files(folder, tmp_path / "out", keep=["_file"])
    assert names(tmp_path / "out") == sorted(photos)


@pytest.mark.parametrize("note", ["0.txt", "11.txt", "z.txt"])
def test_a_note_among_photos_is_a_row_wherever_it_sorts(digest, tmp_path, note):
    folder = write(tmp_path / "in", {note: b"hi", **{f"{n}.jpg": JPEG for n in range(10, 40)}})
    assert digest.predict_files(folder, tmp_path / "out").rows == 31


def test_an_image_with_a_markers_name_is_still_skipped_among_other_files(digest, tmp_path):
    plots = dict.fromkeys(["_plot.png", "_plots/a.png"], b"\x89PNG\r\n")
    folder = write(tmp_path / "in", {"a.txt": b"line\n", **plots})
    assert digest.predict_files(folder, tmp_path / "out").rows == 1


def test_a_file_past_the_limit_is_a_bad_row(digest, tmp_path, conf):
    conf("spark.tfscore.limit.recordBytes", "1k")
    folder = write(tmp_path / "in", {"a.jpg": JPEG, "b.jpg": JPEG * 300, "c.jpg": JPEG})
    digest.predict_files(folder, tmp_path / "out", on_error="keep")
    first, second, third = rows(tmp_path / "out")
    assert first == third
    assert "recordBytes" in second["_error"]


def test_a_job_over_files_resumes(digest, tmp_path):
    folder = write(tmp_path / "in", {f"{n}.jpg": JPEG * n for n in range(1, 9)})
    job = {"mode": "resume", "shards": 3, "keep": ["_file"]}
    digest.predict_files(folder, tmp_path / "out", **job)
    whole = rows(tmp_path / "out")
    parts(tmp_path / "out")[1].unlink()

    assert digest.predict_files(folder, tmp_path / "out", **job).resumed_parts == 2
    assert rows(tmp_path / "out") == whole
    assert len(whole) == 8


def test_a_star_keeps_the_inputs_own_columns(spark, lookup, tmp_path):
    model = tfscore.load(lookup)
    write(tmp_path, {"in.csv": b"id,x,zip\n1,2,00501\n", "in.json": b'{"id": 1, "x": 2}\n'})
    write_shards(tmp_path / "records", count=1, rows=1)

    def kept(source, *keep):
        output = tmp_path / "out"
        run = model.predict_files if isinstance(source, str) else model.write
        source = tmp_path / source if isinstance(source, str) else source
        run(source, output, keep=keep, mode="overwrite")
        return rows(output)[0]

    assert kept("in.csv", "*") == {"id": 1, "x": 2, "zip": "00501", "y": 6}
    assert list(kept("in.json", "_file", "*")) == ["_file", "id", "x", "y"]
    assert list(kept("records", "X", "*")) == ["x", "id", "y"]
    df = spark.sql("SELECT 'a' AS _file, 2 AS x, 0 AS `a.b`")
    assert kept(df, "*") == {"_file": "a", "x": 2, "a.b": 0, "y": 6}
