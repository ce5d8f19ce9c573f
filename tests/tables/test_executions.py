"""`write` and `predict_files` as SQL executions, which observations and listeners see."""

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.java_gateway import ensure_callback_server_started
from pyspark.sql import Observation
from pyspark.sql import functions as F

import tfscore
from tests.support.jobs import write_shards


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


class Listener:
    """Takes what each of tfscore's executions shows of itself."""

    def __init__(self):
        self.seen = queue.Queue()

    def onSuccess(self, name, execution, nanos):
        if name.startswith("tfscore"):
            rows = execution.executedPlan().metrics().apply("numOutputRows").value()
            self.seen.put((name, execution.executedPlan().toString(), rows))

    def onFailure(self, name, execution, failure):
        if name.startswith("tfscore"):
            self.seen.put((name, failure.getMessage(), None))

    class Java:
        implements = ("org.apache.spark.sql.util.QueryExecutionListener",)


@pytest.mark.parametrize("shards", [None, 3])
def test_an_observation_gets_its_metrics(spark, model, tmp_path, shards):
    observation = Observation()
    df = spark.range(100).selectExpr("id x", "id * 2 unfed")
    df = df.observe(observation, F.count("*").alias("rows"), F.max("unfed").alias("most"))
    model.write(df, tmp_path / "out", shards=shards)
    waiting = ThreadPoolExecutor(1).submit(lambda: observation.get)
    assert waiting.result(60) == {"rows": 100, "most": 198}


def test_a_listener_sees_the_input_the_output_and_a_failure(spark, lookup, tmp_path):
    ensure_callback_server_started(spark.sparkContext._gateway)
    session, listener = spark.newSession(), Listener()
    session.conf.set("spark.sql.maxMetadataStringLength", 1000)
    session._jsparkSession.listenerManager().register(listener)
    model, source = tfscore.load(lookup, spark=session), write_shards(tmp_path / "in", 2, 5)
    try:
        model.predict_files(source, tmp_path / "a")
        model.write(session.read.format("tfrecord").load(str(source)), tmp_path / "b")
        with pytest.raises(tfscore.TfScoreError):
            model.write(session.sql("SELECT -1L x"), tmp_path / "c")
        *succeeded, failed = (listener.seen.get(timeout=60) for _ in range(3))
    finally:
        session._jsparkSession.listenerManager().clear()
    for (name, plan, rows), call, output in zip(succeeded, ["predict_files", "write"], "ab"):
        assert (name, rows) == (f"tfscore.{call}", 10)
        assert f"TfScoreWrite file:{tmp_path}/{output}" in plan
        assert f"[file:{source}]" in plan
    assert (failed[0], "on_error" in failed[1]) == ("tfscore.write", True)
