"""A feature's job through each interface, and the plain job that it is set against.

A job is a function of a `Task`. It writes `y` and the rows' key to the task's output.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.ml import functions as classic_ml
from pyspark.ml.connect import functions as remote_ml
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType

import tfscore
from benchmarks import files, peers
from benchmarks.sweep import models, plain
from benchmarks.sweep.features import FEATURES
from benchmarks.sweep.inputs import Input
from tfscore.ml import TfScoreModel


@functools.cache
def loaded(spark, model):
    return tfscore.load(models.path(model), spark=spark)


@dataclasses.dataclass(frozen=True)
class Task:
    spark: SparkSession
    input: Input
    output: Path
    # Of `y`, before it is a vector.
    result_type: DataType

    @property
    def feature(self):
        return self.input.feature

    @property
    def model(self):
        return loaded(self.spark, self.feature.model)

    @functools.cached_property
    def instances(self):
        """A twentieth of the rows, or one of a small input, as Python's own values."""
        table = self.input.read(self.spark.read).toArrow().sort_by("id").drop("id")
        return table[: len(table) // 20 if len(table) == self.feature.count else 1]

    @functools.cached_property
    def dicts(self):
        return self.instances.to_pylist()

    def read(self):
        return self.input.read(self.spark.read)

    def save(self, df):
        writer = df.select(self.input.key, "y").write.format(self.feature.sink)
        if self.feature.group == "Sink":
            writer = writer.option("compression", self.feature.compression)
        writer.save(str(self.output))

    def stream(self, df):
        writer = df.select(self.input.key, "y").writeStream.trigger(availableNow=True)
        writer = writer.option("checkpointLocation", f"{self.output}/_checkpoint")
        writer.start(str(self.output)).awaitTermination()

    def writing(self):
        compression = {"parquet": "snappy"}.get(self.feature.sink, self.feature.compression)
        return {"output_format": self.feature.sink, "compression": compression}


def frame(task):
    task.save(task.model.predict(task.read(), **task.feature.options()))


def function(task):
    df, options = task.read(), task.feature.options()
    words = set(re.findall(r"\w+", " ".join(options.get("feed", {}).values())))
    names = [name for name in df.columns if name in words or (not words and name != "id")]
    y = task.model.function(**options)(*names)
    task.save(df.withColumn("y", y["y"] if task.feature.on_error == "keep" else y))


def sql(task):
    def literal(value):
        if isinstance(value, dict):
            return f"map({', '.join(repr(text) for pair in value.items() for text in pair)})"
        return repr(value)

    task.read().createOrReplaceTempView("rows")
    named = ", ".join(f"{k} => {literal(v)}" for k, v in task.feature.options().items())
    model = models.path(task.feature.model)
    task.save(task.spark.sql(f"SELECT * FROM tf_predict(TABLE(rows), '{model}', {named})"))


def stage(task):
    names = {"on_error": "onError", "max_errors": "maxErrors"}
    params = {names.get(key, key): value for key, value in task.feature.options().items()}
    model = TfScoreModel(modelPath=str(models.path(task.feature.model)), **params)
    task.save(model.transform(task.read()))


def stream(task):
    rows = task.input.read(task.spark.readStream)
    task.stream(task.model.predict(rows, **task.feature.options()))


def write(task):
    options = {**task.feature.options(), **task.writing()}
    task.model.write(task.read(), task.output, keep=[task.input.key], **options)


def from_files(task):
    keep = ["_file" if task.input.key == "path" else task.input.key]
    options = {**task.feature.options(), **task.writing()}
    if task.feature.source in ("csv", "json") and not task.feature.is_inferred:
        options["schema"] = task.input.schema
    task.model.predict_files(task.input.folder, task.output, keep=keep, **options)


def table(task):
    task.read().createOrReplaceTempView("rows")
    options = {**task.feature.options(), "output_options": {"path": str(task.output)}}
    task.model.predict_table("rows", "scores", keep=[task.input.key], **options)


def instances(task):
    return [row["y"] for row in task.model.predict_instances(task.dicts, **task.feature.options())]


def plain_column(feature, rows, kind):
    y = feature.plain(plain.signature(feature.model), rows)
    return (files.as_column(y) if isinstance(y, np.ndarray) else y).cast(kind)


def plain_scores(task, reader):
    df, feature, key = task.input.read_plainly(reader), task.feature, task.input.key
    title, kind = feature.title, to_arrow_type(task.result_type)

    def score(batches):
        for rows in batches:
            y = plain_column(FEATURES[title], rows, kind)
            yield pa.record_batch([rows[key], y], [key, "y"])

    # PySpark would pick one kind for the whole process, which has sessions of both.
    ml = classic_ml if type(task.spark) is SparkSession else remote_ml
    if feature.vector == "input":
        df = df.withColumn("x", ml.vector_to_array("x", "float32"))
    key_type = df.schema[key].dataType.simpleString()
    df = df.mapInArrow(score, f"{key} {key_type}, y {task.result_type.simpleString()}")
    if feature.vector == "result":
        df = df.withColumn("y", ml.array_to_vector("y"))
    return df.where("y IS NOT NULL") if feature.on_error == "skip" else df


def write_avro(path, batches):
    import fastavro

    fields = {"id": "long", "y": {"type": "array", "items": "float"}}
    fields = [{"name": name, "type": kind} for name, kind in fields.items()]
    with path.open("wb") as file:
        rows = (row for batch in batches for row in batch.to_pylist())
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows)


