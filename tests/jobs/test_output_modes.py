"""The modes error, overwrite, append and resume."""

import json
import os
import shutil

import pytest

import tfscore
from tests.support.jobs import TEXT, contents, export_lookup, lines, write_shards
from tests.support.records import part_lines, parts


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path / "in", 4, 5)


@pytest.fixture
def out(model, shards, tmp_path):
    """A finished output of four parts."""
    model.predict_files(shards, tmp_path / "out", shards=4, **TEXT)
    return tmp_path / "out"


@pytest.mark.parametrize(("mode", "message"), [("error", "exists"), ("resume", "not started with")])
def test_an_existing_output_is_refused(model, shards, out, mode, message):
    before = contents(out)
    with pytest.raises(tfscore.TfScoreError, match=message):
        model.predict_files(shards, out, mode=mode)
    assert contents(out) == before


def test_overwrite_leaves_no_stale_file(model, shards, out):
    (out / "_errors").mkdir()
    model.predict_files(shards / "shard-1", out, mode="overwrite", shards=1, **TEXT)
    assert sorted(path.name for path in out.iterdir()) == ["_SUCCESS", "part-00000"]
    assert part_lines(out) == lines(range(5, 10))


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_a_failed_job_keeps_the_old_output(model, out, tmp_path, mode):
    before, names = contents(out), set(out.iterdir())
    with pytest.raises(tfscore.TfScoreError):
        model.predict_files(write_shards(tmp_path / "bad", 4, 5, {19}), out, mode=mode, shards=4)
    assert (contents(out), set(out.iterdir())) == (before, names)


def test_overwrite_refuses_a_folder_that_holds_the_input_or_the_model(spark, lookup, tmp_path):
    data, models = write_shards(tmp_path / "data" / "in", 1, 2), tmp_path / "models"
    model = tfscore.load(shutil.copytree(lookup, models / "1"))
    (tmp_path / "link").symlink_to(data)
    before = contents(tmp_path)
    for source, output, role in [
        (data, data, "input"),
        (f"{data}/shard-*", f"{data}/../", "input"),
        (tmp_path / "link", data, "input"),
        (data, tmp_path / "link", "input"),
        (data, models, "model"),
        (data, models / "1" / "variables", "model"),
    ]:
        with pytest.raises(tfscore.TfScoreError, match=f"contains the job's {role}"):
            model.predict_files(source, output, mode="overwrite")
    with pytest.raises(tfscore.TfScoreError, match="contains the job's input"):
        model.write(spark.read.format("tfrecord").load(str(data)), data, mode="overwrite")
    assert contents(tmp_path) == before


def test_append_adds_parts_and_ignores_what_a_dead_job_left(model, shards, out):
    orphan = out / "_temporary" / "0" / "task_202001010000_0000_m_000000" / "part-99999"
    orphan.parent.mkdir(parents=True)
    orphan.write_text("1 3\n")
    report = model.predict_files(shards, out, mode="append", shards=4, **TEXT)
    assert len(parts(out)) == 8
    assert {name.removeprefix("file:") for name in report.files} < set(map(str, parts(out)))
    assert sorted(part_lines(out)) == sorted(lines(range(20)) * 2)
    assert (out / "_SUCCESS").exists()


def test_resume_scores_only_missing_and_cut_parts(model, tmp_path):
    shards, out = write_shards(tmp_path / "in", 4, 5, bad={1, 11}), tmp_path / "out"
    options = {"mode": "resume", "shards": 4, "on_error": "skip", **TEXT}
    model.predict_files(shards, out, **options)
    expected, kept = part_lines(out / "_errors"), (out / "part-00000").stat()
    (out / "_SUCCESS").unlink()
    (out / "part-00002").unlink()
    (out / "part-00003").write_text("15 45\n")

    for other in [{"mode": "append"}, {"mode": "error"}]:
        with pytest.raises(tfscore.TfScoreError, match=r"not finished|exists"):
            model.predict_files(shards, out, **other)
    with pytest.raises(tfscore.TfScoreError, match="not finished"):
        model.predict_files(out, tmp_path / "downstream")

    report = model.predict_files(shards, out, batch_size=2, **options)
    assert (report.resumed_parts, report.rows, report.failed_rows) == (2, 18, 2)
    assert part_lines(out) == lines(i for i in range(20) if i not in {1, 11})
    assert part_lines(out / "_errors") == expected
    assert (out / "part-00000").stat().st_mtime_ns == kept.st_mtime_ns
    assert (out / "_SUCCESS").exists()
    assert model.predict_files(shards, out, **options).resumed_parts == 4


def test_resume_follows_the_recorded_splits_when_spark_would_choose_others(spark, model, tmp_path):
    shards, out = write_shards(tmp_path / "in", 6, 5), tmp_path / "out"
    spark.conf.set("spark.sql.files.maxPartitionBytes", "200")
    try:
        first = model.predict_files(shards, out, mode="resume", **TEXT)
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    parts(out)[-1].unlink()
    assert model.predict_files(shards, out, mode="resume", **TEXT).files == first.files
    assert len(first.files) > 2
    assert sorted(part_lines(out)) == sorted(lines(range(30)))


def test_resume_says_what_differs(model, shards, tmp_path):
    out = tmp_path / "out"
    model.predict_files(shards, out, mode="resume", **TEXT)
    before = contents(out)

    def refused(message, scorer=model, **changes):
        with pytest.raises(tfscore.TfScoreError, match=message):
            scorer.predict_files(shards, out, mode="resume", **{**TEXT, **changes})
        assert contents(out) == before

    refused(r'keep was \["id"\] and is now \["x"\]', keep=["x"])
    refused("shards was not given and is now 3", shards=3)
    refused("fingerprint", tfscore.load(export_lookup(tmp_path / "retrained", factor=4)))
    os.utime(shards / "shard-0", (1, 1))
    refused("shard-0 has another modification time")
    (shards / "shard-1").write_bytes(b"")
    refused(r"shard-1 had \d+ bytes and now has 0")
    (shards / "shard-2").rename(shards / "shard-9")
    refused("shard-2 is gone.*shard-9 is new")

    record = out / "_tfscore_resume" / "job.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "version": 2}))
    before = contents(out)
    refused("has version 2")


def test_resume_refuses_an_output_that_a_rerun_would_read(model, shards):
    with pytest.raises(tfscore.TfScoreError, match="outside the input folder"):
        model.predict_files(shards, shards / "scores", mode="resume")
    for mode in "resume", "append":
        with pytest.raises(tfscore.TfScoreError, match="outside the input folder"):
            model.predict_files(f"{shards}/s*", shards / "scores", mode=mode)


def test_a_job_that_died_while_committing_is_neither_appended_to_nor_read(model, shards, out):
    (out / "_SUCCESS").rename(out / "_tfscore_staging_1")
    with pytest.raises(tfscore.TfScoreError, match="not finished"):
        model.predict_files(shards, out, mode="append")
    with pytest.raises(tfscore.TfScoreError, match="not finished"):
        model.predict_files(f"{out}/part-*", out.with_name("downstream"))


def test_overwrite_refuses_the_input_of_a_cached_dataframe(spark, model, shards):
    df = spark.read.format("tfrecord").load(str(shards)).cache()
    with pytest.raises(tfscore.TfScoreError, match="contains the job's input"):
        model.write(df, shards, mode="overwrite")
    df.unpersist()
