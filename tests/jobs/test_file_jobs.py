"""Which files a job reads, which parts it writes, and what it refuses before it starts."""

import json

import pytest
from pyspark.sql import functions as F

import tfscore
from tests.support.jobs import TEXT, lines, write_shards
from tests.support.records import example, part_lines, parts, write_records


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


def test_sorted_files_are_dealt_in_turn_and_reported(model, tmp_path):
    out = tmp_path / "out"
    report = model.predict_files(write_shards(tmp_path / "in", 3, 5), out, shards=2, **TEXT)
    assert sorted(path.name for path in out.iterdir()) == ["_SUCCESS", "part-00000", "part-00001"]
    assert part_lines(out) == lines([*range(5), *range(10, 15), *range(5, 10)])
    assert (report.rows, report.null_rows, report.failed_rows) == (15, 0, 0)
    assert list(report.files) == [f"file:{path}" for path in parts(out)]


def test_more_shards_than_records_gives_empty_parts(model, tmp_path):
    out = tmp_path / "out"
    name = "prediction.results-{index}-of-{count}"
    model.predict_files(write_shards(tmp_path / "in", 1, 2), out, shards=5, part_name=name, **TEXT)
    assert [p.name for p in parts(out)] == [
        f"prediction.results-0000{i}-of-00005" for i in range(5)
    ]
    assert part_lines(out) == lines(range(2))


def test_nested_folders_are_read_and_markers_are_not(model, tmp_path):
    root = tmp_path / "in"
    read = ["a", "day=1/b c%20", "day=2/deep/er/c", "_key=3/d", "e[1]", "f:g"]
    skipped = ["_SUCCESS", ".a.swp", "_temporary/0/x", "day=1/.hidden/x", "x._COPYING_"]
    for i, name in enumerate(read + skipped):
        write_records(root / name, [example(id=i, x=i)])
    (root / "empty").touch()
    model.predict_files(root, tmp_path / "folder", **TEXT)
    assert sorted(part_lines(tmp_path / "folder")) == lines(range(6))

    model.predict_files([f"{root}/*/*", root / "e[1]", root / "day=2"], tmp_path / "list", **TEXT)
    assert sorted(part_lines(tmp_path / "list")) == lines(range(1, 5))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("in/part-*", {}, "No file matches.*shard-0"),
        ("markers", {}, "No file matches"),
        ("in/shard-[", {}, "not a valid glob"),
        ("delta", {}, "Delta table"),
        ("in", {"mode": "overwite"}, "Did you mean 'overwrite'"),
        ("in", {"input_format": "tfrecrod"}, "Did you mean 'tfrecord'"),
        ("in", {"shards": 0}, "shards is 0"),
        ("in", {"schema": "id lung"}, "not a list of columns"),
        ("in", {"keep": ["idd"]}, "Did you mean 'id'"),
        ("in", {"fetch": {"z": "yy"}}, "yy"),
    ],
)
def test_a_mistake_is_refused_before_any_task(spark, model, tmp_path, source, options, message):
    write_shards(tmp_path / "in", 1, 2)
    write_records(tmp_path / "markers" / "_SUCCESS", [])
    (write_shards(tmp_path / "delta", 1, 2) / "_delta_log").mkdir()
    scheduler = spark.sparkContext._jsc.sc().dagScheduler()
    jobs = scheduler.numTotalJobs()
    with pytest.raises(tfscore.TfScoreError, match=message):
        model.predict_files(f"{tmp_path}/{source}", tmp_path / "out", **options)
    assert scheduler.numTotalJobs() == jobs
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "uri", ["file://me:hunter2@/in", "s3a://KEY:hunter2/x@bucket/in", "nosuch://a/b?sig=hunter2"]
)
def test_no_error_repeats_a_credential(model, tmp_path, uri):
    shards = write_shards(tmp_path / "in", 1, 2)
    for source, output in [(uri, tmp_path / "out"), (shards, uri)]:
        with pytest.raises(tfscore.TfScoreError) as refusal:
            model.predict_files(source, output)
        assert "hunter2" not in str(refusal.value)


