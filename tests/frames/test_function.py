"""The model as a Column and as a SQL function."""

import numpy as np
import pytest
import tensorflow as tf
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

import tfscore
from tests.support import advice, models
from tests.support.plans import plan
from tests.support.scoring import identity


@pytest.fixture(scope="module")
def df(spark, table):
    return spark.read.parquet(table).where("id < 30")


@pytest.fixture(scope="module")
def total(heads):
    return heads.model.register("total", fetch={"total": "total"})


@pytest.fixture(scope="module")
def minus(spark, tmp_path_factory):
    """`a - b`, in which swapped arguments show."""
    spec, path = tf.TensorSpec([None], tf.int64), tmp_path_factory.mktemp("minus")
    return tfscore.load(models.export(path, lambda a, b: {"y": a - b}, a=spec, b=spec))


@pytest.fixture(scope="module")
def tens(spark, tmp_path_factory):
    """Ten times an index below 5. Any other index is a bad row."""
    path, spec = tmp_path_factory.mktemp("tens"), tf.TensorSpec([None], tf.int64)
    table = [0, 10, 20, 30, 40]
    return tfscore.load(models.export(path, lambda i: {"y": tf.gather(table, i)}, i=spec))


def nodes(query):
    return plan(query).count("TfPredict")


def values(query):
    return [row[0] for row in query.collect()]


def test_one_fetch_is_a_value_and_several_are_a_struct(heads, df, total, route):
    heads.check(df.withColumn("total", total("x")).collect(), range(30))
    both = df.select("id", heads.model(x=F.col("x")).alias("out"))
    assert both.schema["out"].dataType.names == ["double", "total"]
    heads.check(both.select("id", "out.total").collect(), range(30))
    assert nodes(both) == (route == "node")


def test_arguments_bind_by_name_in_every_form(spark, minus):
    df = spark.range(3).selectExpr("id AS b", "id * 10 AS a")
    minus.register("minus_of")
    calls = [
        minus("b", "a"),
        minus(b="b", a=F.col("a") + 0),
        minus(F.struct("b", "a")),
        minus("b", A="a"),
        F.expr("minus_of(b => b, a => a)"),
    ]
    assert [set(row) for row in df.select(*calls).collect()] == [{0}, {9}, {18}]
    assert values(df.select(minus(a="b", b="a"))) == [0, -9, -18]


def test_a_function_takes_the_columns_that_its_feeds_name(spark, heads):
    joined = heads.model.function(feed={"x": "concat(p, q, p, q)"}, fetch={"t": "total"})
    df = spark.range(3).selectExpr("float(id) AS u", "1f AS v")
    assert values(df.select(joined(p="u", q="v"))) == [2, 4, 6]


def test_nulls_and_constants_are_arguments(spark, minus):
    df = spark.range(3).selectExpr("nullif(id, 1) AS a")
    assert values(df.select(minus(a="a", b=F.lit(5)))) == [-5, None, -3]
    assert values(df.select(minus(a=F.lit(7), b=F.lit(5)))) == [2, 2, 2]


def test_naming_a_result_needs_no_projection(df, total):
    assert plan(df.select("id", total("x").alias("named"))).startswith("TfPredict")


def test_equal_calls_run_once(heads, df, total):
    query = df.withColumn("total", total("x")).where("total > 0").orderBy(total("x"))
    assert nodes(query) == 1
    heads.check(query.collect(), np.flatnonzero(heads.total[:30] > 0))
    both = df.select(heads.model("x").alias("out")).select("out.total", "out.double")
    assert nodes(both) == 1


def test_one_model_feeds_another_and_two_stand_side_by_side(spark, minus, tens):
    df = spark.range(5)
    query = df.select(minus(a=tens("id"), b="id"), tens("id"), tens(minus(a=F.lit(4), b="id")))
    assert [tuple(row) for row in query.collect()] == [
        (9 * i, 10 * i, 40 - 10 * i) for i in range(5)
    ]
    assert nodes(query) == 4


