"""`tfscore predict --input-table --output-table`: what it replaces, and what it refuses."""

import json
import re

import pytest

from tests.support import ROOT
from tests.support.jobs import lines
from tests.support.lakes import DELTA, ICEBERG, scores
from tests.support.records import part_lines
from tfscore import TfScoreError

TABLES = "--input-table {events} --output-table {scores}"
COLUMNS = "id long, y long, day date"


def night(day, condition=""):
    return f"{TABLES} --where \"day = '2026-12-{day}'{condition}\" --keep id --mode overwrite"


def test_the_nightly_recipe_leaves_each_row_once_and_the_other_days_alone(lake):
    recipe = re.search(
        r"(?s)## Score a table every night.*?tfscore predict --model \S+ (.*?)```",
        (ROOT / "docs/tables.md").read_text(),
    )
    flags = re.sub(r"-table (\w+)", r"-table {\1}", recipe[1].replace("\\\n", ""))

    def run(day):
        return lake.predict(flags.replace("$DAY", f"2026-12-{day}"))

    assert run(24).startswith(f"Wrote 10 rows to the table {lake['scores']} (")
    run(25)
    # Yesterday's input changes too, and must not be scored again.
    lake.add_events(24, range(20, 22))
    lake.add_events(25, range(22, 25))
    assert run(25).startswith("Wrote 13 rows")
    assert lake.rows("scores") == scores(range(20), range(22, 25))
    assert run(26).startswith("Wrote 0 rows")
    assert lake.rows("scores", "id, day")[9:11] == [(9, "2026-12-24"), (10, "2026-12-25")]
    described = {row["col_name"]: row["data_type"] for row in lake.sql("DESC EXTENDED {scores}")}
    assert (described["Provider"], "# Partition Information" in described) == (lake.kind, True)


def test_a_table_keeps_its_own_order_partitioning_and_properties(lake):
    lake.create("scores", "y long, ID long, day date", "day")
    lake.sql("INSERT INTO {scores} VALUES (-1, -1, DATE '2026-12-23'), (-2, -2, DATE '2026-12-25')")
    before = lake.sql("SHOW TBLPROPERTIES {scores} ('team')")
    lake.predict(night(25))
    assert lake.rows("scores") == [(-1, -1), *scores(range(10, 20))]
    report = json.loads(lake.predict(f"{TABLES} --mode overwrite --json"))
    assert (report["rows"], lake.rows("scores")) == (20, scores(range(20)))
    assert lake.sql("SHOW TBLPROPERTIES {scores} ('team')") == before
    lake.refuses(f"{night(25)} --partition-by id", "is partitioned by day, and not by id")


def test_part_of_a_partition_never_replaces_the_rest(lake):
    lake.create("scores", COLUMNS, "day")
    for _ in range(2):
        lake.predict(night(25, " AND id < 15"))
    lake.refuses(night(25, " AND id >= 15"), "holds rows that --where does not select")
    lake.refuses(night(25, " AND x >= 15"), "lacks the input columns to tell")
    assert lake.rows("scores") == scores(range(10, 15))
    # The table has no x, but the input shows that this is a whole day.
    lake.predict(f"{TABLES} --where 'x >= 10' --mode overwrite")
    assert lake.rows("scores") == scores(range(10, 20))


def test_an_input_of_one_day_does_not_show_that_partitions_are_whole(parquet_lake):
    lake = parquet_lake
    lake.sql("CREATE VIEW {today} AS SELECT *, id % 2 AS odd FROM {events} WHERE id >= 10")
    lake.create("scores", "id long, y long, odd long", "odd")
    lake.sql("INSERT INTO {scores} VALUES (1, 3, 1)")
    lake.refuses(night(25).replace("{events}", "{today}"), "keeps the columns of --where")
    assert lake.rows("scores") == [(1, 3)]


def test_sparks_option_for_sparing_partitions_is_followed(lake):
    lake.create("scores", COLUMNS, "day")
    lake.sql("INSERT INTO {scores} VALUES (-1, -1, DATE '2026-12-01')")
    lake.predict(f"{TABLES} --mode overwrite --output-options partitionOverwriteMode=dynamic")
    lake.predict(f"{night(25)} --output-options partitionOverwriteMode=dynamic")
    assert lake.rows("scores") == [(-1, -1), *scores(range(20))]