def test_skipped_rows_are_listed_with_their_file_and_offset(model, tmp_path):
    shards, out = write_shards(tmp_path / "in", 2, 5, bad={5, 7}), tmp_path / "out"
    report = model.predict_files(shards, out, on_error="skip", shards=2, **TEXT)
    assert part_lines(out) == lines([0, 1, 2, 3, 4, 6, 8, 9])
    assert (report.rows, report.failed_rows) == (8, 2)
    listed = [json.loads(line) for line in part_lines(out / "_errors")]
    offset = sum(len(example(id=i, x=x)) + 16 for i, x in [(5, -1), (6, 6)])
    name = f"file:{shards}/shard-1"
    assert [(row["file"], row["offset"]) for row in listed] == [(name, 0), (name, offset)]
    assert all("-1" in row["reason"] for row in listed)


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        ({19}, {}, "shard-3.*offset"),
        ({0, 5, 10}, {"on_error": "skip", "max_errors": 2}, "max_errors"),
        (set(range(20)), {"on_error": "keep"}, "20"),
    ],
)
def test_a_failed_job_leaves_nothing(model, tmp_path, bad, options, message):
    shards = write_shards(tmp_path / "in", 4, 5, bad)
    with pytest.raises(tfscore.TfScoreError, match=message):
        model.predict_files(shards, tmp_path / "out", shards=4, **options)
    assert not (tmp_path / "out").exists()


def test_a_dataframe_is_written_a_part_a_partition(spark, model, tmp_path):
    frame = spark.range(0, 30, 1, 3).select(
        F.lit("unused").alias("a.b"), "id", F.col("id").alias("x")
    )
    assert model.write(frame, tmp_path / "plain", **TEXT).rows == 30
    assert len(parts(tmp_path / "plain")) == 3
    assert part_lines(tmp_path / "plain") == lines(range(30))

    model.write(frame, tmp_path / "five", shards=5, **TEXT)
    assert len(parts(tmp_path / "five")) == 5
    assert sorted(part_lines(tmp_path / "five")) == sorted(lines(range(30)))

    for count in [None, 4]:
        out = tmp_path / f"empty-{count}"
        assert model.write(frame.where("false"), out, shards=count, **TEXT).rows == 0
        assert [part.read_text() for part in parts(out)] == [""] * (count or 1)


def test_a_damaged_record_is_passed_over_and_counted(model, tmp_path):
    shard = write_shards(tmp_path / "in", 1, 3) / "shard-0"
    content = bytearray(shard.read_bytes())
    size = len(content) // 3
    content[size + 14] ^= 1
    shard.write_bytes(content)
    with pytest.raises(tfscore.TfScoreError, match=f"shard-0 is damaged at offset {size}"):
        model.predict_files(shard, tmp_path / "out", **TEXT)
    report = model.predict_files(shard, tmp_path / "out", on_error="skip", **TEXT)
    assert (report.failed_rows, report.lost_bytes) == (1, size)
    assert part_lines(tmp_path / "out") == lines([0, 2])


def test_a_partition_of_a_delta_table_is_refused(model, tmp_path):
    write_shards(tmp_path / "table" / "day=1", 1, 3)
    (tmp_path / "table" / "_delta_log").mkdir()
    for name in "day=1", "day=*/shard-*":
        with pytest.raises(tfscore.TfScoreError, match="a Delta table"):
            model.predict_files(tmp_path / "table" / name, tmp_path / "out")


def test_text_in_a_hadoop_block_codec_is_refused(spark, model, tmp_path):
    spark.range(9).selectExpr("string(id)").write.text(f"{tmp_path}/in", compression="snappy")
    options = {"feed": {"x": "_offset"}, "on_error": "skip"}
    with pytest.raises(tfscore.TfScoreError, match="compressed with snappy"):
        model.predict_files(tmp_path / "in", tmp_path / "out", **options)


def test_tasks_see_the_sessions_sql_settings(spark, model, tmp_path):
    (tmp_path / "rows.csv").write_text("1,2020-1-5 extra\n")
    session = spark.newSession()
    session.conf.set("spark.sql.legacy.timeParserPolicy", "LEGACY")
    df = session.read.csv(f"{tmp_path}/rows.csv", "x long, day date", dateFormat="yyyy-MM-dd")
    model.write(df, tmp_path / "out", keep=["day"], output_format="text")
    assert part_lines(tmp_path / "out") == [f"{df.first().day} 3"] == ["2020-01-05 3"]
