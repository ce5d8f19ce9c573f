"""No job harms a table, and none takes a table's files for its rows."""

import json
import os
import sys
from pathlib import Path

import pytest

import tfscore
from tests.support import advice, commands, lakes
from tests.support.jobs import TEXT, contents, write_shards
from tests.support.records import part_lines

MODES = ["error", "overwrite", "append", "resume"]
LOGS = {
    "a Delta table": "_delta_log/00000000000000000000.json",
    "an Iceberg table": "metadata/00001-a.gz.metadata.json",
    "a Hudi table": ".hoodie/hoodie.properties",
    "a streaming query": "_spark_metadata/0",
}


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


def check_refusals(model, table, kind, tmp_path):
    """`table` is the only entry of its parent, and has files in `data/day=1`."""
    source, before = write_shards(tmp_path / "source", count=1), contents(table.parent)
    (tmp_path / "link").symlink_to(table / "data")
    for output in [table, table.parent, table / "data/day=1", table / "a/b", tmp_path / "link/new"]:
        for mode in MODES:
            with pytest.raises(tfscore.TfScoreError, match=rf"{kind}.*model\.predict\(df\)\.write"):
                model.predict_files(source, output, mode=mode)
            assert contents(table.parent) == before
    for path in [table, table.parent, table / "data", table / "data/*/*", tmp_path / "link"]:
        with pytest.raises(tfscore.TfScoreError, match=f"{kind}.*Read it with spark"):
            model.predict_files(path, tmp_path / "out")


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_is_neither_an_output_nor_an_input(spark, model, tmp_path, kind):
    table = tmp_path / "lake" / "table"
    write_shards(table / "data" / "day=1", count=1)
    (table / LOGS[kind]).parent.mkdir()
    (table / LOGS[kind]).write_text("{}")
    check_refusals(model, table, kind, tmp_path)
    with pytest.raises(tfscore.TfScoreError, match=kind):
        model.write(spark.sql("SELECT 1L x"), table, mode="overwrite")


@pytest.mark.all
def test_real_delta_and_iceberg_tables_are_byte_for_byte_the_same(model, tmp_path):
    uv, libraries = Path(sys.executable).with_name("uv"), tmp_path / "libraries"
    wanted = ["deltalake==1.7.0", "pyiceberg[sql-sqlite]==0.12.0"]
    commands.run(
        uv,
        "pip",
        "install",
        "--native-tls",
        "--python",
        sys.executable,
        "--target",
        libraries,
        *wanted,
    )
    program = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import deltalake, pyarrow as pa
        from pyiceberg.catalog.sql import SqlCatalog
        rows, home = pa.table({"x": [1, 2], "day": [1, 2]}), sys.argv[2]
        for mode in ["error", "overwrite"]:
            deltalake.write_deltalake(f"{home}/delta/lake/t", rows, partition_by="day", mode=mode)
        catalog = SqlCatalog("c", uri=f"sqlite:///{home}/catalog.db")
        catalog.create_namespace("n")
        table = catalog.create_table("n.t", rows.schema, f"file://{home}/iceberg/lake/t")
        table.append(rows)
        table.overwrite(rows)
        print(0)
    """
    commands.python(program, libraries, tmp_path)
    for name, kind in [("delta", "a Delta table"), ("iceberg", "an Iceberg table")]:
        table = tmp_path / name / "lake" / "t"
        write_shards(table / "data" / "day=1", count=1)
        check_refusals(model, table, kind, tmp_path / name)
    with pytest.raises(tfscore.TfScoreError, match="a Delta table"):
        model.predict_files(
            tmp_path / "delta/source", tmp_path / "delta/lake/t/day=2", mode="append"
        )


FOLLOW_THE_ADVICE = """
    import json, sys, pytest, tfscore
    from pyspark.sql import SparkSession
    from tests.support import advice

    lookup, folder, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    spark = tfscore.configure(SparkSession.builder.config(map=settings)).getOrCreate()
    model, df, found = tfscore.load(lookup), spark.sql("SELECT 1L x"), []
    for kind, name, root in [("delta", "d", "delta"), ("iceberg", "ice.db.t", "ice/db/t")]:
        root = f"{folder}/{root}"
        place = f"LOCATION '{root}'" if kind == "delta" else ""
        spark.sql(f"CREATE TABLE {name} USING {kind} {place} AS SELECT 2L x, 6L y")
        with pytest.raises(tfscore.TfScoreError, match="Part files would destroy it") as caught:
            model.write(df, root, mode="append")
        eval(advice.command(caught, "model.predict"))
        with pytest.raises(tfscore.TfScoreError, match="The input reaches into") as caught:
            model.predict_files(root, f"{root}-scores")
        model.write(eval(advice.command(caught, "spark.")), f"{root}-scores")
        found.append(sorted(row.y for row in spark.read.json(f"{root}-scores").collect()))
    print(json.dumps(found))
