"""The plugin and the shipping of models, with an executor in a process of its own."""

import shutil

import numpy as np
import pytest

from tests.support import commands, models

PROGRAM = """
    import json, pathlib, shutil, sys, time
    from pyspark.sql import SparkSession
    import tfscore

    preloaded, shipped, metrics = sys.argv[1:]
    builder = SparkSession.builder.master("local-cluster[1,1,1024]").config(map={
        "spark.plugins": "io.tfscore.TfScorePlugin",
        "spark.tfscore.preload": f"/no/such/model,{preloaded}",
        "spark.metrics.conf.executor.sink.csv.class": "org.apache.spark.metrics.sink.CsvSink",
        "spark.metrics.conf.executor.sink.csv.directory": metrics,
        "spark.metrics.conf.executor.sink.csv.period": "1",
    })
    spark = tfscore.configure(builder).getOrCreate()

    def gauge(name, at_least):
        while True:
            for file in pathlib.Path(metrics).glob(f"*TfScorePlugin.{name}.csv"):
                value = file.read_text().rstrip().rpartition(",")[2]
                if value.isdigit() and int(value) >= at_least:
                    return int(value)
            time.sleep(0.2)

    loads_before_any_job = gauge("modelLoads", 1)
    df = spark.range(0, 6, numPartitions=3).selectExpr("array_repeat(float(id), 4) AS x")
    tfscore.load(preloaded).predict(df).collect()
    scored = tfscore.load(shipped).predict(df)
    shutil.rmtree(shipped)  # From here on, the executor has only what Spark sends it.
    y = [row.y for row in scored.collect()]
    print(json.dumps([y, loads_before_any_job, gauge("rows", 12), gauge("modelLoads", 2)]))
"""


@pytest.mark.all
def test_the_plugin_preloads_and_counts_and_a_local_model_is_shipped(heads, mlp, tmp_path):
    shipped = shutil.copytree(mlp, tmp_path / "a model")
    y, *gauges = commands.python(PROGRAM, heads.path, shipped, tmp_path, timeout=180)
    x = np.arange(6).repeat(4).reshape(6, 4)
    np.testing.assert_allclose(y, models.reference(mlp, x=x)["y"], atol=1e-5)
    assert gauges == [1, 12, 2]
