"""`predict` inside larger queries, through the plan node and through the fallback."""

import datetime
import decimal
import re

import pytest
from pyspark.errors import AnalysisException
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row
from pyspark.sql import functions as F

pytestmark = pytest.mark.usefixtures("route")


@pytest.fixture
def df(spark, table):
    return spark.read.parquet(table).where("id < 30")


def test_a_self_join_and_a_union_keep_their_sides_apart(heads, df):
    scored = heads.model.predict(df)
    pairs = scored.alias("a").join(scored.alias("b"), F.expr("a.id = b.id + 1"))
    rows = pairs.selectExpr("a.id", "a.total", "b.total AS before").collect()
    heads.check(rows, range(1, 30))
    heads.check([Row(id=row.id - 1, total=row.before) for row in rows], range(29))
    heads.check(scored.where("id < 2").union(scored.where("id > 27")).collect(), [0, 1, 28, 29])


def test_one_model_feeds_another(heads, df):
    first = heads.model.predict(df, fetch={"twice": "double"})
    second = heads.model.predict(first, feed={"x": "twice"}, fetch={"sum": "total"}, batch_size=7)
    heads.check(second.selectExpr("id", "sum / 2 AS total").collect(), range(30))


def test_columns_of_every_kind_wait_unchanged(spark, heads):
    row = Row(
        x=[1.0, 2.0, 3.0, 4.0],
        when=datetime.datetime(2020, 2, 29, 1, 2, 3),
        span=datetime.timedelta(days=2),
        price=decimal.Decimal("12.5"),
        tags={"a": [Row(raw=bytearray(b"\xff\0"))]},
        vector=Vectors.sparse(5, {1: 2.0}),
    )
    df = spark.createDataFrame([row]).select("*", F.lit(None).alias("a.b"), "price")
    scored = heads.model.predict(df, fetch={"total": "total"})
    assert scored.columns == [*df.columns, "total"]
    assert [tuple(each) for each in scored.collect()] == [(*df.first(), 10.0)]


def test_bad_rows_are_kept_or_skipped_and_nulls_stay_null(spark, heads):
    df = spark.createDataFrame([(0, [1.0] * 4), (1, [1.0]), (2, None)], "id int, x array<float>")
    kept = heads.model.predict(df, on_error="keep").collect()
    assert [(row.total, bool(row["_error"])) for row in kept] == [
        (4.0, False),
        (None, True),
        (None, False),
    ]
    skipped = heads.model.predict(df, on_error="skip")
    assert skipped.columns == ["id", "x", "double", "total"]
    assert [(row.id, row.total) for row in skipped.collect()] == [(0, 4.0), (2, None)]


def test_a_python_function_reads_the_scores(heads, df):
    negated = F.udf(lambda total: -total, "float")
    query = heads.model.predict(df).select("id", (-negated("total")).alias("total"))
    heads.check(query.collect(), range(30))


def test_sql_scores_a_view_a_subquery_and_a_cte(spark, heads, df):
    df.createOrReplaceTempView("events")
    query = f"SELECT * FROM tf_predict(TABLE(events), '{heads.path}')"
    assert spark.sql(query).columns == [*df.columns, "double", "total"]
    heads.check(spark.sql(query).collect(), range(30))
    query = f"""
        WITH few AS (SELECT id, x AS pixels FROM events WHERE id < 9)
        SELECT few.id, scored.z FROM few JOIN tf_predict(
            TABLE(SELECT * FROM few WHERE id > 2), '{heads.path}', batch_size => 4,
            feed => map('x', 'pixels'), fetch => map('z', 'total', 'a', 'double'),
            tags => array('serve'), engine => 'tensorflow', on_error => 'skip'
        ) scored ON few.id = scored.id
    """
    heads.check(spark.sql(query).collect(), range(3, 9), "z")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'{path}'", "takes a table, a model's path"),
        ("TABLE(events), '{path}', shards => 2", "no option 'shards'"),
        ("TABLE(events), '{path}', batch_size => rand()", "must be a constant"),
        ("TABLE(events), '{path}', fetch => map('t', 'totl')", "total"),
        ("TABLE(events), '{path}', fetch => map('id', 'total')", "fetch => map('a', 'b')"),
        ("TABLE(events), '{path}/absent'", "absent"),
    ],
)
def test_a_wrong_sql_call_says_what_is_expected(spark, heads, df, arguments, message):
    df.createOrReplaceTempView("events")
    with pytest.raises(AnalysisException, match=re.escape(message)) as caught:
        spark.sql(f"SELECT * FROM tf_predict({arguments.format(path=heads.path)})")
    assert len(str(caught.value).splitlines()) <= 3


def test_describe_shows_a_call_of_tf_predict(spark):
    lines = spark.sql("DESCRIBE FUNCTION tf_predict").collect()
    assert any("tf_predict(TABLE(events)" in line[0] for line in lines)


def test_a_permanent_view_over_tf_predict_scores_in_another_session(spark, heads, table):
    spark.sql(f"""
        CREATE VIEW lasting AS SELECT id, total
        FROM tf_predict(TABLE(SELECT * FROM parquet.`{table}` WHERE id < 9), '{heads.path}')
    """)
    try:
        heads.check(spark.newSession().table("lasting").collect(), range(9))
    finally:
        spark.sql("DROP VIEW lasting")


def test_a_stream_keeps_its_watermark_and_its_state_across_a_restart(spark, heads, tmp_path):
    schema = "id long, x array<float>, time timestamp"

    def add_and_run(*events):
        rows = [(i, heads.x[i].tolist(), datetime.datetime(2024, 1, 1, hour)) for i, hour in events]
        spark.createDataFrame(rows, schema).coalesce(1).write.mode("append").parquet(source)
        stream = spark.readStream.schema(schema).parquet(source).withWatermark("time", "1 hour")
        # In append mode, Spark refuses this aggregate unless the watermark has passed `predict`.
        hourly = heads.model.predict(stream).groupBy(F.window("time", "1 hour"))
        sums = hourly.agg(F.min("id").alias("id"), F.sum("total").alias("total"))
        writer = sums.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
        writer.trigger(availableNow=True).start(output).awaitTermination()

    source, output = str(tmp_path / "in"), str(tmp_path / "out")
    add_and_run((0, 0), (1, 5))
    add_and_run((2, 0), (3, 5), (4, 9))  # Row 2 is too late.
    found = {row.id: row.total for row in spark.read.parquet(output).collect()}
    expected = {0: heads.total[0], 1: heads.total[1] + heads.total[3]}
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("condition", ["true", "id >= 0"], ids=["batches", "rows"])
def test_input_file_name_stays_true_for_each_row(spark, heads, table, route, conf, condition):
    conf("spark.sql.files.minPartitionNum", "1")
    df = spark.read.parquet(table).where(condition)
    assert df.rdd.getNumPartitions() == 1
    rows = heads.model.predict(df).selectExpr("*", "input_file_name() AS file").collect()
    heads.check(rows, range(3000))
    assert all(f"/day={row.day}/" in row.file for row in rows)


def test_sql_scores_a_stream(spark, heads, table):
    stream = spark.readStream.schema(spark.read.parquet(table).schema).parquet(table)
    stream.where("id < 9").createOrReplaceTempView("arrivals")
    scored = spark.sql(f"SELECT * FROM tf_predict(TABLE(arrivals), '{heads.path}')")
    writer = scored.writeStream.format("memory").queryName("scores").trigger(availableNow=True)
    writer.start().awaitTermination()
    heads.check(spark.table("scores").collect(), range(9))