@pytest.mark.parametrize(
    "query",
    [
        "SELECT CASE WHEN id < 5 THEN tens(id) END FROM range(9)",
        "SELECT coalesce(if(id >= 5, -1, NULL), tens(id)) FROM range(9)",
        "SELECT id FROM range(9) WHERE id >= 5 OR tens(id) > 10",
        "SELECT id FROM range(9) WHERE id + 1 < 6 AND tens(id) > 10",
        "SELECT sum(tens(id)) FILTER (WHERE id < 5) FROM range(9)",
        "SELECT if(count(*) > 1, avg(tens(id)), -1) FROM range(5) GROUP BY id < 1 ORDER BY 1",
        "SELECT if(max(tens(id)) > 0, sum(tens(4 - id)), 0) FROM range(5)",
        "SELECT id FROM range(5) GROUP BY id HAVING tens(id) > 10 ORDER BY id",
        "SELECT transform(array(id), i -> tens(i)) FROM range(5)",
        "SELECT b.id FROM range(5) a LEFT JOIN range(5) b ON tens(a.id) = b.id * 10 + a.id * b.id",
        "SELECT tens(2)",
        "SELECT tens(i) FROM VALUES (1), (3) AS t(i)",
    ],
)
def test_a_call_sees_only_the_rows_that_reach_it(spark, tens, query):
    tens.register("tens")
    assert values(spark.sql(query)) == values(spark.sql(query.replace("tens(", "10 * (")))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM range(5) WHERE tens(id) IN (SELECT id FROM range(25))",
        "SELECT id FROM range(5) WHERE tens(id) NOT IN (SELECT id FROM range(25))",
        "SELECT b.id FROM range(5) a FULL JOIN range(25) b ON tens(a.id) = b.id",
        "SELECT b.id FROM range(5) a JOIN range(5) b ON tens(a.id) < tens(b.id)",
    ],
)
def test_a_call_on_one_side_of_a_join_is_batched(spark, tens, query):
    tens.register("tens")
    found, expected = (
        spark.sql(f"{q} ORDER BY 1") for q in (query, query.replace("tens(", "10 * ("))
    )
    assert nodes(found) == query.count("tens(")
    assert values(found) == values(expected)


def test_bare_numbers_are_the_values_of_a_lone_input(spark, mlp):
    df, model = spark.sql("SELECT 1 a, 2.5D b, 3F c, 4.25 d"), tfscore.load(mlp)
    (found,) = df.select(model(*"abcd"), model(F.struct(*"abcd"))).collect()
    expected = models.reference(mlp, x=np.float32([[1, 2.5, 3, 4.25]]))["y"]
    np.testing.assert_allclose(found, [expected[0]] * 2, rtol=1e-5)


def test_bare_columns_follow_the_rules_of_concat(spark, tmp_path):
    model = identity(tmp_path, [None, None])
    rows = [(1, True, [3.0, 4.0], 5.0), (None, True, [3.0], 5.0), (1, False, None, 5.0)]
    df = spark.createDataFrame(rows, "a long, b boolean, `c.d` array<double>, x float")
    columns = "a", "b", "`c.d`"
    model.register("joins")
    for call in model(*columns), model(F.struct(*columns)), F.expr("joins(a, b, `c.d`)"):
        assert values(df.select(call)) == [[1, 1, 3, 4], None, None]
    assert values(df.select(model("x", "a", "a"))) == [[5, 1, 1], None, [5, 1, 1]]
    assert values(df.select(model("x", "a"))) == [[5, 1], None, [5, 1]]
    assert values(df.select(model("a", F.lit(None)))) == [None] * 3
    halved = model.function(feed={"x": "normalize(v, 0, 2)"})
    assert values(df.select(halved("a", F.col("x") + 1))) == [[0.5, 3], None, [0.5, 3]]

    kept = identity(tmp_path, [None, 2], tf.int64).function(on_error="keep")
    large = F.lit(2**53 + 1)
    assert df.select(kept(large, "x")).first()[0].y == [2**53 + 1, 5]
    assert "in 'half'" in df.select(kept("a", F.lit(0.5).alias("half"))).first()[0]["_error"]
    with pytest.raises(AnalysisException, match="concat"):
        df.select(model("a", F.lit("text"))).collect()


