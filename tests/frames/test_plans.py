"""What Spark's optimiser does with `predict`."""

import pytest
import tensorflow as tf
from pyspark.sql import functions as F

import tfscore
from tests.support import models
from tests.support.plans import node, plan


@pytest.fixture(autouse=True)
def fixed_plans(conf):
    conf("spark.sql.adaptive.enabled", "false")


@pytest.fixture
def scored(spark, heads, table):
    return heads.model.predict(spark.read.parquet(table))


def metric(df, name):
    return node(df).metrics().apply(name).value()


def names(columns):
    return [columns.apply(at).name() for at in range(columns.size())]


@pytest.mark.parametrize("v1_sources", ["parquet", ""])
def test_filters_on_other_columns_reach_the_scan(spark, heads, table, conf, v1_sources):
    conf("spark.sql.sources.useV1SourceList", v1_sources)
    scored = heads.model.predict(spark.read.parquet(table))
    query = scored.where("total > 0 AND id < 90 AND day = 1")
    heads.check(query.collect(), [i for i in range(1, 90, 3) if heads.total[i] > 0])
    assert metric(query, "inputRows") == 30
    conf("spark.sql.maxMetadataStringLength", "1000")
    assert ("FileScan" if v1_sources else "BatchScan") in plan(query)
    assert "LessThan(id,90)" in plan(query).partition("PushedFilters")[2]
    assert "day" in plan(query).partition("PartitionFilters: [")[2].partition("]")[0]


def test_filters_reach_the_scan_in_a_session_without_the_extension(spark, heads, table):
    # The extension's rule is left out, as if the jar had come after the session.
    plain = spark.newSession()
    plain.conf.set("spark.sql.optimizer.excludedRules", "io.tfscore.internal.sql.ScoreLess")
    plain.conf.set("spark.sql.adaptive.enabled", "false")
    rows = plain.read.parquet(table).withColumnRenamed("note", "text")
    query = heads.model.predict(rows).where("id < 5").select("id", "total")
    heads.check(query.collect(), range(5))
    assert "LessThan(id,5)" in plan(query)
    assert names(node(query).output()) == ["id", "total"]
    assert "note" not in plan(query)


def test_unused_columns_and_outputs_are_pruned(heads, scored):
    query = scored.where("total > 1").select("id", "total")
    heads.check(query.collect(), [i for i, total in enumerate(heads.total) if total > 1])
    assert names(node(query).output()) == ["id", "total"]
    assert "note" not in plan(query)


def test_a_count_runs_no_model_unless_rows_can_be_skipped(spark, heads):
    df = spark.createDataFrame([([1.0] * 4,), ([1.0],), (None,)], "x array<float>")
    for on_error, count in [("fail", 3), ("keep", 3), ("skip", 2)]:
        query = heads.model.predict(df, on_error=on_error).groupBy().count()
        assert query.collect()[0][0] == count
        assert ("TfPredict" in plan(query)) == (on_error == "skip")


def test_an_unused_output_still_makes_its_bad_rows_skipped(spark, tmp_path):
    path = models.export(
        tmp_path / "model",
        lambda s: {"size": tf.strings.length(s), "number": tf.strings.to_number(s)},
        s=tf.TensorSpec([None], tf.string),
    )
    df = spark.createDataFrame([("1",), ("two",), ("3.25",)], "s string")
    scored = tfscore.load(path).predict(df, on_error="skip")
    assert [row["size"] for row in scored.select("size").collect()] == [1, 4]


def test_a_limit_scores_no_more_than_its_rows(scored):
    query = scored.limit(21)
    assert len(query.collect()) == 21
    assert metric(query, "inputRows") == 21


def test_a_random_model_is_neither_overtaken_by_a_filter_nor_shared(spark, table, tmp_path):
    path = models.export(
        tmp_path / "model",
        lambda x: {"noise": tf.random.uniform(tf.shape(x)[:1])},
        x=tf.TensorSpec([None, 4]),
    )
    model, df = tfscore.load(path, allow_random=True), spark.read.parquet(table)
    query = model.predict(df).where("id < 10")
    assert len(query.collect()) == 10
    assert metric(query, "inputRows") == df.count()
    assert not query._jdf.queryExecution().analyzed().deterministic()
    assert not model.predict(df).sameSemantics(model.predict(df))


