"""Spark Connect sessions that each upload the jar, and so each have a class loader of their own."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_text
from pyspark.sql.connect.session import SparkSession

import tfscore
from tests.support import commands, models
from tests.support.connect import serve
from tfscore import _jars

OPS = Path(tensorflow_text.__file__).parent / "python" / "ops" / "_normalize_ops.so"
TABLE_MIB = 200
WORDS, IDS = ["ABC", "Straße"], [3, 50_000]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A custom op, beside a table that is large enough to show in a process's memory."""
    table = tf.Variable(tf.random.stateless_uniform([TABLE_MIB * 256, 1024], [1, 2]))

    def score(word, id):
        return {"folded": tensorflow_text.case_fold_utf8(word), "y": tf.gather(table, id)[:, 0]}

    specs = {"word": tf.TensorSpec([None], tf.string), "id": tf.TensorSpec([None], tf.int64)}
    folder = tmp_path_factory.mktemp("folding")
    yield models.export(folder / "model", score, [table], **specs)
    shutil.rmtree(folder)


@contextlib.contextmanager
def session_of(url):
    spark = SparkSession(url)
    yield spark
    spark.client.release_session()
    spark.client.close()


def scoring_process(folder, main_class):
    """The JVM of that class among those that were started in the folder."""
    (process,) = [
        each
        for each in psutil.Process().children(recursive=True)
        if each.status() != psutil.STATUS_ZOMBIE
        if main_class in each.cmdline() and Path(each.cwd()).is_relative_to(folder)
    ]
    return process


@pytest.mark.parametrize(
    ("master", "main_class"),
    [
        ("local[1]", "org.apache.spark.deploy.SparkSubmit"),
        ("local-cluster[1,1,1024]", "org.apache.spark.executor.CoarseGrainedExecutorBackend"),
    ],
    ids=["local", "executor"],
)
@pytest.mark.all
def test_three_sessions_in_turn_score_with_an_op_library_in_flat_memory(
    model, master, main_class, tmp_path
):
    expected = models.reference(model, word=WORDS, id=IDS)
    # A heap that is touched at once cannot grow.
    heap = "-Xms1g -XX:+AlwaysPreTouch"
    settings = {f"spark.{role}.extraJavaOptions": heap for role in ("driver", "executor")}
    # A local cluster keeps its executors' folders in SPARK_HOME.
    (tmp_path / "home").mkdir()
    for name in ("bin", "jars"):
        (tmp_path / "home" / name).symlink_to(_jars.spark_home() / name)
    flags = ["--master", master, *commands.conf_flags(settings)]
    resident = []

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(tmp_path / "home"))
        with serve(tmp_path, *flags) as url:
            for _ in range(3):
                with session_of(url) as spark:
                    df = spark.createDataFrame(list(zip(WORDS, IDS)), "word string, id long")
                    loaded = tfscore.load(model, op_libraries=[OPS], spark=spark)
                    rows = loaded.predict(df).collect()
                assert [row.folded.encode() for row in rows] == list(expected["folded"])
                np.testing.assert_array_equal([row.y for row in rows], expected["y"])
                resident.append(scoring_process(tmp_path, main_class).memory_info().rss >> 20)

    print("resident MiB after each session:", resident)
    assert resident[-1] - resident[0] < TABLE_MIB / 2, resident
