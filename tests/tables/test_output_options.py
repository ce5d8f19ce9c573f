"""Each output option of a table takes effect or is refused; and tables that fill columns."""

import pytest

from tests.support import advice
from tests.support.lakes import DELTA, ICEBERG, scores

TABLES = "--input-table {events} --output-table {scores} --keep id"
APPEND, OVERWRITE = f"{TABLES} --mode append", f"{TABLES} --mode overwrite"


def test_an_option_that_would_be_dropped_is_refused(lake):
    lake.refuses(f"{TABLES} --output-options compresion=zstd", "compresion would have no effect")
    assert not lake.exists("scores")
    lake.predict(TABLES)
    for flags, message in [
        (f"{APPEND} --output-options 'replaceWhere=id < 5'", "replaceWhere"),
        (f"{OVERWRITE} --where 'id < 5' --output-options 'replaceWhere=id < 5'", "replaceWhere"),
        (f"{APPEND} --output-options txnAppId=nightly", "txnAppId"),
        (f"{OVERWRITE} --output-options overwriteSchema=true", "Drop the table"),
        (f"{OVERWRITE} --output-options partitionOverwriteMode=dynamc", "static or dynamic"),
        (f"{OVERWRITE} --where 'id < 5' --output-options partitionOverwriteMode=static", "--where"),
        (f"{OVERWRITE} --output-options path=/elsewhere", "name a new table"),
        (f"{OVERWRITE} --output-options fs.s3a.secret.key=HIDDEN", r"^(?!.*HIDDEN).*fs\.s3a"),
    ]:
        lake.refuses(flags, message)
    assert lake.rows("scores") == scores(range(20))


def test_plain_files_keep_the_options_of_their_creation(parquet_lake, tmp_path):
    lake = parquet_lake
    flags = f"{OVERWRITE} --output-options path={tmp_path}/t --output-options compression="
    for _ in range(2):
        lake.predict(f"{flags}zstd")
    assert {file.suffixes[-2] for file in tmp_path.glob("t/part-*")} == {".zstd"}
    assert (tmp_path / "t/_SUCCESS").exists()
    lake.refuses(f"{flags}gzip", "keeps the options that it was created with")
    lake.refuses(f"{OVERWRITE} --output-options 'replaceWhere=id < 5'", "only Delta has it")
    lake.predict(f"{OVERWRITE} --where 'id < 50'")
    assert lake.rows("scores") == scores(range(20))


@DELTA
@pytest.mark.parametrize("by_path", [False, True])
def test_delta_replaces_only_what_its_own_option_says(logged_lake, by_path, tmp_path):
    lake = logged_lake
    if by_path:
        lake.names = {"scores": f"delta.`{tmp_path}/scores`"}
    lake.sql("CREATE TABLE {scores} (id long COMMENT 'key', y long) USING delta COMMENT 'ours'")
    lake.sql("INSERT INTO {scores} VALUES (1, -1), (99, -1)")
    lake.predict(f"{OVERWRITE} --output-options 'replaceWhere=id < 50'")
    assert lake.rows("scores") == [*scores(range(20)), (99, -1)]
    lake.predict(f"{OVERWRITE} --output-options userMetadata=monday")
    assert lake.rows("scores") == scores(range(20))
    assert lake.sql("DESCRIBE HISTORY {scores} LIMIT 1")[0]["userMetadata"] == "monday"
    assert lake.sql("DESCRIBE DETAIL {scores}")[0]["description"] == "ours"
    assert lake.sql("DESCRIBE {scores}")[0]["comment"] == "key"


@DELTA
def test_a_delta_transaction_is_written_once(logged_lake):
    flags = f"{APPEND} --output-options delta.appendOnly=true --output-options txnAppId=nightly"
    for version, written, copies in [(1, 20, 1), (1, 0, 1), (2, 20, 2)]:
        printed = logged_lake.predict(f"{flags} --output-options txnVersion={version}")
        assert printed.startswith(f"Wrote {written} rows")
        assert logged_lake.rows("scores") == sorted(scores(range(20)) * copies)
    assert logged_lake.sql("SHOW TBLPROPERTIES {scores} ('delta.appendOnly')")[0]["value"] == "true"


