"""A scikit-learn random forest as skl2onnx exports it by default, over a Parquet DataFrame."""

import sys

import numpy as np
import pyarrow

import tfscore
from benchmarks import HOME, files, peers
from benchmarks.workload import Contender, Host, Target, Workload
from benchmarks.workloads import sentences
from tests.support import packages

FOLDER = HOME / "forest"
MODEL, DATA = FOLDER / "forest.onnx", FOLDER / "data"
ROWS, FITTED_ROWS, FEATURES, TREES = 200_000, 20_000, 30, 100
# All of an Arrow batch of Spark's default size.
BATCH = 10_000
OUTPUT, UDF, IN_ARROW = "output_probability", "predict_batch_udf", "mapInArrow"
HOST = Host("Python, ONNX Runtime", has_python_workers=True)


def make(_folder):
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    sys.path.append(str(packages.wheels(*packages.ONNX_EXPORTERS)))
    import skl2onnx

    x, y = make_classification(ROWS + FITTED_ROWS, FEATURES, n_informative=12, random_state=0)
    x = x.astype(np.float32)
    forest = RandomForestClassifier(TREES, n_jobs=-1, random_state=0)
    forest.fit(x[ROWS:], y[ROWS:])
    MODEL.write_bytes(skl2onnx.to_onnx(forest, x[:1]).SerializeToString())
    files.write_parquet(DATA, {"id": np.arange(ROWS), "X": x[:ROWS]})


def with_tfscore(_spark):
    model = tfscore.load(MODEL)
    return lambda df: model.predict(df, fetch={"score": f"at({OUTPUT}, 1)"}).select("id", "score")


def positive_share(x):
    """ONNX Runtime gives a ZipMap as a dict for each row."""
    (rows,) = peers.onnx_session(MODEL).run([OUTPUT], {"X": x})
    return np.fromiter((row[1] for row in rows), np.float32, len(rows))


def with_predict_batch_udf(df):
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql.types import FloatType

    udf = predict_batch_udf(
        lambda: positive_share,
        return_type=FloatType(),
        batch_size=BATCH,
        input_tensor_shapes=[[FEATURES]],
    )
    return df.select("id", udf("X").alias("score"))


def with_map_in_arrow(df):
    def each_batch(batches):
        for rows in batches:
            scores = positive_share(files.as_array(rows["X"], [FEATURES]))
            yield pyarrow.record_batch([rows["id"], pyarrow.array(scores)], ["id", "score"])

    return df.mapInArrow(each_batch, "id long, score float")


def contenders():
    def peer(name, scored):
        start = peers.frame_job(sentences.in_python(scored), DATA)
        return Contender(name, start, HOST, f"ONNX Runtime, batch {BATCH:,}")

    return [
        Contender("tfscore", peers.frame_job(with_tfscore, DATA)),
        peer(UDF, with_predict_batch_udf),
        peer(IN_ARROW, with_map_in_arrow),
    ]


OVER_A_FRAME = Workload(
    f"A forest of {TREES} trees, as ONNX",
    DATA,
    ROWS,
    lambda: files.made(FOLDER.name, make),
    contenders,
    [Target([UDF], 3)],
)
