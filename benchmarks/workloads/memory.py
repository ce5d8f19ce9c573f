"""A 500 MB model on four task slots, where a copy for each is what costs."""

import numpy as np

from benchmarks import HOME, peers
from benchmarks.workload import Contender, Target, Workload, made

ROWS, WIDTH, VOCABULARY, DIMENSIONS = 400_000, 8, 1_000_000, 125
MODEL, DATA = HOME / "memory" / "model", HOME / "memory" / "data"


def make(_folder):
    tf = peers.tensorflow()
    from tests.support.models import export

    table = tf.Variable(tf.random.stateless_uniform([VOCABULARY, DIMENSIONS], [0, 0]))

    def embed(x):
        return {"y": tf.reduce_mean(tf.gather(table, x), [1, 2])[:, None]}

    export(MODEL, embed, [table], x=tf.TensorSpec([None, WIDTH], tf.int64))
    tokens = np.random.default_rng(0).integers(0, VOCABULARY, (ROWS, WIDTH))
    peers.write_parquet(DATA, {"id": np.arange(ROWS), "x": peers.as_lists(tokens)}, files=4)


SCORERS = {
    "tfscore": peers.with_tfscore(MODEL),
    "predict_batch_udf": peers.with_predict_batch_udf(MODEL, 1024, WIDTH),
}
LARGE_MODEL = Workload(
    "A 500 MB model on 4 task slots",
    ROWS,
    lambda: made("memory", make),
    [
        Contender(name, peers.frame_job(how, DATA), master="local[4]")
        for name, how in SCORERS.items()
    ],
    [Target(["predict_batch_udf"], 0.4, of_memory=True)],
)