def test_kept_errors_of_chained_models_stay_apart(spark, tens, minus):
    df = spark.range(4, 6)
    kept = df.select(tens.function(on_error="keep", error_column="why")("id").alias("out"))
    good, bad = values(kept)
    assert (good.y, good.why, bad.y) == (40, None, None)
    assert "is not in [0, 5)" in bad.why

    first = tens.predict(df, feed={"i": "id"}, on_error="keep", error_column="first")
    options = {"feed": {"i": "y"}, "fetch": {"z": "y"}, "on_error": "keep"}
    rows = tens.predict(first, error_column="second", **options).collect()
    assert [(row.first is None, row.second is None) for row in rows] == [
        (True, False),
        (False, True),
    ]


def test_error_column_names_the_reasons_in_files_and_instances(spark, tens, tmp_path):
    options = {"feed": {"i": "id"}, "on_error": "keep", "error_column": "why"}
    tens.write(spark.range(4, 6), tmp_path / "out", output_format="parquet", **options)
    assert spark.read.parquet(str(tmp_path / "out")).columns == ["y", "why"]
    assert tens.predict_instances([{"id": 4}], **options) == [{"y": 40, "why": None}]


def test_insert_and_a_stream_are_scored(spark, heads, table, df, total):
    df.createOrReplaceTempView("events")
    spark.sql("CREATE TABLE totals (id long, total float) USING parquet")
    try:
        spark.sql("INSERT INTO totals SELECT id, total(x) FROM events")
        heads.check(spark.table("totals").collect(), range(30))
    finally:
        spark.sql("DROP TABLE totals")
    stream = spark.readStream.schema(df.schema).parquet(table).where("id < 9")
    writer = stream.select("id", total("x").alias("total")).writeStream.format("memory")
    running = writer.queryName("called").trigger(availableNow=True).start()
    running.awaitTermination()
    heads.check(spark.table("called").collect(), range(9))
    assert "TfPredict" in running._jsq.explainInternal(False)


def test_a_filter_on_other_columns_still_reaches_the_scan(spark, table, total):
    query = spark.read.parquet(table).where((total("x") > 0) & (F.col("id") == 7)).select("id")
    assert "EqualTo(id,7)" in plan(query)
    assert "note" not in plan(query)


def test_a_column_works_in_another_session(spark, minus):
    other = spark.newSession()
    assert values(other.range(2).select(minus(a="id", b=F.lit(1)))) == [-1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("minus_of()", "minus_of(a => ..., b => ...)"),
        ("minus_of(a => id, c => id)", "no argument 'c'"),
        ("minus_of(id + 1, id + 2)", "needs a name"),
        ("minus_of(a => id)", "Nothing feeds the input 'b'"),
        ("minus_of(a => id, b => 'text')", "Cannot feed b"),
    ],
)
def test_a_wrong_call_is_a_short_analysis_error(spark, minus, call, message):
    minus.register("minus_of")
    with pytest.raises(AnalysisException) as caught:
        spark.sql(f"SELECT {call} FROM range(3)")
    assert message in str(caught.value)
    assert len(str(caught.value).splitlines()) <= 3


@pytest.mark.parametrize("arguments", ["", "a => id, c => id", "id + 1, id + 2"])
def test_the_call_that_an_error_shows_runs(spark, minus, arguments):
    minus.register("minus_of")
    with pytest.raises(AnalysisException) as caught:
        spark.sql(f"SELECT minus_of({arguments}) FROM range(3)")
    call = advice.command(caught, "minus_of(a => ...", "id", "1")
    assert values(spark.sql(f"SELECT {call} FROM range(3)")) == [-1, 0, 1]


def test_describe_shows_the_arguments(spark, minus):
    minus.register("minus_of")
    assert "minus_of(a => ..., b => ...)" in str(values(spark.sql("DESCRIBE FUNCTION minus_of")))


def test_what_no_call_could_do_is_refused_at_once(minus):
    with pytest.raises(tfscore.TfScoreError, match="cannot skip"):
        minus.function(on_error="skip")
    with pytest.raises(tfscore.TfScoreError, match="lit"):
        minus(a="id", b=3)


def test_a_number_with_the_inputs_name_is_joined_and_an_array_is_not(spark, tmp_path):
    model = identity(tmp_path, [None, None])
    numbers, array = spark.sql("SELECT 1 x, 2 w"), spark.sql("SELECT array(1, 5) x, 2 w")
    for df, expected in [(numbers, [1, 2]), (array, [1, 5])]:
        assert list(df.select(model("x", "w"), model(F.struct("x", "w"))).first()) == [expected] * 2