@DELTA
def test_a_new_delta_path_is_replaced_by_the_very_condition(logged_lake, tmp_path):
    lake = logged_lake
    lake.sql("CREATE VIEW {areas} AS SELECT id, x, if(id < 9, 'eu_west', 'europe') r FROM {events}")
    lake.names = {"scores": f"delta.`{tmp_path}/scores`"}
    flags = "--input-table {areas} --output-table {scores} --mode overwrite"
    lake.predict(flags)
    lake.predict(f"{flags} --where \"startswith(r, 'eu_') OR abs(id) = 19\"")
    lake.refuses(f"{flags} --where 'id = (SELECT max(id) FROM {{events}})'", "--partition-by")
    assert lake.rows("scores") == scores(range(20))


def test_a_table_without_partitions_loses_no_other_day(lake):
    lake.create("scores", "id int, y decimal(9, 0), day date")
    before = lake.sql("SHOW TBLPROPERTIES {scores} ('team')")
    again = f"{TABLES} --where \"day = '2026-12-25'\" --mode overwrite"
    for _ in range(2):
        lake.predict(again)
    lake.predict(f"{TABLES} --where \"day = '2026-12-24'\" --mode append")
    if lake.kind == "parquet":
        lake.refuses(again, "not partitioned by plain columns")
    else:
        lake.predict(again)
    lake.refuses(f"{TABLES} --where 'x < 5' --mode overwrite", "lacks the input columns")
    assert lake.rows("scores") == scores(range(20))
    assert lake.sql("SHOW TBLPROPERTIES {scores} ('team')") == before


@pytest.mark.all
def test_several_levels_with_nulls_and_a_fetched_column_are_replaced_exactly(lake):
    lake.sql("INSERT INTO {events} VALUES (20, 1, NULL), (21, NULL, DATE '2026-12-26')")
    flags = f"{TABLES} --keep id --partition-by day,y --mode overwrite --where"
    for condition in ["id = 1", "id > 18", "id > 18"]:
        lake.predict(f"{flags} '{condition}'")
    assert lake.rows("scores") == [(1, 3), (19, 57), (20, 3), (21,)]


def test_a_bad_row_leaves_the_table_as_it_was(lake):
    lake.predict(f"{TABLES} --keep id --partition-by day")
    lake.add_events(25, range(20, 22), x="-1")
    lake.add_events(25, range(22, 24), x="-1")
    for flags in night(25), f"{TABLES} --keep id --mode overwrite":
        with pytest.raises(TfScoreError, match="on_error") as caught:
            lake.predict(flags)
        assert caught.value.kind == "row"
    with pytest.raises(TfScoreError, match="max_errors=3"):
        lake.predict(f"{night(25)} --on-error skip --max-errors 3")
    assert lake.rows("scores") == scores(range(20))
    printed = lake.predict(f"{night(25)} --on-error skip")
    assert ("Wrote 10 rows" in printed, "4 bad rows skipped" in printed) == (True, True)
    assert lake.rows("scores") == scores(range(20))


def test_the_input_is_never_the_output(lake):
    lake.predict(TABLES)
    assert list(lake.sql("SELECT * FROM {scores}")[0]) == ["id", "x", "day", "y"]
    view = "v" + lake.prefix.split(".")[-1]
    lake.sql(f"CREATE TEMPORARY VIEW {view} AS SELECT id, x, day FROM {{scores}}")
    for source, mode in [("{scores}", "append"), (view, "overwrite")]:
        flags = f"--input-table {source} --output-table {{scores}} --mode {mode}"
        lake.refuses(flags, "is also the input")
    lake.add_events(26, range(20, 22))
    lake.predict(f"{TABLES} --mode append --where 'id NOT IN (SELECT id FROM {{scores}})'")
    assert lake.rows("scores") == scores(range(22))


