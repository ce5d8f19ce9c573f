"""`predict_table`, and the progress and the interruption of a job."""

import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfscore
from tests.support import commands


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


@pytest.fixture
def tables(spark):
    """The names of a view of three days, and of a table that does not exist."""
    events, scores = (f"t{uuid.uuid4().hex[:8]}" for _ in range(2))
    spark.sql("SELECT id, id x, int(id / 2) day FROM range(6)").createTempView(events)
    return events, scores


def test_predict_table_replaces_one_day_from_any_thread(spark, model, tables):
    def night(day, **options):
        where = f"day = {day}"
        return model.predict_table(*tables, where=where, keep="id", partition_by="day", **options)

    assert (night(0).rows, spark.table(tables[1]).count()) == (2, 2)
    with pytest.raises(tfscore.TfScoreError, match="or mode=overwrite or append"):
        night(1)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda day: night(day, mode="overwrite"), [1, 2, 0]))
    found = [tuple(row) for row in spark.table(tables[1]).orderBy("id").collect()]
    assert found == [(i, 3 * i, i // 2) for i in range(6)]
    assert spark.conf.get("spark.sql.sources.partitionOverwriteMode") == "STATIC"


@pytest.mark.parametrize("call", ["write", "predict_table"])
def test_a_job_shows_progress_until_ctrl_c_stops_it(
    spark, model, tables, call, monkeypatch, tmp_path
):
    endless = spark.range(0, 10**12, 1, 1).selectExpr("id % 10 x")
    endless.createOrReplaceTempView(tables[0])
    shown = []

    class Terminal:
        def isatty(self):
            return True

        def flush(self):
            pass

        def write(self, text):
            shown.append(text)
            if "0/1 parts" in text and len(shown) == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", Terminal())
    arguments = (endless, tmp_path / "out") if call == "write" else tables
    with pytest.raises(KeyboardInterrupt):
        getattr(model, call)(*arguments)

    assert shown[0].startswith("\r[............] 0%, 0/1 parts")
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    assert spark.sparkContext.statusTracker().getActiveJobsIds() == []
    assert (list(tmp_path.iterdir()), spark.catalog.tableExists(tables[1])) == ([], False)


def test_a_job_is_in_its_callers_job_group(spark, model, tmp_path):
    spark.sparkContext.setLocalProperty("spark.jobGroup.id", "ours")
    try:
        model.write(spark.sql("SELECT 1L x"), tmp_path / "out")
    finally:
        spark.sparkContext.setLocalProperty("spark.jobGroup.id", None)
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    assert spark.sparkContext.statusTracker().getJobIdsForGroup("ours")


LATE_JAR = """
    import json, sys
    from pyspark.sql import SparkSession
    import tfscore

    builder = SparkSession.builder.master("local-cluster[1,1,1024]")
    spark = builder.config("spark.sql.warehouse.dir", sys.argv[2]).getOrCreate()
    spark.sql("SELECT id, id x FROM range(3)").createTempView("events")
    for _ in range(2):
        tfscore.load(sys.argv[1]).predict_table("events", "scores", keep="id", mode="overwrite")
    print(json.dumps(sorted(spark.table("scores").collect())))
"""


@pytest.mark.all
def test_executors_write_a_table_with_a_jar_that_came_late(lookup, tmp_path):
    assert commands.python(LATE_JAR, lookup, tmp_path) == [[0, 0], [1, 3], [2, 6]]