"""


@pytest.mark.all
def test_delta_and_iceberg_are_written_and_read_as_advised(lookup, tmp_path):
    home, settings = lakes.install(tmp_path / "ice")
    path = os.pathsep.join([str(home.parent), os.environ["PYTHONPATH"]])
    arguments = lookup, tmp_path, json.dumps(settings, default=str)
    env = {"SPARK_HOME": home, "PYTHONPATH": path}
    assert commands.python(FOLLOW_THE_ADVICE, *arguments, env=env) == [[3, 6]] * 2


def test_a_list_of_a_tables_files_is_no_way_around_it(model, tmp_path):
    files = list(write_shards(tmp_path / "table" / "day=1", count=2).iterdir())
    assert model.predict_files(files, tmp_path / "before").rows == 100
    (tmp_path / "table" / "_delta_log").mkdir()
    with pytest.raises(tfscore.TfScoreError, match="a Delta table"):
        model.predict_files(files, tmp_path / "out")


def test_a_streams_output_is_read_and_written_as_advised(spark, model, tmp_path):
    sink, checkpoint = tmp_path / "sink", str(tmp_path / "checkpoint")
    spark.sql("SELECT 1L x").write.json(str(tmp_path / "in"))
    df = spark.readStream.schema("x long").json(str(tmp_path / "in"))
    writer = model.predict(df).writeStream.format("json").option("checkpointLocation", checkpoint)
    writer.trigger(availableNow=True).start(str(sink)).awaitTermination()
    spark.sql("SELECT 2L x").write.json(str(tmp_path / "in"), mode="append")
    names = {"spark": spark, "model": model, "df": df}

    with pytest.raises(tfscore.TfScoreError, match="a streaming query") as caught:
        model.predict_files(tmp_path / "in", sink, mode="append")
    query = eval(advice.command(caught, "model.predict", ITS_CHECKPOINT=repr(checkpoint)), names)
    query.processAllAvailable()
    query.stop()

    with pytest.raises(tfscore.TfScoreError, match="a streaming query") as caught:
        model.predict_files(sink, tmp_path / "out")
    model.write(eval(advice.command(caught, "spark.read"), names), tmp_path / "out")
    assert sorted(json.loads(line)["y"] for line in part_lines(tmp_path / "out")) == [3, 6]


@pytest.mark.parametrize(("day", "mode"), [(2, "error"), (2, "resume"), (1, "append")])
def test_a_partition_of_orc_is_written_as_advised(spark, model, tmp_path, day, mode):
    out, df = tmp_path / "out", spark.sql("SELECT 2L x")
    spark.sql("SELECT 1L x, 3L y, 1 day").write.partitionBy("day").orc(str(out))
    with pytest.raises(tfscore.TfScoreError, match="holds orc files") as caught:
        model.predict_files(write_shards(tmp_path / "in", 1), out / f"day={day}", mode=mode)
    eval(advice.command(caught, "model.predict"), {"model": model, "df": df})
    assert sorted(spark.read.orc(str(out)).collect()) == [(1, 3, 1), (2, 6, day)]


@pytest.mark.parametrize(("mode", "kind"), [("append", "json"), ("overwrite", "parquet")])
def test_partition_folders_are_written_as_advised(spark, model, conf, tmp_path, mode, kind):
    out, df = tmp_path / "out", spark.sql("SELECT 2L x, 2 day, 9 hour")
    spark.sql("SELECT 1L x, 3L y, 1 day, 8 hour").write.save(str(out), kind, None, ["day", "hour"])
    conf("spark.sql.sources.partitionOverwriteMode", "dynamic")
    with pytest.raises(tfscore.TfScoreError, match="holds partition folders") as caught:
        model.write(df, out, mode=mode)
    eval(advice.command(caught, "model.predict"), {"model": model, "df": df})
    assert sorted(spark.read.load(str(out), kind).collect()) == [(1, 3, 1, 8), (2, 6, 2, 9)]


def test_partitions_of_csv_are_not_left_to_sparks_writer(spark, model, tmp_path):
    out, options = tmp_path / "out", {"output_format": "csv", "mode": "append"}
    model.write(spark.sql("SELECT 1L x"), out / "day=1", **options)
    with pytest.raises(tfscore.TfScoreError, match=r"partition's folder as the output\."):
        model.write(spark.sql("SELECT 2L x, 2 day"), out, **options)
    model.write(spark.sql("SELECT 2L x"), out / "day=2", **options)
    assert sorted(spark.read.csv(str(out), header=True).collect()) == [("3", 1), ("6", 2)]


def test_no_output_makes_a_folder_of_parts_unreadable(spark, model, tmp_path):
    out, rows = tmp_path / "out", spark.sql("SELECT 1L id, 1L x")
    model.predict(rows).selectExpr("id", "y", "1 day").write.partitionBy("day").parquet(str(out))
    before, options = contents(out), {"keep": ["id"], "output_format": "parquet"}
    for name, mode in [("day=1", "append"), ("day=2", "append"), ("day=2", "error")]:
        with pytest.raises(tfscore.TfScoreError, match="Set output_format to parquet"):
            model.write(rows, out / name, mode=mode)
    with pytest.raises(tfscore.TfScoreError, match="day=VALUE"):
        model.predict_files(write_shards(tmp_path / "in", count=1), out / "tuesday", **options)
    assert contents(out) == before
    model.write(rows, out / "day=1", mode="append", **options)
    assert spark.read.parquet(str(out)).count() == 2

    # The outputs of separate jobs are no table, whatever their names.
    for name, kind in [("rate=1", "parquet"), ("rate=2", "csv"), ("best", "json")]:
        assert model.write(rows, tmp_path / "runs" / name, output_format=kind).rows == 1


def test_a_folder_named_metadata_is_no_table(model, tmp_path):
    write_shards(tmp_path / "in" / "metadata", count=1)
    assert model.predict_files(tmp_path / "in", tmp_path / "out", **TEXT).rows == 50


def test_partition_folders_are_not_mixed_with_flat_files(spark, model, conf, tmp_path):
    out, rows = tmp_path / "out", spark.sql("SELECT 1L id, 1L x")
    model.predict(rows).selectExpr("id", "y", "1 day").write.partitionBy("day").parquet(str(out))
    before, options = contents(out), {"keep": ["id"], "output_format": "parquet"}
    conf("spark.sql.sources.partitionOverwriteMode", "DYNAMIC")
    for mode in ["append", "overwrite"]:
        with pytest.raises(tfscore.TfScoreError, match=r'day=1.*partitionBy\("day"\)'):
            model.write(rows, out, mode=mode, **options)
        assert contents(out) == before
    for mode in ["error", "overwrite", "append"]:
        model.write(rows, out / "day=2", mode=mode, **options)
    assert sorted(row.day for row in spark.read.parquet(str(out)).collect()) == [1, 2, 2]
    conf("spark.sql.sources.partitionOverwriteMode", "static")
    model.write(rows, out, mode="overwrite", **options)
    assert spark.read.parquet(str(out)).columns == ["id", "y"]
