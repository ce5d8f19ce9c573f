"""What real executors do with a model that the driver has compiled for them."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import commands
from tests.support.models import export

pytestmark = pytest.mark.all

PROGRAM = """
    import json, pathlib, sys, psutil, tfscore
    from pyspark.sql import SparkSession

    path, settings, fetch = sys.argv[1], *map(json.loads, sys.argv[2:])
    builder = SparkSession.builder.master("local-cluster[1,1,1024]").config(map=settings)
    spark = tfscore.configure(builder).getOrCreate()
    df = spark.range(3).selectExpr("float(id) AS x").coalesce(1)
    scored = [tfscore.load(path).predict(df, fetch=fetch).collect() for _ in range(2)]
    marker = "org.apache.spark.executor.CoarseGrainedExecutorBackend"
    (executor,) = [p for p in psutil.process_iter(["cmdline"])
                   if marker in (p.info["cmdline"] or ()) and psutil.Process() in p.parents()]
    print(json.dumps({
        "y": [row.y for row in scored[1]],
        "loaded": "libtensorflow" in pathlib.Path(f"/proc/{executor.pid}/maps").read_text(),
        "archives": len(spark.sparkContext.listArchives),
    }))
"""
SMALL = '{"spark.executor.memoryOverhead": "384m"}'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its output `y` can be compiled, and `text` cannot."""
    factor = tf.Variable(3.0)

    def score(x):
        return {"y": x * factor, "text": tf.strings.upper(tf.strings.as_string(x))}

    path = tmp_path_factory.mktemp("model") / "model"
    return export(path, score, [factor], x=tf.TensorSpec([None]))


@pytest.mark.parametrize(
    ("settings", "fetch", "loads_tensorflow"),
    [
        (SMALL, '{"y": "y"}', False),
        (SMALL, '{"y": "y", "text": "text"}', True),
        ("{}", '{"y": "y"}', True),
    ],
    ids=["little memory", "an output that is not compiled", "room to check"],
)
def test_tensorflow_is_loaded_only_with_room_or_a_need(model, settings, fetch, loads_tensorflow):
    found = commands.python(PROGRAM, model, settings, fetch)

    np.testing.assert_allclose(found["y"], [0, 3, 6])
    assert found["loaded"] == loads_tensorflow
    # The original and the compiled folder, however often the model is loaded.
    assert found["archives"] == 2
