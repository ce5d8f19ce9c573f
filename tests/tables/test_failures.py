"""A table job that fails at any stage, or is killed, leaves the table as it was."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from tests.support import commands
from tests.support.jobs import compile_faulty_file_system, contents
from tests.support.lakes import scores
from tfscore import TfScoreError

TABLES = "--input-table {events} --output-table {scores} --keep id,day"
WAYS = {
    "append": "--mode append",
    "overwrite": "--mode overwrite",
    "day": "--mode overwrite --where \"day = '2026-12-25'\"",
}


@pytest.mark.parametrize("partitioning", ["day", pytest.param(None, marks=pytest.mark.all)])
def test_no_stage_of_a_job_changes_the_table_before_it_fails(lake, partitioning):
    lake.create("scores", "id int, y long, day date", partitioning)
    lake.predict(f"{TABLES} --where 'id > 9'")
    for columns, message in [
        ("id, bigint(NULL) x", "None of the"),
        ("id, if(id = 19, -1, 1) x", "on_error"),
        ("if(id = 19, 4000000000, id) id, x", "CAST_OVERFLOW"),
    ]:
        view = f"v{lake.prefix.split('.')[-1]}"
        lake.sql(
            f"CREATE OR REPLACE TEMPORARY VIEW {view} AS SELECT {columns}, day FROM {{events}}"
        )
        for way in WAYS.values():
            with pytest.raises(Exception, match=message):
                lake.predict(f"{TABLES} {way}".replace("{events}", view))
            assert lake.rows("scores") == scores(range(10, 20))


def test_first_rows_that_are_null_do_not_fail_a_job(parquet_lake):
    lake = parquet_lake
    lake.sql("CREATE VIEW {late} AS SELECT id, if(id = 99, id, NULL) x FROM range(0, 100, 1, 2)")
    printed = lake.predict("--input-table {late} --output-table {scores} --keep id")
    assert ("Wrote 100 rows" in printed, "99 rows with a null input (x: 99)" in printed) == (
        True,
        True,
    )
    assert lake.rows("scores")[-2:] == [(98,), (99, 297)]


def test_a_first_run_that_fails_leaves_no_table(lake, tmp_path):
    flags = TABLES
    if lake.kind == "delta":
        lake.names = {"scores": f"delta.`{tmp_path}/scores`"}
    elif lake.kind == "parquet":
        flags += f" --output-options path={tmp_path}/scores"
    lake.add_events(26, range(20, 21), x="-1")
    with pytest.raises(TfScoreError, match="on_error"):
        lake.predict(flags)
    assert list(tmp_path.iterdir()) == []
    assert lake.kind == "delta" or not lake.exists("scores")
    lake.predict(f"{flags} --on-error skip")
    assert lake.rows("scores") == scores(range(20))


def test_an_overwrite_drops_old_partitions_and_follows_moved_ones(parquet_lake, tmp_path):
    lake = parquet_lake
    lake.create("scores", "id long, y long, day date", "day")
    lake.sql(f"ALTER TABLE {{scores}} ADD PARTITION (day='2026-12-25') LOCATION '{tmp_path}/25'")
    lake.sql("INSERT INTO {scores} VALUES (-1, 0, DATE '2026-12-01'), (-2, 0, DATE '2026-12-25')")
    lake.predict(f"{TABLES} {WAYS['day']}")
    assert lake.rows("scores") == [(-1, 0), *scores(range(10, 20))]
    lake.predict(f"{TABLES} {WAYS['overwrite']}")
    assert lake.rows("scores") == scores(range(20))
    assert len(lake.sql("SHOW PARTITIONS {scores}")) == 2
    assert lake.sql(f"SELECT count(*) n FROM parquet.`{tmp_path}/25`") == [{"n": 10}]


STORAGE_FAULTS = """
    import json, sys
    from pyspark.sql import SparkSession
    import tfscore

    lookup, folder, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    settings["spark.hadoop.fs.faulty.impl.disable.cache"] = "true"
    spark = tfscore.configure(SparkSession.builder.config(map=settings)).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    spark.conf.set("fs.faulty.log", folder + "/log")
    model, found = tfscore.load(lookup), []
    spark.sql("CREATE TEMPORARY VIEW events AS SELECT id, id x, int(id / 2) day FROM range(6)")
    spark.sql(f'''CREATE TABLE scores USING parquet PARTITIONED BY (day)
        LOCATION 'faulty:{folder}/t' AS SELECT id, -1L y, day FROM events WHERE day < 2 ''')
    overwrites = [{"mode": "overwrite"}, {"mode": "overwrite", "where": "day >= 0"}]
    for fault, name, ways in [
        ("full", "part-.*", [*overwrites, {"mode": "append"}]),
        ("close", "part-.*", [*overwrites, {"mode": "append"}]),
        # While the new files move in, and while the old ones move out.
        ("rename", "day=2", [*overwrites, {"mode": "append"}]),
        ("rename", "1-.*", overwrites),
    ]:
        spark.conf.set("fs.faulty.fault", fault)
        spark.conf.set("fs.faulty.name", name)
        for options in ways:
            try:
                model.predict_table("events", "scores", **options)
            except tfscore.TfScoreError as error:
                stored = [row.y for row in spark.read.parquet(f"{folder}/t").collect()]
                found.append([error.kind, stored, spark.table("scores").count()])
    print(json.dumps(found))
"""


@pytest.mark.all
def test_plain_files_survive_a_failure_of_storage_in_a_task_or_in_the_commit(lookup, tmp_path):
    settings = compile_faulty_file_system(tmp_path / "classes")
    found = commands.python(STORAGE_FAULTS, lookup, tmp_path, json.dumps(settings, default=str))
    assert found == [["io", [-1] * 4, 4]] * 11
    assert not [name for name in contents(tmp_path / "t") if "staging" in name]


KILLED = """
    import sys
    import tfscore

    lookup, folder, mode, rows, partitioning = sys.argv[1:]
    spark = tfscore.session()
    columns = "id long, y long, day int"
    spark.sql(f"CREATE TABLE scores ({columns}) USING parquet {partitioning} LOCATION '{folder}'")
    if partitioning:
        spark.sql("MSCK REPAIR TABLE scores")
    spark.sql(f"CREATE TEMPORARY VIEW events AS SELECT id, id % 10000 x, 1 day FROM range({rows})")
    options = {"mode": "overwrite", "where": "day = 1"} if mode == "day" else {"mode": mode}
    tfscore.load(lookup).predict_table("events", "scores", **options)
    print(0)
"""


@pytest.mark.all
@pytest.mark.parametrize(("way", "keys"), [("overwrite", []), ("append", []), ("day", ["day"])])
def test_plain_files_survive_a_kill(spark, lookup, way, keys, tmp_path):
    folder = tmp_path / "scores"
    spark.sql("SELECT -1L id, -3L y, 1 day").write.partitionBy(*keys).parquet(str(folder))
    partitioning = "PARTITIONED BY (day)" if keys else ""
    command = (
        sys.executable,
        "-c",
        textwrap.dedent(KILLED),
        lookup,
        folder,
        way,
        2 * 10**7,
        partitioning,
    )
    with commands.background(*command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while not list(folder.glob(".tfscore-staging-*/*/*/part-*")):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)

    def rows():
        return [(row.id, row.y) for row in spark.read.parquet(str(folder)).orderBy("id").collect()]

    assert rows() == [(-1, -3)]
    commands.python(KILLED, lookup, folder, way, 5, partitioning, cwd=tmp_path)
    assert rows() == scores(range(-1 if way == "append" else 0, 5))
