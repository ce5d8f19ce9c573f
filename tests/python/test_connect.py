"""A Spark Connect client, which has no JVM, against a real local server."""

import contextlib
import json
import shutil
import signal
import threading
import time

import numpy as np
import pytest
from pyspark.sql.connect import functions as F
from pyspark.sql.connect.observation import Observation
from pyspark.sql.connect.session import SparkSession

import tfscore
from tests.support import advice, commands
from tests.support.connect import serve
from tests.support.models import mlp_rows, reference
from tests.support.records import example, part_lines, write_records
from tfscore import _launcher
from tfscore._settings import EXTENSION

ROWS = mlp_rows(5)


@contextlib.contextmanager
def client_of(url):
    # The builder would turn this whole process into a Connect client.
    client = SparkSession(url)
    yield client
    client.client.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A server that was started without the jar."""
    with serve(tmp_path_factory.mktemp("connect")) as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    with client_of(url) as client:
        yield client


@pytest.fixture(scope="module")
def model(client, mlp):
    return tfscore.load(mlp, spark=client)


def frame(client):
    return client.createDataFrame(list(enumerate(ROWS.tolist())), "id long, x array<float>")


def assert_scored(found, mlp):
    np.testing.assert_allclose([row["y"] for row in found], reference(mlp, x=ROWS)["y"], atol=1e-5)


def test_predict_table_writes_a_table(client, model, mlp):
    frame(client).createTempView("events")
    for mode in "error", "overwrite":
        assert model.predict_table("events", "scores", where="id < 9", mode=mode).rows == 5
    assert_scored(client.table("scores").orderBy("id").collect(), mlp)


def test_ctrl_c_stops_the_servers_job(client, model, tmp_path):
    def interrupt():
        while not list(tmp_path.glob("out/**/part-*")):
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    endless = client.range(0, 10**12, 1, 1).selectExpr("array_repeat(float(id), 4) x")
    # A classic Spark in this process has a handler of its own.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.write(endless, tmp_path / "out")
    finally:
        signal.signal(signal.SIGINT, before)
    deadline = time.monotonic() + 60
    while (tmp_path / "out").exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_predict_matches_tensorflow(client, model, mlp):
    assert_scored(model.predict(frame(client)).orderBy("id").collect(), mlp)


def test_the_model_is_a_column_and_a_sql_function(client, model, mlp):
    assert_scored(frame(client).withColumn("y", model("x")).orderBy("id").collect(), mlp)
    model.register("score", feed={"x": "features"})
    frame(client).createOrReplaceTempView("t")
    query = client.sql("SELECT score(features => x) AS y FROM t ORDER BY id")
    assert_scored(query.collect(), mlp)
    assert "TfPredict" in query._explain_string()
    joined = frame(client).orderBy("id").select(model(*(F.col("x")[at] for at in range(4))))
    assert_scored(joined.toDF("y").collect(), mlp)
    assert client.range(1).select(model("id", "id", "id", F.lit(None))).first()[0] is None


def test_predict_instances_matches_tensorflow(model, mlp):
    assert_scored(model.predict_instances(ROWS), mlp)


def test_predict_files_appends_once_a_call(model, mlp, tmp_path):
    write_records(tmp_path / "in", [example(x=row) for row in ROWS])
    for _ in range(2):
        report = model.predict_files(tmp_path / "in", tmp_path / "out", mode="append", shards=1)

    lines = part_lines(tmp_path / "out")
    assert (report.rows, len(lines)) == (5, 10)
    assert_scored(map(json.loads, lines[:5]), mlp)


def test_write_keeps_the_columns_asked_for(client, model, mlp, tmp_path):
    assert model.write(frame(client), tmp_path / "out", keep=["id"]).rows == 5
    assert_scored(sorted(map(json.loads, part_lines(tmp_path / "out")), key=lambda r: r["id"]), mlp)


def test_an_observation_gets_the_metrics_of_write(client, model, tmp_path):
    observation, ids = Observation(), F.col("id")
    metrics = F.count(ids).alias("rows"), F.array(F.min(ids), F.max(ids)).alias("range")
    model.write(frame(client).observe(observation, *metrics), tmp_path / "out")
    assert observation.get == {"rows": 5, "range": [0, 4]}


def test_a_mistake_raises_from_the_call_with_no_stack_trace(client, model):
    with pytest.raises(tfscore.TfScoreError, match="absent") as caught:
        model.predict(frame(client), feed={"x": "absent"})
    assert "io.tfscore" not in str(caught.value)


def test_a_failed_job_raises_with_its_kind(model, tmp_path):
    write_records(tmp_path / "in", [example(x=[1.0] * 4), example(x=[1.0] * 3)])
    with pytest.raises(tfscore.TfScoreError, match=str(tmp_path / "in")) as caught:
        model.predict_files(tmp_path / "in", tmp_path / "out")
    assert caught.value.kind == "row"


def test_the_script_names_the_call_that_a_client_can_make(client, mlp, tmp_path, monkeypatch):
    write_records(tmp_path / "in", [example(x=row) for row in ROWS])
    monkeypatch.setattr(_launcher, "session", lambda: client)
    with pytest.raises(tfscore.TfScoreError, match="needs the driver's JVM") as caught:
        _launcher._run_here(["predict"])
    call = advice.command(caught, "tfscore.load", "mlp, spark=client", "source, out, shards=1")
    paths = {"mlp": mlp, "source": tmp_path / "in", "out": tmp_path / "out"}
    eval(call, {"tfscore": tfscore, "client": client, **paths})
    assert_scored(map(json.loads, part_lines(tmp_path / "out")), mlp)


def test_a_second_client_with_no_java_scores_in_its_active_session(url, model, mlp):
    program = """
        import json, sys, tfscore
        from pyspark.sql import SparkSession
        from tfscore.ml import TfScoreModel
        url, path, rows = sys.argv[1:]
        spark = tfscore.configure(SparkSession.builder.remote(url)).getOrCreate()
        df = spark.createDataFrame([(row,) for row in json.loads(rows)], "x array<float>")
        frames = tfscore.load(path).predict(df), TfScoreModel(modelPath=path).transform(df)
        print(json.dumps([[row.asDict() for row in frame.collect()] for frame in frames]))
    """
    arguments = url, mlp, json.dumps(ROWS.tolist())
    by_model, by_stage = commands.python(program, *arguments, env={"JAVA_HOME": "/nonexistent"})
    assert_scored(by_model, mlp)
    assert_scored(by_stage, mlp)


def test_a_pipeline_is_saved_in_place_and_loaded_after_its_model_is_gone(url, mlp, tmp_path):
    program = """
        import json, pathlib, shutil, sys, tfscore
        from pyspark.ml import PipelineModel
        from pyspark.sql import SparkSession
        from tfscore.ml import TfScoreModel
        url, versions, saved, rows = sys.argv[1:]
        spark = SparkSession.builder.remote(url).getOrCreate()
        pathlib.Path(versions, "names").write_text("no\\nyes")
        fetch = {"y": "y", "name": f"label(argmax(y), '{versions}/names')"}
        stage = TfScoreModel(modelPath=versions, version=7, fetch=fetch, maxErrors=2**40)
        PipelineModel([stage]).save(saved)
        shutil.rmtree(versions)
        PipelineModel.load(saved).write().overwrite().save(saved)
        (loaded,) = PipelineModel.load(saved).stages
        assert (loaded.uid, loaded.getOrDefault("maxErrors")) == (stage.uid, 2**40)
        df = spark.createDataFrame([(row,) for row in json.loads(rows)], "x array<float>")
        print(json.dumps([row.asDict() for row in loaded.transform(df).collect()]))
    """
    shutil.copytree(mlp, tmp_path / "versions" / "7")
    arguments = url, tmp_path / "versions", tmp_path / "saved", json.dumps(ROWS.tolist())
    rows = commands.python(program, *arguments, env={"JAVA_HOME": "/nonexistent"})
    assert [row.pop("name") for row in rows] == [["no", "yes"][np.argmax(row["y"])] for row in rows]
    assert_scored(rows, mlp)


@pytest.mark.all
def test_a_server_with_the_jar_and_the_extension_serves_python_and_sql(mlp, tmp_path):
    flags = "--jars", commands.jar(), "--conf", f"spark.sql.extensions={EXTENSION}"
    with serve(tmp_path, *flags) as url, client_of(url) as client:
        frame(client).createTempView("t")
        query = f"SELECT * FROM tf_predict(TABLE(t), '{mlp}') ORDER BY id"
        assert_scored(client.sql(query).collect(), mlp)
        assert_scored(tfscore.load(mlp, spark=client).predict(frame(client)).collect(), mlp)
