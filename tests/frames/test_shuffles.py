"""Which shuffles Spark must rerun whole, since a recomputed score could send a row elsewhere."""

import pytest

import tfscore
from tests.support import commands

SCORES_DECIDE = [
    "SELECT * FROM s ORDER BY total",
    "SELECT id FROM (SELECT id, round(total * 2) r FROM s) ORDER BY r DESC, id",
    "SELECT * FROM s DISTRIBUTE BY total > 0",
    "SELECT /*+ REPARTITION(3) */ * FROM s",
    "SELECT /*+ REPARTITION_BY_RANGE(3, total) */ * FROM s",
    "SELECT total > 0, count(*) FROM s GROUP BY 1",
    "SELECT DISTINCT total FROM s",
    "SELECT day, count(DISTINCT total) FROM s GROUP BY day",
    "SELECT day, avg(total) mean FROM s GROUP BY day ORDER BY mean",
    "SELECT day, count(*) n FROM s WHERE total > 0 GROUP BY day ORDER BY n",
    "SELECT id, rank() OVER (PARTITION BY int(total) ORDER BY id) FROM s",
    "SELECT /*+ MERGE(r) */ s.id, r.id FROM s JOIN range(9) r ON int(s.total) = r.id",
    "SELECT id, item FROM s LATERAL VIEW explode(double) AS item ORDER BY item",
    "SELECT * FROM (SELECT 1F v UNION ALL SELECT total FROM s) ORDER BY v",
    "SELECT day, total, count(*) FROM s GROUP BY CUBE(day, total)",
    "SELECT id FROM t ORDER BY heads(x).total",
    "SELECT id FROM t ORDER BY transform(array(x), each -> heads(each).total)[0]",
    "SELECT * FROM cached ORDER BY score",
]
OTHERS = [
    "SELECT * FROM s",
    "SELECT * FROM s ORDER BY id",
    "SELECT * FROM s WHERE total > 0 DISTRIBUTE BY id",
    "SELECT * FROM s SORT BY total",
    "SELECT day, avg(total) FROM s GROUP BY day ORDER BY day",
    "SELECT id, rank() OVER (PARTITION BY day ORDER BY total) FROM s",
    "SELECT /*+ MERGE(r) */ total FROM s JOIN range(9) r ON s.id = r.id AND s.total > r.id",
    "SELECT * FROM (SELECT id, total FROM s ORDER BY total LIMIT 5) DISTRIBUTE BY id",
    "SELECT * FROM cached ORDER BY id",
]


@pytest.fixture(scope="module")
def session(spark, heads, table):
    session = spark.newSession()
    model, rows = tfscore.load(heads.path, spark=session), session.read.parquet(table)
    model.register("heads")
    rows.createTempView("t")
    model.predict(rows).createTempView("s")
    cached = model.predict(rows.where("id < 99")).selectExpr("id", "total + 1 score").cache()
    cached.createTempView("cached")
    # Otherwise the plan shows its shuffles only while it runs.
    session.conf.set("spark.sql.adaptive.enabled", "false")
    yield session
    cached.unpersist()


def is_rerun_whole(rdd):
    return rdd.outputDeterministicLevel().toString() == "INDETERMINATE"


@pytest.mark.parametrize("query", SCORES_DECIDE + OTHERS)
def test_only_a_shuffle_that_a_result_decides_is_rerun_whole(session, query):
    rdd = session.sql(query)._jdf.queryExecution().toRdd()
    assert is_rerun_whole(rdd) == (query in SCORES_DECIDE)


def test_results_are_followed_into_an_rdd_and_back(session, heads):
    scored = session.table("s")
    assert is_rerun_whole(scored._jdf.rdd())
    assert not is_rerun_whole(scored.select("id")._jdf.rdd())
    # As the rows of `foreachBatch` arrive.
    rows = scored.localCheckpoint(eager=False).orderBy("total")
    assert "Rerun" in rows._jdf.queryExecution().optimizedPlan().toString()
    heads.check(rows.collect(), range(3000))


LOSS = """
    import json, os, pathlib, signal, sys, threading, time
    import psutil
    from pyspark.sql import SparkSession
    import tfscore

    # With checksums, Spark 4.2 and later notice a changed output by themselves.
    checksums = "spark.sql.shuffle.orderIndependentChecksum"
    spark = tfscore.configure(SparkSession.builder.master("local-cluster[1,1,1024]").config(map={
        f"{checksums}.enabled": "false",
        f"{checksums}.enableFullRetryOnMismatch": "false",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": "100",
    })).getOrCreate()
    output = pathlib.Path(sys.argv[2])

    def kill_the_executor():
        while len(list(output.glob("_temporary/0/task_*"))) < 3:
            time.sleep(0.01)
        for child in psutil.Process().children(recursive=True):
            if "CoarseGrainedExecutorBackend" in " ".join(child.cmdline()):
                os.kill(child.pid, signal.SIGKILL)

    threading.Thread(target=kill_the_executor, daemon=True).start()
    # The clock stands in for rounding: the second executor gets other scores than the first.
    noise = "pmod(hash(id, reflect('java.lang.System', 'nanoTime')), 10000)"
    rows = spark.range(0, 20000, 1, 4).selectExpr("id", f"bigint({noise}) x")
    try:
        tfscore.load(sys.argv[1]).predict(rows).orderBy("y").write.parquet(str(output))
        print(json.dumps(sorted(row.id for row in spark.read.parquet(str(output)).collect())))
    except Exception as error:
        print(json.dumps("indeterminate" in str(error).lower()))
"""


@pytest.mark.all
def test_a_sort_by_score_loses_no_row_with_its_executor(lookup, tmp_path):
    found = commands.python(LOSS, lookup, tmp_path / "ranked", timeout=300)
    assert found is True or found == list(range(20000))
