"""Ways to score a network, each as someone who knows it well would write it.

A scorer is a function of the Spark session. It gives a function that turns a DataFrame of an `id`
and the network's inputs into one of `id` and `score`, which is the whole output of a row, flat.
"""

import dataclasses
import functools
import math

import numpy as np
import pyarrow
from pyspark.sql import DataFrame

import tfscore
from benchmarks import files
from benchmarks.workload import Contender, Host, Job

# A Python worker is kept between tasks, so each loads its engine and the model once.


@functools.cache
def tensorflow(callers=1):
    """One thread a caller, since there is already a caller a core."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(callers)
    return tf


@functools.lru_cache(1)
def loaded(path, callers):
    return tensorflow(callers).saved_model.load(str(path))


def signature(path, callers=1):
    return loaded(path, callers).signatures["serving_default"]


def call_tensorflow(network, callers=1):
    tf, serve = tensorflow(callers), signature(network.model, callers)
    return lambda x: serve(**{key: tf.constant(x[key]) for key in x})[network.output].numpy()


def onnx_options():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return options


@functools.lru_cache(1)
def onnx_session(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path, onnx_options())


def call_onnxruntime(network, _callers=1):
    session = onnx_session(network.converted)
    return lambda x: session.run(None, x)[0]


# Each gives a function from a dict of arrays to the network's output.
ENGINES = {"tensorflow": call_tensorflow, "onnxruntime": call_onnxruntime}


def tensorflow_host(onednn, name="Python"):
    return Host(f"{name}, oneDNN {onednn}", onednn=onednn, has_python_workers=True)


def score_type(network):
    return "float" if network.is_scalar else "array<float>"


def as_scores(network, outputs):
    return outputs.ravel() if network.is_scalar else outputs.reshape(len(outputs), -1)


def fetch(network):
    output = network.output
    return {"score": f"squeeze({output})" if network.is_scalar else f"reshape({output}, -1)"}


def with_tfscore(network, path=None, **options):
    def score(_spark):
        model = tfscore.load(path or network.model, **options)
        return lambda df: model.predict(df, fetch=fetch(network)).select("id", "score")

    return score


def size_arrow_batches(spark, network, batch):
    """Whole calls, of about 4 MB in all, and no more rows than Spark's default."""
    row_bytes = 4 * sum(math.prod(shape) for shape in network.shapes.values())
    calls = max(1, min(10_000, 4_000_000 // row_bytes) // batch)
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", calls * batch)


def in_batches(call, x, batch):
    starts = range(0, len(next(iter(x.values()))), batch)
    return np.concatenate([call({name: x[name][at : at + batch] for name in x}) for at in starts])


def by_length(score, lengths, tokens):
    """Rows of like length share a call of `score(indices)`, of about so many tokens once padded."""
    order, start, parts = np.argsort(np.negative(lengths)), 0, []
    while start < len(order):
        rows = order[start : start + max(1, tokens // lengths[order[start]])]
        parts.append(score(rows))
        start += len(rows)
    return np.concatenate(parts)[np.argsort(order)]


def without_padding(call, x, batch):
    """Each call is cut to its longest row, and has as many tokens as `batch` padded rows."""
    lengths, tokens = x["attention_mask"].sum(1), batch * x["attention_mask"].shape[1]

    def score(rows):
        return call({name: x[name][rows, : lengths[rows].max()] for name in x})

    return by_length(score, lengths, tokens)


def with_map_in_arrow(network, engine, batch, calls=in_batches):
    shapes = network.shapes

    def each_batch(batches):
        call = ENGINES[engine](network)
        for rows in batches:
            x = {name: files.as_array(rows[name], shape) for name, shape in shapes.items()}
            scores = files.as_column(as_scores(network, calls(call, x, batch)))
            yield pyarrow.record_batch([rows["id"], scores], ["id", "score"])

    def score(spark):
        def scored(df):
            size_arrow_batches(spark, network, batch)
            return df.mapInArrow(each_batch, f"id long, score {score_type(network)}")

        return scored

    return score


def with_predict_batch_udf(network, batch):
    ((name, shape),) = network.shapes.items()

    def make_predict():
        call = call_tensorflow(network)
        return lambda x: as_scores(network, call({name: x}))

    def score(spark):
        from pyspark.ml.functions import predict_batch_udf
        from pyspark.sql.types import DataType

        returns = DataType.fromDDL(score_type(network))
        udf = predict_batch_udf(
            make_predict, return_type=returns, batch_size=batch, input_tensor_shapes=[shape]
        )

        def scored(df):
            size_arrow_batches(spark, network, batch)
            return df.select("id", udf(name).alias("score"))

        return scored

    return score


def with_tensorflow_java(network, batch):
    def score(spark):
        peer = spark._jvm.io.tfscore.benchmarks.TensorFlowJava
        how = str(network.model), network.output, network.is_scalar, batch
        return lambda df: DataFrame(peer.score(df._jdf, *how), spark)

    return score


def frame_job(score, data, compared=None):
    """Starts a job that scores Parquet files like those of `data`, and keeps nothing."""

    def start(spark, output):
        scored, schema = score(spark), spark.read.parquet(str(data)).schema

        def frame(inputs):
            return scored(spark.read.schema(schema).parquet(str(inputs)))

        def result(inputs):
            frame(compared or inputs).write.parquet(str(output))
            return files.scores_in(output)

        return Job(lambda inputs: to_nothing(frame(inputs)), result)

    return start


def lower_precision_job(network, precision, compared=None):
    """tfscore's `frame_job`. A DataFrame has no report, so that is of the same rows to files."""
    timed = frame_job(with_tfscore(network, precision=precision), network.data, compared)

    def start(spark, output):
        def report(inputs):
            model = tfscore.load(network.model, precision=precision)
            rows = spark.read.parquet(str(inputs))
            return model.write(rows, output, fetch=fetch(network), output_format="parquet")

        return dataclasses.replace(timed(spark, output), report=report)

    return start


def files_job(run, read):
    """A job in which `run(inputs)` writes files, which `read()` reads."""

    def result(inputs):
        run(inputs)
        return read()

    return Job(run, result)


def with_daft(network, engine, batch):
    """Parquet to Parquet, on the threads of Daft's own engine."""
    ((name, shape),) = network.shapes.items()

    def start(_spark, output):
        import daft

        # Loads the model before two threads can ask for it at once.
        ENGINES[engine](network, 2)

        @daft.func.batch(return_dtype=daft.DataType.float32(), batch_size=batch)
        def score(x):
            call = ENGINES[engine](network, 2)
            return as_scores(network, call({name: files.as_array(x.to_arrow(), shape)}))

        def run(inputs):
            rows = daft.read_parquet(f"{inputs}/*.parquet")
            rows.select("id", score(rows[name]).alias("score")).write_parquet(str(output))

        return files_job(run, lambda: files.scores_in(output))

    return start


def records(paths, **arguments):
    """With autotuning, the end of a loop often waits until 5, 10, 20 or 41 s after its start."""
    tf = tensorflow()
    options = tf.data.Options()
    options.autotune.enabled = False
    return tf.data.TFRecordDataset(paths, **arguments).with_options(options)


def per_worker(spark, folder, work):
    """Shares the files between two tasks, and calls `work(index, paths)` in each."""
    paths = [str(path) for path in files.parts(folder)]

    def task(batches):
        for index in (index for rows in batches for index in rows["id"].to_pylist()):
            work(index, paths[index::2])
        yield from ()

    # Through mapInArrow, so that the host's warm workers run it.
    to_nothing(spark.range(0, 2, 1, 2).mapInArrow(task, "id long"))


def to_nothing(df):
    df.write.format("noop").mode("overwrite").save()


def scan_floor(file_format):
    """Reading the input, and nothing else."""

    def start(spark, _output):
        return Job(lambda inputs: to_nothing(spark.read.format(file_format).load(str(inputs))))

    return Contender("the scan alone", start, is_floor=True)