def test_equal_calls_share_a_cached_result(spark, heads, table, scored):
    assert heads.model.predict(spark.read.parquet(table)).sameSemantics(scored)
    other = heads.model.predict(spark.read.parquet(table), feed={"x": "normalize(x, 0, 2)"})
    assert not other.sameSemantics(scored)


def test_the_counters_are_sql_metrics(spark, heads):
    rows = [([1.0] * 4,)] * 5 + [(None,)] * 2 + [([1.0],)]
    query = heads.model.predict(spark.createDataFrame(rows, "x array<float>"), on_error="skip")
    assert len(query.collect()) == 7
    counts = {name: metric(query, name) for name in ["inputRows", "nullRows", "failedRows"]}
    assert counts == {"inputRows": 8, "nullRows": 2, "failedRows": 1}
    names = node(query).metrics().keys().mkString(" ").split()
    times = [name for name in names if name.endswith("Nanos")]
    assert len(times) == 4
    assert all(metric(query, name) > 0 for name in ["batches", *times])


def test_wide_waiting_rows_end_a_batch_early(spark, heads, conf):
    conf("spark.tfscore.limit.batchBytes", "100k")
    df = spark.range(0, 100, numPartitions=1).select(
        F.array_repeat(F.col("id").cast("float"), 4).alias("x"),
        F.repeat(F.col("id").cast("string"), 30_000).alias("wide"),
    )
    query = heads.model.predict(df, batch_size=1000)
    rows = query.collect()
    assert [(row.total, row.wide) for row in rows] == [(4 * i, f"{i}" * 30_000) for i in range(100)]
    assert metric(query, "batches") >= 45


def test_show_scores_no_more_than_it_shows(spark, heads, capsys):
    x = "array_repeat(float(id), if(id > 20, 3, 4)) AS x"  # The later rows would fail the job.
    heads.model.predict(spark.range(0, 10_000, 1, 1).selectExpr(x)).select("total").show()
    assert "76.0" in capsys.readouterr().out


def test_a_round_robin_shuffle_never_mixes_two_runs_of_the_model(scored):
    def level(df):
        return node(df).execute().outputDeterministicLevel().toString()

    assert level(scored.repartition(3)) == "INDETERMINATE"
    assert level(scored.repartition(3, "id")) == "DETERMINATE"


@pytest.mark.parametrize("arguments", [(), (3,), ("id",)])
def test_nor_does_a_rebalance(scored, conf, arguments):
    conf("spark.sql.adaptive.enabled", "true")
    query = scored.hint("rebalance", *arguments)._jdf.queryExecution()
    found = query.executedPlan().inputPlan()
    while found.nodeName() != "TfPredict":
        found = found.children().head()
    level = found.execute().outputDeterministicLevel().toString()
    assert level == ("DETERMINATE" if arguments == ("id",) else "INDETERMINATE")


@pytest.fixture(scope="module")
def parser(spark, tmp_path_factory):
    """A model that rejects the texts that are not numbers."""
    path = tmp_path_factory.mktemp("parser") / "model"
    spec = tf.TensorSpec([None], tf.string)
    return tfscore.load(models.export(path, lambda s: {"y": tf.strings.to_number(s)}, s=spec))


@pytest.fixture
def texts(spark, conf):
    conf("spark.sql.ansi.enabled", "true")
    return spark.range(0, 10, 1, 1).selectExpr("id", "if(id = 3, 'x', string(id)) AS s")


@pytest.mark.parametrize("condition", ["int(s) > 5", "6 / (id - 3) BETWEEN 1 AND 2"])
def test_a_filter_that_can_fail_meets_no_row_removed_before_it(parser, texts, route, condition):
    kept = parser.predict(texts, on_error="keep")
    for good in [parser.predict(texts, on_error="skip"), kept.where("_error IS NULL")]:
        assert [row.id for row in good.where(condition).collect()] == [6, 7, 8, 9]


def test_harmless_filters_still_pass_skip(parser, texts):
    query = parser.predict(texts, on_error="skip").where("int(s) > 1 AND id % 2 = 1 AND id < 8")
    assert [(row.id, row.y) for row in query.collect()] == [(5, 5.0), (7, 7.0)]
    assert metric(query, "inputRows") == 4


def test_a_limit_counts_no_skipped_row(parser, texts):
    scored = parser.predict(texts, on_error="skip").limit(5)
    assert [row.id for row in scored.collect()] == [0, 1, 2, 4, 5]
