"""TFRecords of sparse features through a linear model, to GDMix's Avro score files."""

import functools

import fastavro
import numpy as np

import tfscore
from benchmarks import HOME, files, peers
from benchmarks.workload import Contender, Target, Workload

ROWS, DISTINCT_ROWS, SHARD_COUNT, FEATURES = 200_000, 50_000, 2, 100_000
MODEL, SHARDS = HOME / "sparse" / "model", HOME / "sparse" / "shards"
FIELDS = {
    "uid": "long",
    "predictionScore": "float",
    "response": ["null", "float"],
    "weight": "float",
    "predictionScorePerCoordinate": "float",
}


def make(folder):
    tf = peers.tensorflow()
    from tests.support import models, records

    random = np.random.default_rng(0)
    weights = tf.Variable(random.normal(size=(FEATURES, 1)), dtype=tf.float32)

    def linear(indices, values, shape):
        x = tf.SparseTensor(indices, values, shape)
        return {"score": tf.sparse.sparse_dense_matmul(x, weights)[:, 0]}

    specs = {
        "indices": tf.TensorSpec([None, 2], tf.int64),
        "values": tf.TensorSpec([None]),
        "shape": tf.TensorSpec([2], tf.int64),
    }
    models.export(MODEL, linear, [weights], **specs)
    rows = [
        np.unique(random.integers(0, FEATURES, random.integers(10, 50)))
        for _ in range(DISTINCT_ROWS)
    ]
    examples = [
        records.example(
            uid=uid,
            global_indices=indices,
            global_values=random.normal(size=len(indices)),
            response=uid % 2,
            weight=1.0,
            offset=random.normal(),
        )
        for uid, indices in enumerate(rows)
    ]
    content = records.write_records(folder / "distinct", examples).read_bytes()
    SHARDS.mkdir()
    for index in range(SHARD_COUNT):
        (SHARDS / f"part-{index:05}").write_bytes(content * (ROWS // DISTINCT_ROWS // SHARD_COUNT))

    def call(count):
        indices = np.array([(row, index) for row in range(count) for index in rows[row]])
        values = np.ones(len(indices), np.float32)
        return {"indices": indices, "values": values, "shape": np.array([count, FEATURES])}

    files.write_calls(folder, [1024, 4096, 8192], call)


def scores_in(output):
    rows = []
    for part in sorted(output.glob("part-*.avro")):
        with part.open("rb") as stream:
            rows += [tuple(record[name] for name in FIELDS) for record in fastavro.reader(stream)]
    return np.array(rows)


def with_tfscore(_spark, output):
    model = tfscore.load(MODEL)
    x = f"sparse(global_indices, global_values, {FEATURES})"
    feed = {"indices": f"indices({x})", "values": f"values({x})", "shape": f"dense_shape({x})"}
    return peers.files_job(
        lambda inputs: model.predict_files(inputs, output, feed=feed, layout="gdmix", shards=2),
        lambda: scores_in(output),
    )


@functools.cache
def step():
    tf, serve = peers.tensorflow(), peers.signature(MODEL)
    features = {
        "x": tf.io.SparseFeature("global_indices", "global_values", tf.float32, FEATURES, True),
        **{name: tf.io.FixedLenFeature([], tf.int64) for name in ("uid", "response")},
        **{name: tf.io.FixedLenFeature([], tf.float32) for name in ("weight", "offset")},
    }

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def columns(records):
        rows = tf.io.parse_example(records, features)
        x = rows["x"]
        score = serve(indices=x.indices, values=x.values, shape=x.dense_shape)["score"]
        response = tf.cast(rows["response"], tf.float32)
        return rows["uid"], score + rows["offset"], response, rows["weight"], score

    return columns


def scored_records(paths):
    for batch in peers.records(paths, buffer_size=1 << 20).batch(4096).prefetch(2):
        for uid, total, response, weight, score in zip(
            *(c.numpy().tolist() for c in step()(batch))
        ):
            yield {
                "uid": uid,
                "predictionScore": total,
                "response": response,
                "weight": weight,
                "predictionScorePerCoordinate": score,
            }


def with_tf_data(spark, output):
    fields = [{"name": name, "type": kind} for name, kind in FIELDS.items()]
    schema = {"type": "record", "name": "validation_result", "fields": fields}

    def work(index, paths):
        output.mkdir(parents=True, exist_ok=True)
        with (output / f"part-{index:05}.avro").open("wb") as part:
            fastavro.writer(part, fastavro.parse_schema(schema), scored_records(paths))

    return peers.files_job(
        lambda inputs: peers.per_worker(spark, inputs, work), lambda: scores_in(output)
    )


TO_GDMIX = Workload(
    "Sparse linear model, TFRecords to GDMix Avro",
    SHARDS,
    ROWS,
    lambda: files.made("sparse", make),
    lambda: [
        Contender("tfscore", with_tfscore),
        # oneDNN has no kernel for any of its ops.
        Contender("tf.data with fastavro", with_tf_data, peers.tensorflow_host(onednn=True)),
        peers.scan_floor("tfrecord"),
    ],
    [Target(["tf.data with fastavro"], 10)],
    bare=HOME / "sparse",
)
