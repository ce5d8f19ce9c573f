"""The MLP as a function of columns, beside `predict` and MLflow's `spark_udf`."""

import numpy as np

import tfscore
from benchmarks import HOME, files, peers, tuning
from benchmarks.workload import Contender, Target, Workload
from benchmarks.workloads import networks
from benchmarks.workloads.networks import MLP

PREDICT, SPARK_UDF = "tfscore, predict", "MLflow's spark_udf"
LOGGED = HOME / "mlflow" / "model"


def save_for_mlflow(_folder):
    """As a TF2 module, which MLflow calls directly; Keras' `predict` would be slower."""
    import mlflow.tensorflow
    import tensorflow as tf
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    shape = (-1, *MLP.shapes["x"])

    class Module(tf.Module):
        def __init__(self):
            self.network = tf.saved_model.load(str(MLP.model))

        @tf.function(input_signature=[tf.TensorSpec([None, *shape[1:]])])
        def __call__(self, x):
            return self.network.serve(x)

    signature = ModelSignature(Schema([TensorSpec(np.dtype("float32"), shape)]))
    mlflow.tensorflow.save_model(Module(), str(LOGGED), signature=signature, pip_requirements=[])


def prepare():
    networks.prepare(MLP)
    files.made("mlflow", save_for_mlflow)


def with_function(_spark):
    score = tfscore.load(MLP.model).function(fetch=peers.fetch(MLP))
    return lambda df: df.select("id", score("x").alias("score"))


def with_spark_udf(spark):
    import mlflow.pyfunc

    udf = mlflow.pyfunc.spark_udf(spark, str(LOGGED), result_type="float", env_manager="local")

    def scored(df):
        # It makes one call for each Arrow batch, of Spark's default size.
        spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")
        return df.select("id", udf("x").alias("score"))

    return scored


def contenders():
    def contender(name, score, *more, **options):
        return Contender(name, peers.frame_job(score, MLP.data), *more, **options)

    onednn = tuning.tuned(MLP, "tensorflow").onednn
    return [
        contender("tfscore", with_function, chooses_engine=True),
        contender(PREDICT, peers.with_tfscore(MLP), chooses_engine=True),
        contender(SPARK_UDF, with_spark_udf, peers.tensorflow_host(onednn, "MLflow")),
    ]


AS_A_COLUMN = Workload(
    "MLP as a function",
    MLP.data,
    MLP.rows,
    prepare,
    contenders,
    [Target([PREDICT], 0.95)],
)
