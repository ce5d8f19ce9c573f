"""`predict` straight over a Parquet scan, where our reader stands in for Spark's."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from tests.support.plans import node, plan
from tests.support.scoring import job_fails


@pytest.mark.parametrize("element", ["tinyint", "smallint", "int", "bigint", "float", "double"])
@pytest.mark.parametrize("native", ["true", "false"])
def test_a_columnar_scan_gives_what_its_rows_give(spark, heads, tmp_path, conf, element, native):
    conf("spark.tfscore.nativeParquet", native)
    conf("spark.sql.parquet.columnarReaderBatchSize", "50")
    # Most batches hold no null, and some hold each kind of odd row.
    x = """CASE id WHEN 60 THEN NULL WHEN 120 THEN array(1, NULL, 3, 4) WHEN 170 THEN array()
           WHEN 220 THEN array(1, 2, 3) ELSE array(id % 100, 1, -2, id % 7) END"""
    df = spark.range(0, 300, numPartitions=1).selectExpr(
        "id", f"cast({x} AS array<{element}>) AS x", "string(id) AS s", "id / 3D AS d"
    )
    df.write.parquet(str(tmp_path / "rows"))
    query = heads.model.predict(spark.read.parquet(str(tmp_path / "rows")), on_error="keep")
    rows = query.collect()
    assert node(query).readsBatches()
    is_ours = native == "true" and element not in ("tinyint", "smallint")
    assert ("Parquet (tfscore)" in plan(query)) == is_ours
    assert [tuple(row)[:4] for row in rows] == [tuple(row) for row in df.collect()]
    odd = {60, 120, 170, 220}
    assert [row.total for row in rows] == [
        None if i in odd else i % 100 - 1 + i % 7 for i in range(300)
    ]


@pytest.mark.parametrize("legacy", ["false", "true"])
def test_sparks_parquet_reader_takes_over_in_the_middle_of_a_file(
    spark, heads, tmp_path, conf, legacy
):
    conf("spark.sql.parquet.writeLegacyFormat", legacy)
    conf("spark.sql.parquet.columnarReaderBatchSize", "777")
    # Spark carries a string that is not UTF-8, and our reader refuses it.
    note = "if(id = 25000, string(unhex('ff')), string(id)) AS note"
    df = spark.range(0, 30_000, 1, 1).selectExpr(
        "id", "array_repeat(float(id), 4) AS x", note, "7 AS day"
    )
    df.write.partitionBy("day").option("parquet.enable.dictionary", "false").parquet(
        f"{tmp_path}/rows"
    )
    scored = heads.model.predict(spark.read.parquet(f"{tmp_path}/rows"))
    query = scored.select("id", "total", F.hex("note"), "day")
    assert "Parquet (tfscore)" in plan(query)
    assert query.collect() == df.select("id", F.col("id") * 4.0, F.hex("note"), "day").collect()


@pytest.mark.parametrize("options", [{}, {"compression": "zstd", "data_page_version": "2.0"}])
def test_our_parquet_reader_gives_each_row_of_a_split_file_once(
    spark, heads, tmp_path, conf, options
):
    conf("spark.sql.files.maxPartitionBytes", "9000")
    rows = pa.table({"ID": range(3000), "x": list(heads.x)})
    pq.write_table(rows, tmp_path / "rows", row_group_size=170, data_page_size=999, **options)
    df = spark.read.schema("id long, x array<float>, absent string").parquet(f"{tmp_path}/rows")
    query = heads.model.predict(df)
    assert "Parquet (tfscore)" in plan(query)
    assert query.rdd.getNumPartitions() > 5
    heads.check(query.collect(), range(3000))
    assert sorted(tuple(row)[:3] for row in query.collect()) == sorted(map(tuple, df.collect()))


def test_both_parquet_readers_can_share_a_split_file(spark, heads, tmp_path, conf):
    conf("spark.sql.files.maxPartitionBytes", "9000")
    notes = pa.array([b"\xff" if id % 700 == 699 else b"a" for id in range(3000)]).view(pa.string())
    rows = pa.table({"id": range(3000), "x": list(heads.x), "note": notes})
    pq.write_table(rows, tmp_path / "rows", row_group_size=170)
    query = heads.model.predict(spark.read.parquet(f"{tmp_path}/rows"))
    heads.check(query.withColumn("note", F.hex("note")).collect(), range(3000))


@pytest.mark.parametrize(("stored", "asked"), [("_file", "_file"), ("État", "état")])
def test_a_stored_column_is_found_as_spark_finds_it(spark, heads, tmp_path, stored, asked):
    pq.write_table(pa.table({stored: ["a", "b"], "x": list(heads.x[:2])}), tmp_path / "rows")
    df = spark.read.schema(f"`{asked}` string, x array<float>").parquet(f"{tmp_path}/rows")
    assert [row[asked] for row in heads.model.predict(df).collect()] == ["a", "b"]


def test_an_ambiguous_column_is_not_read_as_null(spark, heads, tmp_path):
    pq.write_table(pa.table({"Id": [1], "ID": [2], "x": list(heads.x[:1])}), tmp_path / "rows")
    df = spark.read.schema("id long, x array<float>").parquet(f"{tmp_path}/rows")
    with pytest.raises(Exception, match=r"(?i)duplicate field"):
        heads.model.predict(df).collect()


def test_a_row_group_past_the_limit_goes_to_sparks_reader(spark, heads, tmp_path, conf):
    conf("spark.tfscore.limit.rowGroupBytes", "1k")
    # A file of under 512 KiB is read whole, with its footer.
    rows = pa.table({"id": range(3000), "x": list(heads.x), "pad": ["a" * 300] * 3000})
    pq.write_table(rows, tmp_path / "rows", compression="none", use_dictionary=False)
    query = heads.model.predict(spark.read.parquet(f"{tmp_path}/rows"))
    assert "Parquet (tfscore)" in plan(query)
    heads.check(query.collect(), range(3000))


def test_damage_is_reported_and_only_sparks_reader_may_pass_over_it(spark, heads, tmp_path, conf):
    path = tmp_path / "rows"
    pq.write_table(pa.table({"id": range(3), "x": list(heads.x[:3])}), path)
    # In Thrift: the footer's num_rows, before its list of row groups. Spark does not check it.
    path.write_bytes(path.read_bytes().replace(b"\x16\x06\x19\x1c", b"\x16\x08\x19\x1c"))

    def scored(**options):
        return heads.model.predict(spark.read.options(**options).parquet(str(path))).collect()

    with job_fails("disagrees on the number of rows", "spark.tfscore.nativeParquet=false"):
        scored()
    heads.check(scored(ignoreCorruptFiles=True), range(3))
    conf("spark.tfscore.nativeParquet", "false")
    heads.check(scored(), range(3))


def test_a_missing_file_may_be_ignored(spark, heads, tmp_path):
    for name in ["a", "b"]:
        pq.write_table(pa.table({"id": range(3), "x": list(heads.x[:3])}), tmp_path / name)
    query = heads.model.predict(spark.read.options(ignoreMissingFiles=True).parquet(str(tmp_path)))
    (tmp_path / "a").unlink()
    assert "Parquet (tfscore)" in plan(query)
    heads.check(query.collect(), range(3))
