"""The `tfscore` command, each time in a process of its own."""

import json
import tarfile
import zipfile

import numpy as np
import pytest

from tests.support.commands import cli, conf_flags
from tests.support.jobs import write_shards
from tests.support.records import part_lines


@pytest.mark.all
def test_the_mnist_job_equals_tensorflow_on_every_row(mnist_job, tmp_path):
    done = cli(*mnist_job.arguments(tmp_path / "out"))
    expected = mnist_job.expected_lines()
    assert part_lines(tmp_path / "out") == expected
    assert done.stdout.startswith(f"Wrote {len(expected):,} rows to 2 parts in {tmp_path}/out")
    assert "SparkContext" not in done.stdout + done.stderr


@pytest.mark.all
def test_tensorflowonspark_flags_score_a_tf1_graph(tmp_path):
    import tensorflow.compat.v1 as tf1

    from tests.support.records import example, write_records

    with tf1.Graph().as_default(), tf1.Session() as session:
        image = tf1.placeholder(tf1.float32, [None, 1], name="Placeholder")
        score = tf1.identity(image * 2 + 1, name="dense/score")
        label = tf1.placeholder(tf1.int64, [None], name="label_in")
        tf1.identity(label, name="label_out")
        tf1.saved_model.simple_save(session, str(tmp_path / "model"), {"a": image}, {"b": score})
        expected = session.run(score, {image: [[0.5], [1.5]]})
    write_records(tmp_path / "in", [example(image=0.5, label=7), example(image=1.5, label=8)])
    done = cli(
        *("predict", "--export_dir", tmp_path / "model", "--verbose"),
        *("--input", tmp_path / "in", "--output", tmp_path / "out"),
        *("--schema_hint", "struct<image:array<float>>"),
        *("--input_mapping", '{"image": "Placeholder", "label": "label_in:0"}'),
        *("--output_mapping", '{"label_out": "label", "dense/score": "score"}'),
    )
    rows = [json.loads(line) for line in part_lines(tmp_path / "out")]
    assert [list(row) for row in rows] == [["label", "score"]] * 2
    assert [row["label"] for row in rows] == [7, 8]
    np.testing.assert_array_equal([row["score"] for row in rows], expected)
    assert "SparkContext" in done.stderr


def test_a_bad_row_ends_with_status_1_and_is_not_retried(lookup, tmp_path):
    shards = write_shards(tmp_path / "in", 1, 5, bad={3})
    arguments = ["--model", lookup, "--input", shards, "--output", tmp_path / "out", "--shards", 1]
    done = cli("predict", *arguments, "--master", "local[1,4]", "--verbose", status=1)
    assert done.stdout == ""
    assert f"tfscore: file:{shards}/shard-0" in done.stderr
    assert done.stderr.count("Running task") == 1


def test_a_wrong_flag_ends_with_status_2_and_a_suggestion():
    done = cli("predict", "--modle", "m", status=2)
    assert done.stdout == ""
    assert "Did you mean '--model'?" in done.stderr
    assert "\tat " not in done.stderr


@pytest.mark.all
def test_inspect_describes_a_model_and_records_without_starting_spark(lookup, tmp_path):
    no_spark = ["--conf", "spark.plugins=no.such.Plugin"]
    assert "serving_default" in cli("inspect", lookup, *no_spark).stdout
    found = json.loads(cli("inspect", write_shards(tmp_path, 2, 3), "--json", *no_spark).stdout)
    assert '"id"' in json.dumps(found)


@pytest.mark.all
def test_doctor_gives_the_cure_for_a_broken_tensorflow(tmp_path):
    (tmp_path / "libtensorflow_cc.so.2").write_text("no library")
    done = cli("doctor", "--conf", f"spark.tfscore.tensorflow.path={tmp_path}", status=1)
    assert "failed  TensorFlow" in done.stdout
    assert "Cure: Install tensorflow-cpu here again, or run `tfscore bundle" in done.stdout
    assert "Also unset spark.tfscore.tensorflow.path." in done.stdout


@pytest.mark.parametrize("name", ["tf.tar.gz", "tf.zip"])
@pytest.mark.all
def test_a_bundle_holds_the_libraries_at_its_top(tmp_path, name):
    libraries = {"libtensorflow_cc.so.2": b"cc" * 999, "libtensorflow_framework.so.2": b"framework"}
    for library, content in libraries.items():
        (tmp_path / library).write_bytes(content)
    settings = conf_flags({"spark.tfscore.tensorflow.path": tmp_path})
    cli("bundle", "--output", tmp_path / "made" / name, *settings)
    if name.endswith("zip"):
        with zipfile.ZipFile(tmp_path / "made" / name) as archive:
            assert {each: archive.read(each) for each in archive.namelist()} == libraries
    else:
        with tarfile.open(tmp_path / "made" / name) as archive:
            assert {each.name: archive.extractfile(each).read() for each in archive} == libraries