def test_mistakes_are_refused_before_anything_is_written(parquet_lake, tmp_path):
    lake = parquet_lake
    lake.predict(f"{TABLES} --keep id --partition-by day")
    lake.sql("CREATE VIEW {view} AS SELECT 1L id, 1L y")
    lake.sql(
        f"CREATE TABLE {{static}} ({COLUMNS}) USING parquet PARTITIONED BY (day) "
        "OPTIONS (partitionOverwriteMode 'static')"
    )
    into = "--input-table {events} --output-table"
    for flags, message in [
        (TABLES, "already holds rows"),
        (f"{TABLES} --mode resume", "error, overwrite"),
        (f"{TABLES} --mode append --keep id,x", "has no column x"),
        (f"{TABLES} --mode append --keep day", "no value for id"),
        (f"{TABLES} --mode append --keep idd", "Did you mean 'id'"),
        (f"{TABLES} --mode append --where 'dya = 1'", "dya"),
        (f"{TABLES} --mode append --where 'day = = 1'", "Syntax error"),
        (f"{TABLES} --mode append --output-format delta", "not of the format delta"),
        (f"{TABLES} --mode append --checkpoint {tmp_path}", "Delta or an Iceberg"),
        (f"{into} {{new}} --checkpoint {tmp_path}", "Delta or an Iceberg"),
        (f"{into} {{new}} --partition-by dya", "column to partition by"),
        (f"{into} {{view}} --mode append", "is a view"),
        (f"{into} {{static}} --mode overwrite --where 'id > 9'", "partitionOverwriteMode=static"),
        ("--input-table {absent} --output-table {new}", "absent"),
        ("--input in --output-table {new}", "--input-table 'parquet"),
        ("--input in --output out --where true", "--where needs --input-table"),
        ("--input-table {events} --output out --partition-by day", "needs --output-table"),
        (f"{TABLES} --shards 2", "--shards is for files"),
    ]:
        lake.refuses(flags, message)
    assert lake.rows("scores") == scores(range(20))
    assert (lake.sql("SHOW TABLES LIKE '{new}'"), list(tmp_path.iterdir())) == ([], [])


def test_values_are_not_cut_or_swapped_to_fit_a_table(parquet_lake, mlp):
    lake, lake.model = parquet_lake, mlp
    lake.sql("CREATE VIEW {rows} AS SELECT array(1F, 2F, 3F, 4F) x")
    lake.create("whole", "y array<int>")
    lake.create("rounded", "y array<decimal>")
    lake.create("swapped", "y struct<values: array<double>, indices: array<double>>")
    flags = "--input-table {rows} --mode append --output-table"
    lake.refuses(f"{flags} {{whole}}", "would change its values")
    lake.refuses(f"{flags} {{rounded}}", "would change its values")
    lake.refuses(f"{flags} {{swapped}} --fetch 'y=top_k(y, 2)'", "would change its values")


def test_a_table_goes_to_files_and_files_to_a_table(parquet_lake, route, tmp_path):
    lake, out = parquet_lake, tmp_path / "out"
    flags = "--input-table {events} --where 'id < 5' --keep id --mode overwrite --output"
    lake.predict(f"{flags} {out}/day=1 --output-format text")
    assert sorted(part_lines(out / "day=1")) == lines(range(5))
    lake.refuses(f"{flags} {out}", "holds partition folders")
    lake.sql(f"INSERT OVERWRITE DIRECTORY '{tmp_path}/in' USING json SELECT 7 id, 7 x")
    printed = lake.predict(f"--input-table json.`{tmp_path}/in` --output-table {{scores}}")
    assert (printed[:11], lake.rows("scores")) == ("Wrote 1 row", [(7, 21)])


def test_an_append_does_not_publish_what_a_killed_one_left(parquet_lake, spark):
    lake = parquet_lake
    lake.predict(f"{TABLES} --keep id")
    (location,) = [row for row in lake.sql("DESC EXTENDED {scores}") if "Location" in row.values()]
    left = f"{location['data_type']}/_temporary/0/task_202612250000_0001_m_000000"
    spark.sql("SELECT 1L id, 3L y").write.parquet(left)
    lake.add_events(26, range(20, 22))
    lake.predict(f"{TABLES} --where 'id >= 20' --mode append")
    assert lake.rows("scores") == scores(range(22))


def test_deleted_rows_and_renamed_columns_are_read_and_written_as_such(logged_lake):
    lake = logged_lake
    lake.create("scores", "key long, y long, day date", "day")
    lake.sql("ALTER TABLE {scores} RENAME COLUMN key TO id")
    lake.sql("ALTER TABLE {events} RENAME COLUMN x TO renamed")
    lake.predict(f"{TABLES} --feed x=renamed")
    lake.sql("DELETE FROM {events} WHERE id = 12")
    lake.sql("DELETE FROM {scores} WHERE id IN (3, 13)")
    if lake.kind == "delta":
        (last,) = lake.sql("DESCRIBE HISTORY {scores} LIMIT 1")
        assert last["operationMetrics"]["numDeletionVectorsAdded"] == "2"
    for _ in range(2):
        lake.predict(f"{night(25)} --feed x=renamed")
    assert lake.rows("scores") == scores(range(3), range(4, 12), range(13, 20))


@ICEBERG
def test_hidden_partitions_are_replaced_by_the_condition(logged_lake):
    lake = logged_lake
    lake.create("scores", COLUMNS, "days(day), bucket(4, id)")
    lake.predict(TABLES)
    lake.sql("DELETE FROM {events} WHERE id > 10")
    lake.predict(night(25))
    assert lake.rows("scores") == scores(range(11))