def write_records(path, batches):
    with peers.tensorflow().io.TFRecordWriter(str(path)) as writer:
        for row in (row for batch in batches for row in batch.to_pylist()):
            writer.write(plain.example_of(id=[row["id"]], y=row["y"]))


def plain_frame(task):
    df, sink, output = plain_scores(task, task.spark.read), task.feature.sink, task.output
    if writer := {"avro": write_avro, "tfrecord": write_records}.get(sink):

        def write_part(batches):
            writer(output / f"part-{TaskContext.get().partitionId()}", batches)
            yield from ()

        output.mkdir()
        peers.to_nothing(df.mapInArrow(write_part, "id long"))
    elif sink == "text":
        df.selectExpr("concat_ws(' ', id, to_json(y))").write.text(str(output))
    else:
        task.save(df.selectExpr("id", "to_json(y) AS y") if sink == "csv" else df)


def plain_stream(task):
    task.stream(plain_scores(task, task.spark.readStream))


def plain_table(task):
    plain_scores(task, task.spark.read).write.saveAsTable("scores", path=str(task.output))


def plain_instances(task):
    rows = pa.RecordBatch.from_pylist(task.dicts, task.instances.schema)
    found = plain_column(task.feature, rows, to_arrow_type(task.result_type))
    return (found.drop_null() if task.feature.on_error == "skip" else found).to_pylist()


@dataclasses.dataclass(frozen=True)
class Interface:
    ours: Callable
    plain: Callable = plain_frame
    offers: Callable = lambda feature: feature.group != "Sink"
    is_remote: bool = False


INTERFACES = {
    "DataFrame": Interface(frame, offers=lambda f: f.group != "Sink" or f.sink == "tfrecord"),
    "function": Interface(function, offers=lambda f: f.group != "Sink" and f.on_error != "skip"),
    "SQL": Interface(sql),
    "stage": Interface(stage),
    "stream": Interface(stream, plain_stream, lambda f: f.group != "Sink" and not f.is_inferred),
    "Connect": Interface(frame, is_remote=True),
    "write": Interface(write, offers=lambda _: True),
    "files": Interface(from_files, offers=lambda feature: feature.source != "orc"),
    "table": Interface(table, plain_table),
    "instances": Interface(
        instances,
        plain_instances,
        lambda f: f.group != "Sink" and f.source == "parquet" and not f.vector,
    ),
}
