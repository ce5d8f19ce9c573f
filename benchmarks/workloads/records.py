"""The `tfrecord` data source, with no model."""

import numpy as np
from pyspark.sql import DataFrame, functions

from benchmarks import HOME, peers
from benchmarks.workload import Contender, Job, Target, Workload, made
from benchmarks.workloads import mnist

DISTINCT_ROWS = 10_000
# The rows, and how many features of each kind a record has: int64, float, string, 8 floats.
SHAPES = {"narrow": (4_000_000, (2, 1, 1, 0)), "wide": (200_000, (80, 80, 20, 20))}


def make(folder):
    peers.tensorflow()
    from tests.support import records

    rows, counts = SHAPES[folder.name]
    random = np.random.default_rng(0)
    kinds = {
        "count": lambda: random.integers(0, 100_000, DISTINCT_ROWS),
        "amount": lambda: random.random(DISTINCT_ROWS, np.float32),
        "word": lambda: np.char.add("word-", random.integers(0, 5000, DISTINCT_ROWS).astype(str)),
        "vector": lambda: random.random((DISTINCT_ROWS, 8), np.float32),
    }
    columns = {
        f"{kind}_{n}": kinds[kind]() for kind, count in zip(kinds, counts) for n in range(count)
    }
    examples = (
        records.example(**{name: values[row] for name, values in columns.items()})
        for row in range(DISTINCT_ROWS)
    )
    content = records.write_records(folder / "distinct", examples).read_bytes()
    (folder / "records").mkdir()
    for index in range(2):
        (folder / "records" / f"part-{index:05}").write_bytes(
            content * (rows // DISTINCT_ROWS // 2)
        )
    repeated = {
        name: np.concatenate([values] * (rows // DISTINCT_ROWS)) for name, values in columns.items()
    }
    arrays = {name: peers.as_lists(v) if v.ndim > 1 else v for name, v in repeated.items()}
    peers.write_parquet(folder / "parquet", arrays)


def digest(df):
    """The count, and a sum of the hashes of all values."""
    hashes = functions.hash(*sorted(df.columns)).cast("long")
    return np.array(df.agg(functions.count("*"), functions.sum(hashes)).first(), float)


def peer(spark):
    return spark._jvm.io.tfscore.benchmarks.ProtobufRecords


def read_with_tfscore(spark, folder, schema):
    return spark.read.format("tfrecord").schema(schema).load(str(folder))


def read_with_protobuf(spark, folder, schema):
    files = sorted(str(path) for path in folder.glob("part-*"))
    return DataFrame(peer(spark).read(spark._jsparkSession, files, schema.json()), spark)


def reading(shape):
    def contender(name, read):
        def start(spark, _output):
            schema = spark.read.parquet(str(HOME / shape / "parquet")).schema
            df = read(spark, HOME / shape / "records", schema)
            return Job(lambda: peers.to_nothing(df), lambda: digest(df))

        return Contender(name, start)

    return Workload(
        f"tfrecord read, {shape} records",
        SHAPES[shape][0],
        lambda: made(shape, make),
        [contender("tfscore", read_with_tfscore), contender("protobuf-java", read_with_protobuf)],
        [Target(["protobuf-java"], 4)],
    )


def writing(shape):
    parquet = str(HOME / shape / "parquet")

    def contender(name, write):
        def start(spark, output):
            df = spark.read.parquet(parquet)
            return Job(
                lambda: write(df, str(output)),
                lambda: digest(read_with_protobuf(spark, output, df.schema)),
            )

        return Contender(name, start)

    return Workload(
        f"tfrecord write, {shape} records",
        SHAPES[shape][0],
        lambda: made(shape, make),
        [
            contender("tfscore", lambda df, path: df.write.format("tfrecord").save(path)),
            contender("protobuf-java", lambda df, path: peer(df.sparkSession).write(df._jdf, path)),
            peers.scan_floor(lambda reader: reader.parquet(parquet)),
        ],
        [Target(["protobuf-java"], 4)],
    )


COPIES = 11


def prepare_one_file():
    def concatenate(folder):
        with (folder / "part-00000").open("wb") as whole:
            for shard in sorted(mnist.SHARDS.glob("part-*")) * COPIES:
                whole.write(shard.read_bytes())

    mnist.prepare()
    made("one-file", concatenate)


def read_one_file(spark, _output):
    df = spark.read.format("tfrecord").load(str(HOME / "one-file"))
    return Job(lambda: peers.to_nothing(df), lambda: digest(df))


ONE_FILE = Workload(
    "One 2 GB TFRecord file",
    mnist.ROWS * COPIES,
    prepare_one_file,
    [
        Contender("two cores", read_one_file),
        Contender("one core", read_one_file, master="local[1]"),
    ],
    [Target(["one core"], 1.7)],
)
