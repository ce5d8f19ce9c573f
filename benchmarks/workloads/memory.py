"""A 500 MB model on four task slots, where a copy for each is what costs."""

import numpy as np

from benchmarks import peers
from benchmarks.networks import Network
from benchmarks.networks.prepare import export
from benchmarks.workload import Contender, Host, Target, Workload

WIDTH, VOCABULARY, DIMENSIONS = 8, 1_000_000, 125


def make(folder, rows):
    import tensorflow as tf

    from tests.support import models

    table = tf.Variable(tf.random.stateless_uniform([VOCABULARY, DIMENSIONS], [0, 0]))

    def embed(x):
        return {"y": tf.reduce_mean(tf.gather(table, x), [1, 2])[:, None]}

    models.export(folder / "model", embed, [table], x=tf.TensorSpec([None, WIDTH], tf.int64))
    return {"x": np.random.default_rng(0).integers(0, VOCABULARY, (rows, WIDTH))}


TABLE = Network("table", "A 500 MB model on 4 task slots", make, 200_000, (), "y", is_scalar=True)


def contenders():
    scorers = {
        "tfscore": peers.with_tfscore(TABLE),
        "predict_batch_udf": peers.with_predict_batch_udf(TABLE, 1024),
    }
    return [
        Contender(
            name, peers.frame_job(score, TABLE.data), Host(f"{name}, 4", "local[4]"), copies=2
        )
        for name, score in scorers.items()
    ]


LARGE_MODEL = Workload(
    TABLE.title,
    TABLE.data,
    TABLE.rows,
    lambda: export(TABLE),
    contenders,
    [Target(["predict_batch_udf"], 0.4, "memory")],
    is_fresh=True,
)
