"""An overwrite deletes neither rows that its condition leaves out, nor what the job reads."""

import json
import shutil

import pytest

import tfscore
from tests.support.jobs import contents, write_shards
from tests.support.records import part_lines


def test_a_folder_loses_only_rows_that_the_same_condition_wrote(parquet_lake, tmp_path):
    lake, out = parquet_lake, tmp_path / "out"

    def flags(day, mode):
        return (
            f'--input-table {{events}} --keep id --output {out} --mode {mode} --where "day = {day}"'
        )

    def ids():
        return sorted(json.loads(line)["id"] for line in part_lines(out))

    for mode in "overwrite", "append", "overwrite", "overwrite":
        lake.predict(flags("'2026-12-24'", mode))
    assert ids() == list(range(10))
    lake.refuses(flags("'2026-12-25'", "overwrite"), "delete it first")
    lake.predict(flags("'2026-12-25'", "append"))
    for day in "'2026-12-24'", "'2026-12-25'":
        lake.refuses(flags(day, "overwrite"), "may hold rows that --where does not select")
    assert ids() == list(range(20))

    shutil.rmtree(out)
    moving = "least(current_date(), DATE '2026-12-24')"
    lake.predict(flags(moving, "overwrite"))
    lake.refuses(flags(moving, "overwrite"), "may have selected other rows")


def test_no_file_that_a_job_reads_is_overwritten(spark, lookup, conf, tmp_path):
    model, out, source = tfscore.load(lookup), tmp_path / "out", write_shards(tmp_path / "in", 1, 1)
    out.mkdir()
    (out / "names.txt").write_text("zero\n")
    (out / "schema.json").write_text(spark.sql("SELECT 1L x").schema.json())
    (out / "rows.json").write_text('{"x": 0}')
    before, one = contents(out), spark.sql("SELECT 0L x")

    def refused(role, call, rows, **options):
        with pytest.raises(tfscore.TfScoreError, match=f"contains the job's {role}"):
            call(rows, out, mode="overwrite", **options)
        assert contents(out) == before

    fetch = {"name": f"label(y, '{out}/names.txt')"}
    refused("file .*names.txt", model.predict_files, source, fetch=fetch)
    refused("file .*names.txt", model.write, one, fetch=fetch)
    refused("schema", model.predict_files, source, schema=out / "schema.json")
    lines = spark.sparkContext._jsc.textFile(f"{out}/rows.*")
    parsed = type(one)(spark._jsparkSession.read().json(lines), spark)
    refused("input", model.write, parsed)
    conf("spark.sql.sources.useV1SourceList", "")
    refused("input", model.write, one.where(f"x IN (SELECT x FROM json.`{out}/rows.json`)"))


def test_nor_is_one_in_a_tables_folder(parquet_lake, tmp_path):
    lake, table = parquet_lake, tmp_path / "table"
    lake.sql(f"CREATE TABLE {{scores}} (id long, y long) USING parquet LOCATION '{table}'")
    lake.model = shutil.copytree(lake.model, table / "_model")
    flags = "--input-table {events} --output-table {scores} --mode overwrite"
    lake.refuses(flags, "contains the job's model")
    assert (lake.model / "saved_model.pb").exists()


@pytest.mark.parametrize("where", ["c <> 'US'", "NOT (c LIKE 'U%' OR id > 9)", "c < 'E' OR id = 9"])
def test_a_null_is_not_selected(logged_lake, where):
    lake = logged_lake
    lake.create("places", "id long, x long, c string")
    lake.create("scores", "id long, y long, c string", "truncate(1, c)" * (lake.kind == "iceberg"))
    lake.sql("INSERT INTO {places} VALUES (1, 1, NULL), (2, 2, 'US'), (3, 3, 'DE'), (9, 9, NULL)")
    lake.sql("INSERT INTO {scores} VALUES (1, 0, NULL), (2, 0, 'US'), (3, 0, 'DE')")
    flags = "--input-table {places} --output-table {scores} --mode overwrite"
    lake.predict(f'{flags} --where "{where}"')
    assert lake.rows("scores") == [(1, 0), (2, 0), (3, 9), *[(9, 27)] * ("id = 9" in where)]
