"""The `tfrecord` data source, with no model."""

import numpy as np
from pyspark.sql import DataFrame, functions

from benchmarks import HOME, files, peers
from benchmarks.workload import Contender, Host, Job, Target, Workload
from benchmarks.workloads import mnist

DISTINCT_ROWS = 10_000
# The rows, and how many features of each kind a record has: int64, float, string, 8 floats.
SHAPES = {"narrow": (1_000_000, (2, 1, 1, 0)), "wide": (40_000, (80, 80, 20, 20))}
PROTOBUF = Host("protobuf-java")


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
    files.write_parquet(folder / "parquet", repeated)


def digest(df):
    """The count, and a sum of the hashes of all values."""
    hashes = functions.hash(*sorted(df.columns)).cast("long")
    return np.array(df.agg(functions.count("*"), functions.sum(hashes)).first(), float)


def peer(spark):
    return spark._jvm.io.tfscore.benchmarks.ProtobufRecords


def read_with_tfscore(spark, folder, schema):
    return spark.read.format("tfrecord").schema(schema).load(str(folder))


def read_with_protobuf(spark, folder, schema):
    paths = [str(path) for path in files.parts(folder)]
    return DataFrame(peer(spark).read(spark._jsparkSession, paths, schema.json()), spark)


def schema_of(spark, shape):
    return spark.read.parquet(str(HOME / shape / "parquet")).schema


def workload(verb, shape, data, ours, theirs, floors=()):
    return Workload(
        f"tfrecord {verb}, {shape} records",
        HOME / shape / data,
        SHAPES[shape][0],
        lambda: files.made(shape, make),
        lambda: [Contender("tfscore", ours), Contender("protobuf-java", theirs, PROTOBUF), *floors],
        [Target(["protobuf-java"], 4)],
    )


def reading(shape):
    def starter(read):
        def start(spark, _output):
            schema = schema_of(spark, shape)
            return Job(
                lambda inputs: peers.to_nothing(read(spark, inputs, schema)),
                lambda inputs: digest(read(spark, inputs, schema)),
            )

        return start

    return workload(
        "read", shape, "records", *map(starter, [read_with_tfscore, read_with_protobuf])
    )


def writing(shape):
    def starter(write):
        def start(spark, output):
            schema = schema_of(spark, shape)
            return peers.files_job(
                lambda inputs: write(spark.read.schema(schema).parquet(str(inputs)), str(output)),
                lambda: digest(read_with_protobuf(spark, output, schema)),
            )

        return start

    ours = starter(lambda df, path: df.write.format("tfrecord").save(path))
    theirs = starter(lambda df, path: peer(df.sparkSession).write(df._jdf, path))
    return workload("write", shape, "parquet", ours, theirs, [peers.scan_floor("parquet")])


COPIES = 137


def prepare_one_file():
    def concatenate(folder):
        with (folder / "part-00000").open("wb") as whole:
            for shard in files.parts(mnist.SHARDS) * COPIES:
                whole.write(shard.read_bytes())

    mnist.prepare()
    files.made("one-file", concatenate)


def read_one_file(spark, _output):
    df = spark.read.format("tfrecord").load(str(HOME / "one-file"))
    return Job(lambda _: peers.to_nothing(df), lambda _: digest(df))


ONE_FILE = Workload(
    "One 2 GB TFRecord file",
    HOME / "one-file",
    mnist.ROWS * COPIES,
    prepare_one_file,
    lambda: [
        Contender("tfscore", read_one_file, copies=1),
        Contender("one core", read_one_file, Host("one core", "local[1]"), copies=1),
    ],
    [Target(["one core"], 1.7)],
)