@ICEBERG
def test_iceberg_gets_its_options_in_every_mode(logged_lake):
    options = "--output-options write-format=orc --output-options snapshot-property.run="
    for run, flags in enumerate([APPEND, APPEND, OVERWRITE, f"{OVERWRITE} --where 'id >= 0'"]):
        logged_lake.predict(f"{flags} {options}{run}")
        latest = "SELECT summary.run FROM {scores}.snapshots ORDER BY committed_at DESC LIMIT 1"
        assert logged_lake.sql(latest) == [{"run": str(run)}]
    assert logged_lake.sql("SELECT DISTINCT file_format f FROM {scores}.files") == [{"f": "ORC"}]


def test_merge_schema_adds_a_column(logged_lake, tmp_path):
    lake, more = logged_lake, "--fetch y=y --fetch z=y"
    lake.create("scores", "id int, y long")
    lake.refuses(f"{APPEND} {more}", "has no column z.*mergeSchema=true")
    more += " --output-options mergeSchema=true"
    if lake.kind == "iceberg":
        caught = lake.refuses(f"{APPEND} {more}", "accept-any-schema")
        lake.sql(advice.command(caught, "ALTER TABLE"))
    lake.predict(f"{APPEND} {more}")
    assert lake.rows("scores", "id, z") == scores(range(20))
    lake.predict(f"{OVERWRITE} {more} --fetch w=y --where 'id < 50'")
    assert lake.rows("scores", "id, w") == scores(range(20))
    lake.sql("DELETE FROM {scores}")
    lake.predict(f"{TABLES} {more} --fetch w=y --fetch v=y --checkpoint {tmp_path}")
    assert lake.rows("scores", "id, v") == scores(range(20))


def test_a_column_gets_its_default(parquet_lake):
    lake = parquet_lake
    lake.create("scores", "id long, source string DEFAULT upper('batch'), y long, day date", "day")
    lake.predict(f"{OVERWRITE} --where \"day = '2026-12-24'\"")
    assert lake.rows("scores", "id, source, y") == [(i, "BATCH", 3 * i) for i in range(10)]


@DELTA
@pytest.mark.parametrize("partitioning", ["day", "odd"])
def test_delta_fills_generated_identity_and_default_columns(logged_lake, partitioning, tmp_path):
    lake = logged_lake
    tables = lake.gateway.jvm.io.delta.tables.DeltaTable

    def column(name):
        return tables.columnBuilder(lake.session, name).dataType("long")

    builder = tables.create(lake.session).tableName(lake["scores"])
    builder.addColumn(column("key").generatedAlwaysAsIdentity().build()).addColumn("id", "long")
    builder.addColumn(column("odd").generatedAlwaysAs("id % 2").build()).addColumn("y", "long")
    builder.addColumn("day", "date").addColumn("source", "string")
    builder.property("delta.feature.allowColumnDefaults", "supported")
    builder.partitionedBy(lake.strings([partitioning])).execute()
    lake.sql("ALTER TABLE {scores} ALTER COLUMN source SET DEFAULT 'batch'")
    night = f"{OVERWRITE} --keep day --where \"day = '2026-12-25'\""
    for flags in [f"{TABLES} --keep day --checkpoint {tmp_path}", night, f"{OVERWRITE} --keep day"]:
        lake.predict(flags)
        found = lake.rows("scores", "id, odd, y, source")
        assert found == [(i, i % 2, 3 * i, "batch") for i in range(20)]
        assert lake.sql("SELECT count(DISTINCT key) n FROM {scores}") == [{"n": 20}]


def test_a_new_table_takes_any_partition_name_and_needs_no_merging(lake):
    view = f"v{lake.prefix.split('.')[-1]}"
    lake.sql(f"CREATE TEMPORARY VIEW {view} AS SELECT id, x, day `größe-1` FROM {{events}}")
    flags = f"{OVERWRITE} --partition-by größe-1 --output-format {lake.kind}"
    for _ in range(2):
        lake.predict(f"{flags} --output-options mergeSchema=true".replace("{events}", view))
    assert lake.rows("scores") == scores(range(20))


def test_an_option_that_the_tables_own_would_override_is_refused(parquet_lake):
    parquet_lake.sql(
        "CREATE TABLE {scores} (id long, y long, day date) USING parquet PARTITIONED BY (day) "
        "OPTIONS (partitionOverwriteMode 'static')"
    )
    flags = f"{OVERWRITE} --output-options partitionOverwriteMode=dynamic"
    parquet_lake.refuses(flags, "keeps the options that it was created with")
