"""Parquet rows of 64 floats through an MLP 64-128-64-1."""

import numpy as np

import tfscore
from benchmarks import HOME, peers
from benchmarks.workload import Contender, Job, Target, Workload, made

ROWS, WIDTH = 2_000_000, 64
MODEL, DATA = HOME / "mlp" / "model", HOME / "mlp" / "data"
# Python pays for each call, so it wants large ones; Java does best while a call stays in cache.
PYTHON_BATCH, JAVA_BATCH = 10_000, 1024


def prepare():
    def make(folder):
        peers.tensorflow()
        from tests.support.models import export_mlp, mlp_rows

        export_mlp(MODEL, (WIDTH, 128, 64, 1))
        x = mlp_rows(ROWS, WIDTH)
        peers.write_parquet(DATA, {"id": np.arange(ROWS), "x": peers.as_lists(x)})
        peers.write_calls(folder, [256, 512, 1024, 2048, 4096], lambda rows: {"x": x[:rows]})

    made("mlp", make)


def files_with_tfscore(_spark, output):
    model = tfscore.load(MODEL)
    options = {"fetch": {"score": "squeeze(y)"}, "keep": ["id"], "output_format": "parquet"}
    return Job(
        lambda: model.predict_files(DATA, output, compression="snappy", **options),
        lambda: peers.scores_in(output),
    )


def files_with_udf(spark, output):
    scored = UDF(spark)(spark.read.parquet(str(DATA)))
    return Job(lambda: scored.write.parquet(str(output)), lambda: peers.scores_in(output))


UDF = peers.with_predict_batch_udf(MODEL, PYTHON_BATCH, WIDTH)
SCORERS = {
    "tfscore": peers.with_tfscore(MODEL),
    "TensorFlow Java": peers.with_tensorflow_java(MODEL, JAVA_BATCH),
    "mapInArrow": peers.with_map_in_arrow(MODEL, PYTHON_BATCH, WIDTH),
    "predict_batch_udf": UDF,
}

FRAME = Workload(
    "MLP over a DataFrame",
    ROWS,
    prepare,
    [
        *(Contender(name, peers.frame_job(score, DATA)) for name, score in SCORERS.items()),
        peers.scan_floor(lambda reader: reader.parquet(str(DATA))),
    ],
    [
        Target(["predict_batch_udf"], 3),
        Target(["mapInArrow"], 2.5),
        Target(["TensorFlow Java"], 1.5),
    ],
    bare="mlp",
)

FILES = Workload(
    "MLP, Parquet files to Parquet files",
    ROWS,
    prepare,
    [Contender("tfscore", files_with_tfscore), Contender("predict_batch_udf", files_with_udf)],
    [Target(["predict_batch_udf"], 4)],
    bare="mlp",
)
