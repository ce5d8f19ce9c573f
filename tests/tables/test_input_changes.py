"""`--checkpoint` scores each row that its input gains, or refuses."""

import os

import pytest

from tests.support.lakes import DELTA, ICEBERG, scores
from tfscore import TfScoreError

TABLES = "--input-table {events} --output-table {scores} --keep id"
MERGE = (
    "MERGE INTO {events} e USING (SELECT id, 1L x, DATE '2026-12-25' day FROM range(19, 22)) n "
    "ON e.id = n.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
)


@pytest.fixture
def files(logged_lake, tmp_path):
    """The flags of a job over JSON files, and a function that saves one with these ids."""

    def save(name, *ids, x=None):
        file = tmp_path / "in" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f'{{"id": {i}, "x": {i if x is None else x}}}\n' for i in ids))
        return file

    flags = TABLES.replace("{events}", f"json.`{tmp_path}/in`")
    return f"{flags} --output-format {logged_lake.kind} --checkpoint {tmp_path}/state", save


@DELTA
def test_a_rewritten_or_moved_file_is_refused_in_every_mode(logged_lake, files):
    lake, (flags, save) = logged_lake, files
    first = save("day=1/a b.json", 0, 1)
    lake.predict(flags)

    moved = first.parent.rename(first.parent.with_name("day=01"))
    for mode in "error", "append":
        lake.refuses(f"{flags} --mode {mode}", "has been moved to .*day=01/a b.json")
    moved.rename(first.parent)
    save("day=2/a b.json", 2)
    lake.predict(flags)

    save("day=1/a b.json", 3)
    for mode in "error", "append":
        lake.refuses(f"{flags} --mode {mode}", "day=1/a b.json has been written again")
    first.rename(first.with_name("b.json"))
    lake.predict(f"{flags} --mode append")
    assert lake.rows("scores") == scores(range(4))


@DELTA
def test_an_emptied_file_counts_as_gone_but_one_that_was_always_empty_does_not(logged_lake, files):
    flags, save = files
    save("empty.json")
    for row in range(2):
        file = save(f"{row}.json", row)
        for name in "_metadata", "_metadata.json":
            file.with_name(name).write_text(" " * (row + 1))
        logged_lake.predict(flags)
    assert logged_lake.rows("scores") == scores(range(2))
    save("rotated.json", 1)
    save("1.json")
    logged_lake.refuses(flags, "new files have replaced")


@DELTA
def test_old_days_may_be_deleted_while_new_ones_reuse_their_names(logged_lake, files):
    flags, save = files
    for day in range(3):
        file = save(f"day={day}/rows.json", day)
        logged_lake.predict(flags)
        file.unlink()
    assert logged_lake.rows("scores") == scores(range(3))


def test_a_run_with_no_good_row_passes_none(logged_lake, files):
    lake, (flags, save) = logged_lake, files
    flags += " --on-error skip"
    for first in 0, 2:
        file = save(f"{first}.json", first, first + 1, x=-1)
        with pytest.raises(TfScoreError, match="None of the 2 rows"):
            lake.predict(flags)
        save(file.name, first, first + 1)
        os.utime(file, (0, file.stat().st_mtime + 1))
        assert lake.predict(flags).startswith("Wrote 2 rows")
    # Rows that stay bad hold up no later ones.
    save("4.json", 4, x=-1)
    with pytest.raises(TfScoreError, match="None of the 1 rows"):
        lake.predict(flags)
    save("5.json", 5)
    with pytest.raises(TfScoreError, match="drop the input option maxfilespertrigger"):
        lake.predict(f"{flags} --input-options maxFilesPerTrigger=1")
    assert "1 bad row skipped" in lake.predict(flags)
    assert lake.rows("scores") == scores(range(4), [5])


def test_null_inputs_wait_for_the_right_feed(logged_lake, tmp_path):
    lake, flags = logged_lake, f"{TABLES} --checkpoint {tmp_path}"
    lake.predict(flags)
    lake.add_events(26, range(20, 23), x="NULL")
    with pytest.raises(TfScoreError, match="None of the 3 rows"):
        lake.predict(flags)
    lake.add_events(26, range(23, 25))
    assert lake.predict(f"{flags} --feed x=id").startswith("Wrote 5 rows")
    assert lake.rows("scores") == scores(range(25))


@pytest.mark.parametrize(
    "where",
    [
        "day < current_date()",
        "unix_date(day) * 86400 < unix_timestamp()",
        "day < DATE 'today'",
        "day < 'Yesterday'",
        "id < (SELECT max(id) FROM {events})",
    ],
)
def test_a_condition_that_moves_is_refused(parquet_lake, where, tmp_path):
    flags = f'{TABLES} --checkpoint {tmp_path} --where "{where}"'
    parquet_lake.refuses(flags, "would never be scored")


def test_a_condition_on_the_row_alone_is_not(parquet_lake, tmp_path):
    where = "day < '2027-01-01' AND string(x) <> 'today' AND rand() < 0.5"
    parquet_lake.refuses(
        f'{TABLES} --checkpoint {tmp_path} --where "{where}"', "Delta or an Iceberg"
    )


def test_skipping_updates_never_skips_a_merges_inserts(logged_lake, tmp_path):
    lake = logged_lake
    options = {
        "delta": ["skipChangeCommits"],
        "iceberg": ["streaming-skip-delete-snapshots", "streaming-skip-overwrite-snapshots"],
    }
    flags = f"{TABLES} --checkpoint {tmp_path}"
    lake.predict(flags)
    lake.sql("UPDATE {events} SET x = 0 WHERE id = 3")
    lake.sql("DELETE FROM {events} WHERE id = 4")
    lake.add_events(26, range(30, 32))
    lake.refuses(flags, f"updated or deleted.*{options[lake.kind][-1]}=true")
    flags += "".join(f" --input-options {name}=true" for name in options[lake.kind])
    assert lake.predict(flags).startswith("Wrote 2 rows")
    lake.sql(MERGE)
    for _ in range(2):
        lake.refuses(flags, "MERGE that both added|overwrite that added rows")
    assert lake.rows("scores") == scores(range(20), range(30, 32))


