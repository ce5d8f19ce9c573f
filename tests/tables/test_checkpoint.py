"""`--checkpoint` on real Delta and Iceberg tables, and commands that are killed."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support import commands, releases
from tests.support.lakes import DELTA, ICEBERG, scores
from tfscore import TfScoreError, _jars

TABLES = "--input-table {events} --output-table {scores} --keep id --partition-by day"


def test_each_run_scores_only_what_is_new(logged_lake, tmp_path):
    lake, flags = logged_lake, f"{TABLES} --where 'id <> 3' --checkpoint {tmp_path}/state"
    assert lake.predict(flags).startswith("Wrote 19 rows")
    assert lake.predict(flags).startswith("Wrote 0 rows")
    lake.add_events(25, range(20, 22))
    lake.add_events(26, range(22, 25))
    assert lake.predict(flags).startswith("Wrote 5 rows")

    # As after a crash between the table's commit and the checkpoint's.
    last = max((tmp_path / "state/commits").glob("[0-9]"))
    for path in last.parent.glob(f"*{last.name}*"):
        path.unlink()
    lake.predict(flags)
    for wrong, message in [
        (flags.replace("<> 3", "<> 4"), "--where was 'id <> 3' and is now 'id <> 4'"),
        (flags.replace("/state", "/other"), "The checkpoint is new"),
        (f"{flags} --mode overwrite", "cannot overwrite"),
    ]:
        with pytest.raises(TfScoreError, match=message):
            lake.predict(wrong)
    assert lake.rows("scores") == scores(range(3), range(4, 25))
    lake.sql("DROP TABLE {scores}")
    with pytest.raises(TfScoreError, match="which is gone"):
        lake.predict(flags)
    lake.create("scores", "id long, y long, day date", "day")
    with pytest.raises(TfScoreError, match="which is now empty"):
        lake.predict(flags)


def test_a_checkpoint_keeps_the_released_format(logged_lake, tmp_path):
    logged_lake.predict(f"{TABLES} --where 'id <> 3' --checkpoint {tmp_path}")
    tables = {"input-table": "{events}", "output-table": "{scores}"}
    names = {flag: name.format_map(logged_lake) for flag, name in tables.items()}
    stored = json.loads((tmp_path / "tfscore.json").read_text())
    assert stored == {"version": 1, "where": "id <> 3", **names}
    assert (tmp_path / "tfscore.written").read_bytes() == b""


@DELTA
@pytest.mark.parametrize("release", releases.holding("checkpoint"))
def test_a_released_checkpoint_goes_on_with_what_is_new(logged_lake, release, tmp_path):
    lake, stored = logged_lake, releases.copy(release, tmp_path)
    lake.model = stored / "model"
    lake.names = {name: f"delta.`file:{stored}/{name}`" for name in ("events", "scores")}
    lake.sql("INSERT INTO {events} VALUES (6, array(6F, 1F))")
    flags = "--input-table {events} --output-table {scores}"
    assert lake.predict(f"{flags} --checkpoint {stored}/checkpoint").startswith("Wrote 1 row")
    assert lake.rows("scores") == [(i, i / 2 - 2) for i in range(7)]


@ICEBERG
def test_a_new_stream_misses_no_row_of_an_expired_snapshot(logged_lake, tmp_path):
    lake = logged_lake
    lake.add_events(26, range(20, 23))
    lake.sql("DELETE FROM {events} WHERE id = 22")
    with pytest.raises(TfScoreError, match="cannot replay"):
        lake.predict(f"{TABLES} --checkpoint {tmp_path}")
    lake.sql("CALL ice.system.expire_snapshots('{events}', TIMESTAMP '2999-01-01')")
    with pytest.raises(TfScoreError, match="have expired"):
        lake.predict(f"{TABLES} --checkpoint {tmp_path}")
    lake.predict(TABLES)
    since = f"--input-options stream-from-timestamp={time.time_ns() // 10**6}"
    lake.add_events(27, range(22, 24))
    lake.predict(f"{TABLES} --checkpoint {tmp_path} --mode append {since}")
    assert lake.rows("scores") == scores(range(24))


def test_new_files_reach_a_new_table_once(logged_lake, tmp_path):
    lake = logged_lake
    if lake.kind == "delta":
        lake.names = {"scores": f"delta.`{tmp_path}/scores`"}
    flags = f"--input-table json.`{tmp_path}/in` --output-table {{scores}}"
    flags += f" --output-format {lake.kind}"
    for i in range(2):
        (tmp_path / f"in/day={i}").mkdir(parents=True)
        (tmp_path / f"in/day={i}/rows.json").write_text(f'{{"id": {i}, "x": {i}}}')
        # The second is dated long before the first, as a copy may be.
        os.utime(tmp_path / f"in/day={i}/rows.json", (0, time.time() - i * 30 * 86400))
        assert lake.predict(f"{flags} --checkpoint {tmp_path}/state").startswith("Wrote 1 row")
    (tmp_path / "in/day=0/rows.json").rename(tmp_path / "in/day=0/compacted.json")
    with pytest.raises(TfScoreError, match="day=0, new files have replaced"):
        lake.predict(f"{flags} --checkpoint {tmp_path}/state")
    assert lake.rows("scores", "id, y, day") == [(0, 0, 0), (1, 3, 1)]


@pytest.mark.parametrize("way", ["overwrite", "checkpoint"])
def test_a_command_that_is_killed_can_be_run_again(logged_lake, lake_spark, way, tmp_path):
    lake, rows = logged_lake, 2_000_000
    # Another process finds these tables with no metastore.
    if lake.kind == "delta":
        lake.names = {name: f"delta.`{tmp_path}/{name}`" for name in ("events", "scores")}
        lake.create("events", "id long, x long, day date", "day")
        lake.add_events(24, range(10))
        lake.add_events(25, range(10, 20))
        folder = tmp_path / "scores"
    else:
        folder = lake_spark.warehouse / "db" / lake["scores"].split(".")[-1]
    lake.create("scores", "id long, y long, day date", "day")
    flags = f"{TABLES} --checkpoint {tmp_path}/state"
    lake.predict(flags if way == "checkpoint" else TABLES)
    if way == "overwrite":
        flags = f"{TABLES} --where \"day = '2026-12-25'\" --mode overwrite"
    lake.add_events(25, range(20, rows), x="id % 10000")

    settings = {**lake_spark.settings, "spark.sql.catalogImplementation": "in-memory"}
    command = [sys.executable, "-m", "tfscore", *lake.words(flags), *commands.conf_flags(settings)]
    env, before = {"SPARK_HOME": lake_spark.home}, set(folder.rglob("*.parquet"))
    with commands.background(*command, env=env, stdout=subprocess.DEVNULL) as process:
        while set(folder.rglob("*.parquet")) == before:
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    assert lake.rows("scores") == scores(range(20))

    for _ in range(2):
        lake.predict(flags)
    counts = "count(*) n, count(DISTINCT id) ids, count_if(y = id % 10000 * 3) fit"
    assert lake.sql(f"SELECT {counts} FROM {{scores}}") == [{"n": rows, "ids": rows, "fit": rows}]


@pytest.mark.all
def test_the_script_finds_tables_in_the_hive_metastore(lookup, tmp_path):
    def spark_sql(statements):
        script = _jars.spark_home() / "bin" / "spark-sql"
        return commands.run(script, "--silent", "-e", statements, cwd=tmp_path).stdout

    spark_sql(
        "CREATE TABLE events USING parquet AS SELECT id, id x, 'b' day FROM range(2);"
        "CREATE TABLE scores (id bigint, y bigint) PARTITIONED BY (day string) STORED AS textfile;"
        "INSERT INTO scores PARTITION (day='a') VALUES (7, 7);"
        "INSERT INTO scores PARTITION (day='b') VALUES (8, 8)"
    )
    tables = ["--input-table", "events", "--output-table", "scores", "--where", "day = 'b'"]
    done = commands.cli("predict", "--model", lookup, *tables, "--mode", "overwrite", cwd=tmp_path)
    assert done.stdout.startswith("Wrote 2 rows to the table scores")
    found = spark_sql("SELECT * FROM scores ORDER BY id").splitlines()
    assert found[-3:] == ["0\t0\tb", "1\t3\tb", "7\t7\ta"]
