"""The memory that tfscore advises, against what a real executor uses."""

import functools
import itertools
import re
import sys
import textwrap

import pytest
import tensorflow as tf

from tests.support import advice, commands, jobs, models

HEAP_MIB = 1024
PROGRAM = """
    import contextlib, pathlib, sys, psutil, tfscore
    from pyspark.sql import SparkSession

    path, heap = sys.argv[1:]
    builder = SparkSession.builder.master(f"local-cluster[1,2,{heap}]").config(map={
        "spark.executor.memory": f"{heap}m",
        "spark.executor.memoryOverhead": "384m",
        # Once all of the heap is touched, the rest of the process is its overhead.
        "spark.executor.defaultJavaOptions": f"-Xms{heap}m -XX:+AlwaysPreTouch",
    })
    spark = tfscore.configure(builder).getOrCreate()
    df = spark.range(0, 2000, 1, 2).selectExpr("array_repeat(string(id / 2000), 4) AS x")
    tfscore.load(path, engine="onnxruntime").predict(df).collect()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # Spark also starts short commands.
            if "org.apache.spark.executor.CoarseGrainedExecutorBackend" in child.cmdline():
                print(pathlib.Path(f"/proc/{child.pid}/status").read_text())
    spark.stop()
"""


@pytest.mark.all
@pytest.mark.parametrize("layers", [1, 23], ids=["4MB", "92MB"])
def test_the_advice_covers_an_executors_peak_and_is_not_far_above_it(layers, tmp_path):
    sizes = itertools.pairwise([4, *[1024] * (layers + 1), 2])
    weights = [
        tf.Variable(tf.random.stateless_normal(size, [0, at]) / 32) for at, size in enumerate(sizes)
    ]

    # Parsing keeps the driver from compiling it, so the executor holds both engines.
    def score(x):
        return {"y": functools.reduce(tf.matmul, weights, tf.strings.to_number(x))}

    path = models.export(tmp_path / "model", score, weights, x=tf.TensorSpec([None, 4], tf.string))

    done = commands.run(sys.executable, "-c", textwrap.dedent(PROGRAM), path, HEAP_MIB)

    used = int(re.search(r"VmHWM:\s*(\d+) kB", done.stdout)[1]) // 1024 - HEAP_MIB
    needed = int(re.search(r"needs up to (\d+) MiB", done.stderr)[1])
    print(f"used {used} MiB; the advice says {needed}")
    assert used <= needed <= 1.5 * used


@pytest.mark.all
def test_the_advised_flag_ends_the_warning(lookup, tmp_path):
    places = "--input", jobs.write_shards(tmp_path / "in", 1), "--output", tmp_path / "out"
    job = "predict", "--model", lookup, *places, "--mode", "overwrite"
    job += "--master", "local-cluster[1,1,1024]"
    warning = commands.cli(*job, "--conf", "spark.executor.memoryOverhead=64m").stderr
    done = commands.cli(*job, *advice.command(warning, "--conf").split()[:2])
    assert done.stdout.startswith("Wrote 50 rows")
    assert "may be killed" not in done.stderr


COMPILED = """
    import json, pathlib, re, sys, psutil, tfscore
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local-cluster[1,2,1024]").config(map={
        "spark.executor.defaultJavaOptions": "-Xms1g -XX:+AlwaysPreTouch",
    })
    spark = tfscore.configure(builder).getOrCreate()
    df = spark.range(0, 64, 1, 2).selectExpr("array_repeat(float(id), 224 * 224 * 3) AS x")

    def peak():
        marker = "org.apache.spark.executor.CoarseGrainedExecutorBackend"
        (executor,) = [p for p in psutil.process_iter(["cmdline"])
                       if marker in (p.info["cmdline"] or ()) and psutil.Process() in p.parents()]
        status = pathlib.Path(f"/proc/{executor.pid}/status").read_text()
        return int(re.search(r"VmHWM:\\s*(\\d+) kB", status)[1]) * 1024

    df.write.format("noop").mode("append").save()
    before = peak()
    tfscore.load(sys.argv[1]).predict(df).write.format("noop").mode("append").save()
    print(json.dumps(peak() - before))
"""


@pytest.mark.all
def test_a_compiled_resnet_adds_little_more_than_twice_its_weights(tmp_path):
    import keras

    keras.applications.ResNet50(weights=None).export(tmp_path / "model", verbose=False)
    commands.cli("compile", tmp_path / "model", "--output", tmp_path / "compiled")

    added = commands.python(COMPILED, tmp_path / "compiled")

    weights = (tmp_path / "compiled" / "weights.safetensors").stat().st_size
    print(f"added {added / 1e6:.0f} MB for weights of {weights / 1e6:.0f} MB")
    assert weights < added < (225 << 20) + 2 * weights