@DELTA
def test_deltas_change_feed_gives_a_merges_inserts(logged_lake, tmp_path):
    lake, flags = logged_lake, f"{TABLES} --checkpoint {tmp_path} --input-options"
    lake.sql("ALTER TABLE {events} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)")
    lake.refuses(f"{flags} ignoreChanges=true", "again")
    lake.predict(f"{flags} skipChangeCommits=true")
    lake.sql(MERGE)
    lake.refuses(f"{flags} skipChangeCommits=true", "readChangeFeed=true in place")
    assert lake.predict(f"{flags} readChangeFeed=true").startswith("Wrote 2 rows")
    assert lake.rows("scores") == [*scores(range(20)), (20, 3), (21, 3)]
    lake.sql("INSERT OVERWRITE {events} VALUES (1, 1, DATE '2026-12-24')")
    lake.refuses(f"{flags} readChangeFeed=true", "is a WRITE that both added")


def test_a_batch_that_the_formats_own_sink_committed_is_not_added_again(logged_lake, tmp_path):
    """Version 0.1 wrote through those sinks, and may have died before Spark noted the commit."""
    lake = logged_lake
    lake.create("scores", "id long, y long")
    rows = (
        lake.session.readStream().table(lake["events"]).selectExpr(lake.strings(["id", "3 * x y"]))
    )
    writer = rows.writeStream().format(lake.kind).option("checkpointLocation", str(tmp_path))
    trigger = lake.gateway.jvm.org.apache.spark.sql.streaming.Trigger.AvailableNow()
    writer.trigger(trigger).toTable(lake["scores"]).awaitTermination()
    record = '{{"version": 1, "input-table": "{events}", "output-table": "{scores}"}}'
    (tmp_path / "tfscore.json").write_text(record.format_map(lake))
    for file in (tmp_path / "commits").iterdir():
        file.unlink()
    lake.add_events(26, range(20, 22))
    assert lake.predict(f"{TABLES} --checkpoint {tmp_path}").startswith("Wrote 2 rows")
    assert lake.rows("scores") == scores(range(22))


@ICEBERG
def test_tables_may_be_named_without_their_namespace(logged_lake, tmp_path):
    lake = logged_lake
    flags = f"{TABLES} --checkpoint {tmp_path}".format_map(lake).replace("ice.db.", "")
    lake.sql("USE ice.db")
    try:
        lake.predict(flags)
        lake.add_events(26, range(20, 22))
        lake.predict(flags)
    finally:
        lake.sql("USE spark_catalog.default")
    assert lake.rows("scores") == scores(range(22))


@DELTA
def test_a_change_feed_that_is_turned_on_later_is_followed(logged_lake, tmp_path):
    lake, flags = logged_lake, f"{TABLES} --checkpoint {tmp_path} --input-options"
    lake.predict(f"{flags} skipChangeCommits=true")
    lake.sql("ALTER TABLE {events} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)")
    lake.add_events(26, range(30, 32))
    lake.refuses(f"{flags} readChangeFeed=true", "until a run has scored newer rows")
    lake.predict(f"{flags} skipChangeCommits=true")
    lake.sql(MERGE)
    lake.predict(f"{flags} readChangeFeed=true")
    assert [row[0] for row in lake.rows("scores")] == [*range(22), 30, 31]


@DELTA
@pytest.mark.parametrize("option", ["skipChangeCommits", "readChangeFeed"])
def test_an_update_that_brings_a_row_into_the_condition_is_refused(logged_lake, option, tmp_path):
    lake = logged_lake
    flags = f"{TABLES} --checkpoint {tmp_path} --where 'x < 10' --input-options {option}=true"
    lake.sql("ALTER TABLE {events} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)")
    lake.predict(flags)
    lake.sql("UPDATE {events} SET x = 0 WHERE id = 3")
    lake.predict(flags)
    lake.sql("UPDATE {events} SET x = 0 WHERE id = 13")
    lake.refuses(flags, "made --where select more rows")


@DELTA
def test_a_stream_starts_at_a_numbered_version(logged_lake, tmp_path):
    lake, flags = logged_lake, f"{TABLES} --checkpoint {tmp_path} --input-options startingVersion"
    lake.refuses(f"{flags}=latest", "startingVersion=2, once")
    lake.add_events(26, range(20, 22))
    lake.predict(f"{flags}=2")
    assert lake.rows("scores") == scores(range(20, 22))


@DELTA
def test_a_partition_outside_its_tables_folder_is_refused(logged_lake, tmp_path):
    lake, flags = logged_lake, f"{TABLES} --checkpoint {tmp_path}/state --output-format delta"
    lake.sql("DROP TABLE {events}")
    lake.sql("CREATE TABLE {events} (id long, x long, day date) USING parquet PARTITIONED BY (day)")
    lake.add_events(24, range(2))
    assert lake.predict(flags).startswith("Wrote 2 rows")
    lake.sql(f"ALTER TABLE {{events}} ADD PARTITION (day='2026-12-25') LOCATION '{tmp_path}/25'")
    assert lake.predict(flags).startswith("Wrote 0 rows")
    lake.add_events(25, range(2, 4))
    lake.refuses(flags, "lies outside the folder")
