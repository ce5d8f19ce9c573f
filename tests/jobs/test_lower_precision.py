"""What a job in a lower precision says: what ran, and after a failure what has been written."""

import re
import sys
import textwrap

import pytest

import tfscore
from tests.support import commands
from tests.support.precision import BROKEN, HUGE, export_sine, features
from tests.support.scoring import refused


@pytest.fixture
def sine(tmp_path):
    """A model of its own for each test, since an executor remembers that one has failed."""
    return export_sine(tmp_path / "model")


def rows(spark, size, count=200):
    return spark.range(0, count, 1, 1).selectExpr("id", features(size))


def test_the_command_prints_the_precision_and_the_distance(spark, sine, tmp_path):
    rows(spark, 1).write.parquet(str(tmp_path / "in"))
    paths = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
    done = commands.cli("predict", "--model", sine, "--precision", "int8", *paths)
    assert re.search(r"int8 moved the results of 200 rows by about [\d.]+% of", done.stdout)


LOGGED = """
    import sys, tfscore
    spark = tfscore.session()
    # PySpark ignores INFO if it is the first level that is set.
    for level in ["ERROR", "INFO"]:
        spark.sparkContext.setLogLevel(level)
    rows = spark.range(0, 200, 1, 1).selectExpr("id", sys.argv[2])
    for precision in ["float32", "int8", "int8"]:
        tfscore.load(sys.argv[1], precision=precision).predict(rows).collect()
"""


def test_each_dataframe_job_logs_the_precision_and_the_distance(sine):
    done = commands.run(sys.executable, "-c", textwrap.dedent(LOGGED), sine, features(1))
    logged = re.findall(
        r"model: (\w+) moved the results of 200 rows by about (.+)% of", done.stderr
    )
    assert [precision for precision, _ in logged] == ["int8", "int8"]
    assert all(0 < float(percent) < 5 for _, percent in logged)


def test_a_failed_write_says_that_nothing_was_committed(spark, sine, tmp_path):
    with refused(*BROKEN, "Nothing was committed to", "out'."):
        tfscore.load(sine, precision="int8").write(rows(spark, HUGE), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("mode", ["error", "resume"])
def test_files_that_fail_at_once_leave_nothing(spark, sine, mode, tmp_path):
    rows(spark, HUGE).write.parquet(str(tmp_path / "in"))
    model = tfscore.load(sine, precision="int8")
    with refused(*BROKEN, "Nothing was committed to", "out'."):
        model.predict_files(tmp_path / "in", tmp_path / "out", mode=mode, shards=1)
    assert not (tmp_path / "out").exists()


def test_a_failed_resume_says_which_parts_stay(spark, sine, tmp_path):
    # One task at a time, so that the small rows are finished before the large ones start.
    for name, size, count in [("a", 1, 8), ("b", HUGE, 10_000)]:
        rows(spark, size, count).write.parquet(str(tmp_path / "in" / name))
    job = {"inputs": f"{tmp_path}/in/*/*.parquet", "output": tmp_path / "out", "shards": 2}
    flags = ["--input", job["inputs"], "--output", job["output"], "--shards", 2, "--mode", "resume"]
    flags += ["--model", sine, "--precision", "int8", "--master", "local[1]"]
    done = commands.cli("predict", *flags, status=1)
    message = done.stderr.splitlines()[-1]
    assert all(words in message for words in BROKEN)
    assert "out' keeps its finished parts, 1 of 2, with results in the lower precision" in message
    assert "for float32 choose another output, or mode=overwrite" in message
    assert len(list(job["output"].glob("part-*"))) == 1
    with refused("cannot be resumed", "precision"):
        tfscore.load(sine).predict_files(**job, mode="resume")
    assert tfscore.load(sine).predict_files(**job, mode="overwrite").rows == 10_008
