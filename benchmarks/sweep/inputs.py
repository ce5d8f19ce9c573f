"""A feature's input as files, and the ways to read them."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql.types import StructType

from benchmarks import files, peers
from benchmarks.sweep.features import Feature
from benchmarks.sweep.models import WIDTH

FILES = 4
SMALL = 100


@dataclasses.dataclass(frozen=True)
class Input:
    feature: Feature
    folder: Path
    schema: StructType

    @property
    def key(self):
        """The column that tells rows apart."""
        return {"text": "value", "binaryFile": "path"}.get(self.feature.source, "id")

    def read(self, reader):
        reader = reader.format(self.feature.source).option("header", True)
        is_inferred = self.feature.is_inferred
        typed = reader.option("inferSchema", True) if is_inferred else reader.schema(self.schema)
        return typed.load(str(self.folder))

    def read_plainly(self, reader):
        """Spark has no reader for TFRecords, so `tf.data` reads each file that Spark lists."""
        if self.feature.source != "tfrecord":
            return self.read(reader)
        compression = (self.feature.compression or "").upper()

        def records(batches):
            tf = peers.tensorflow()
            fixed = tf.io.FixedLenFeature
            features = {"id": fixed([], tf.int64), "x": fixed([WIDTH], tf.float32)}
            paths = [p.removeprefix("file:") for rows in batches for p in rows["path"].to_pylist()]
            for batch in peers.records(paths, compression_type=compression).batch(10_000):
                parsed = tf.io.parse_example(batch, features)
                yield pa.record_batch({k: files.as_column(parsed[k].numpy()) for k in features})

        schema = "path string, modificationTime timestamp, length long, content binary"
        listed = reader.format("binaryFile").schema(schema).load(str(self.folder))
        return listed.select("path").mapInArrow(records, "id long, x array<float>")


def write(spark, feature, count, folder):
    columns = feature.columns(count)
    if feature.source == "binaryFile":
        for index, photo in enumerate(columns["content"]):
            (folder / f"{index:05}.jpg").write_bytes(photo)
        return
    ids = {} if feature.source == "text" else {"id": np.arange(count)}
    df = spark.createDataFrame(pa.table({**ids, **columns})).repartition(FILES)
    if feature.vector == "input":
        df = df.withColumn("x", array_to_vector("x"))
    compression = feature.compression if feature.group == "Source" else None
    writer = df.write.format(feature.source).option("compression", compression).mode("overwrite")
    (writer.option("header", True) if feature.source == "csv" else writer).save(str(folder))


def prepared(spark, feature, count):
    """Features that differ only in a later step share their files."""
    compression = feature.group == "Source" and feature.compression
    parts = feature.columns.__name__, feature.source, compression, feature.vector == "input", count
    name = "sweep/inputs/" + "-".join(map(str, parts))
    folder = files.made(name, lambda folder: write(spark, feature, count, folder))
    if feature.source in ("csv", "json"):
        types = spark.createDataFrame(pa.table({"id": [0], **feature.columns(1)}))
        return Input(feature, folder, types.schema)
    return Input(feature, folder, spark.read.format(feature.source).load(str(folder)).schema)
