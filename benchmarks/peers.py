"""Scoring in Python workers and in TensorFlow Java, as someone who knows them would."""

import functools

import numpy as np
import pyarrow.parquet
from pyspark.sql import DataFrame

import tfscore
from benchmarks.workload import Contender, Job

# A Python worker is kept between tasks, so each loads TensorFlow and the model once.


@functools.cache
def tensorflow():
    """One thread a worker, since Spark already runs a worker a core."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


@functools.cache
def loaded(path):
    return tensorflow().saved_model.load(str(path))


def signature(path):
    return loaded(path).signatures["serving_default"]


def records(files, **arguments):
    """With autotuning, the end of a loop often waits until 5, 10, 20 or 41 s after its start."""
    tf = tensorflow()
    options = tf.data.Options()
    options.autotune.enabled = False
    return tf.data.TFRecordDataset(files, **arguments).with_options(options)


def per_worker(spark, folder, work):
    """A job that deals the files to two tasks, and calls `work(index, files)` in each."""
    files = sorted(str(path) for path in folder.glob("part-*"))
    tasks = spark.sparkContext.parallelize([(index, files[index::2]) for index in range(2)], 2)
    return lambda: tasks.foreach(lambda task: work(*task))


def to_nothing(df):
    df.write.format("noop").mode("overwrite").save()


def scores_in(folder):
    table = pyarrow.parquet.read_table(folder).sort_by("id")
    return np.column_stack([table["id"], table["score"]])


def frame_job(score, data):
    """Starts a job in which `score(df)` turns the Parquet rows (id, x) into (id, score)."""

    def start(spark, output):
        scored = score(spark)

        def result():
            scored(spark.read.parquet(str(data))).write.parquet(str(output))
            return scores_in(output)

        df = spark.read.parquet(str(data))
        return Job(lambda: to_nothing(scored(df)), result)

    return start


def with_tfscore(model):
    def score(_spark):
        ours = tfscore.load(model)
        return lambda df: ours.predict(df, fetch={"score": "squeeze(y)"}).select("id", "score")

    return score


def with_predict_batch_udf(model, batch, width=None):
    def score(_spark):
        from pyspark.ml.functions import predict_batch_udf
        from pyspark.sql.types import FloatType

        def make_predict():
            tf, serve = tensorflow(), signature(model)
            return lambda x: serve(x=tf.constant(x))["y"].numpy()[:, 0]

        udf = predict_batch_udf(
            make_predict,
            return_type=FloatType(),
            batch_size=batch,
            input_tensor_shapes=width and [[width]],
        )
        return lambda df: df.select("id", udf("x").alias("score"))

    return score


def with_map_in_arrow(model, batch, width=None):
    def each_batch(batches):
        tf, serve = tensorflow(), signature(model)
        for rows in batches:
            x = (
                rows["x"].flatten().to_numpy().reshape(-1, width)
                if width
                else rows["x"].to_pylist()
            )
            parts = [
                serve(x=tf.constant(x[at : at + batch]))["y"] for at in range(0, len(x), batch)
            ]
            yield pyarrow.record_batch([rows["id"], np.concatenate(parts)[:, 0]], ["id", "score"])

    return lambda _spark: lambda df: df.mapInArrow(each_batch, "id long, score float")


def with_tensorflow_java(model, batch):
    def score(spark):
        peer = spark._jvm.io.tfscore.benchmarks.TensorFlowJava
        return lambda df: DataFrame(peer.score(df._jdf, str(model), batch), spark)

    return score


def scan_floor(read):
    """Reading the input, and nothing else."""

    def start(spark, _output):
        df = read(spark.read)
        return Job(lambda: to_nothing(df))

    return Contender("the scan alone", start, is_floor=True)


def write_calls(folder, sizes, inputs):
    """Saves `inputs(rows)`, a dict of arrays, as the calls that the bare model is timed with."""
    tf = tensorflow()
    for rows in sizes:
        (folder / "calls" / str(rows)).mkdir(parents=True)
        for key, value in inputs(rows).items():
            proto = tf.io.serialize_tensor(tf.constant(value)).numpy()
            (folder / "calls" / str(rows) / key).write_bytes(proto)


def write_parquet(folder, columns, files=2):
    """Equal files with row groups of 100,000 rows, as Spark would leave them."""
    table = pyarrow.table(columns)
    rows = len(table) // files
    folder.mkdir()
    for index in range(files):
        path = folder / f"part-{index:05}.parquet"
        pyarrow.parquet.write_table(table.slice(index * rows, rows), path, row_group_size=100_000)


def as_lists(matrix):
    offsets = np.arange(0, matrix.size + 1, matrix.shape[1], dtype=np.int32)
    return pyarrow.ListArray.from_arrays(offsets, matrix.ravel())
