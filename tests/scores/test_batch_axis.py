"""What the graph alone shows of rows that meet, where no sample of the rows would."""

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.scoring import column, frame

v1, math = tf.compat.v1, tf.math
TABLE = np.arange(40, dtype="float32").reshape(20, 2)


def is_rare(x):
    return x > 1000


def groups(x):
    """Each ordinary row is alone in its group, and the two rare rows share one."""
    return tf.cast(tf.where(is_rare(x), 299.0, x), tf.int32)


def only_if_rare(x, y):
    return tf.where(is_rare(x), y, x)


def counts(x):
    _, places, counts = tf.unique_with_counts(groups(x))
    return tf.cast(tf.gather(counts, places), tf.float32)


def scaled(x):
    return x / tf.maximum(tf.reduce_max(x), 1000.0)


def flags(x):
    return tf.cast(is_rare(x), tf.int32)


def has_rows(x):
    return tf.size(x) > 0


def switch(default):
    return v1.placeholder_with_default(default, [])


def old_cond(*arguments):
    """A conditional of TensorFlow 1, made of `Switch` and `Merge`."""
    v1.disable_control_flow_v2()
    try:
        return tf.cond(*arguments)
    finally:
        v1.enable_control_flow_v2()


def mixing_branches(cond):
    return {
        "in a branch": lambda x: cond(has_rows(x), lambda: scaled(x), lambda: x),
        "in both branches": lambda x: cond(switch(True), lambda: scaled(x), lambda: scaled(-x)),
        "in an inner branch": lambda x: cond(
            has_rows(x), lambda: cond(has_rows(x), lambda: scaled(x), lambda: x), lambda: x
        ),
        "after a branch": lambda x: scaled(cond(switch(False), lambda: x / 2, lambda: x)),
        "choosing a constant": lambda x: (
            x / cond(tf.reduce_any(is_rare(x)), lambda: 255.0, lambda: 1.0)
        ),
    }


def separate_branches(cond):
    def unless_training(x, training):
        return cond(training, lambda: x - tf.reduce_mean(x), lambda: x - 3)

    return {
        "training is off": lambda x: unless_training(x, switch(False)),
        "training is computed": lambda x: unless_training(x, switch(1.0) < 1),
        "an empty call": lambda x: cond(has_rows(x), lambda: x * 2, lambda: x),
    }


def in_both_versions(branches):
    return branches(tf.cond) | {f"{name}, TF1": case for name, case in branches(old_cond).items()}


MIXING = in_both_versions(mixing_branches) | {
    "first row": lambda x: only_if_rare(x, x[0]),
    "first rows": lambda x: only_if_rare(x, x[:1]),
    "gathered row": lambda x: only_if_rare(x, tf.gather(x, 0)),
    "first selected": lambda x: only_if_rare(x, tf.concat([x[is_rare(x)], [0.0]], 0)[0]),
    "roll": lambda x: only_if_rare(x, tf.roll(x, 1, 0)),
    "reverse": lambda x: only_if_rare(x, tf.reverse(x, [0])),
    "backwards": lambda x: only_if_rare(x, x[::-1]),
    "index of a table": lambda x: x + tf.gather(TABLE[:, 0], tf.reduce_max(flags(x))),
    "index of a row": lambda x: only_if_rare(x, tf.gather(x, tf.argmax(flags(x)))),
    "bincount": lambda x: tf.cast(tf.gather(math.bincount(groups(x)), groups(x)), tf.float32),
    "boolean mask": lambda x: only_if_rare(x, tf.reduce_mean(tf.boolean_mask(x, is_rare(x)))),
    "gather_nd": lambda x: only_if_rare(x, tf.reduce_sum(tf.gather_nd(x, tf.where(is_rare(x))))),
    "partition": lambda x: only_if_rare(x, tf.reduce_max(tf.dynamic_partition(x, flags(x), 2)[1])),
    "size": lambda x: only_if_rare(x, tf.cast(tf.size(x[is_rare(x)]), tf.float32)),
    "segments": lambda x: tf.gather(math.unsorted_segment_mean(x, groups(x), 300), groups(x)),
    "unique": lambda x: only_if_rare(x, tf.reduce_sum(tf.unique(x * tf.sign(x // 1000)).y)),
    "counts": counts,
    "beside text": lambda x: scaled(x + tf.reduce_mean(tf.strings.to_number(words(x)), 1)),
    "with a floor": lambda x: x / tf.reduce_max(tf.concat([x, [1000.0]], 0)),
}


def ids(x):
    return tf.cast(tf.stack([x % 7, x % 3, x % 5], 1), tf.int64)


def words(x):
    return tf.strings.split(tf.strings.reduce_join(tf.as_string(ids(x)), 1, separator=" "))


def stitched(x):
    sides = flags(x)
    places = tf.dynamic_partition(tf.range(tf.shape(x)[0]), sides, 2)
    usual, rare = tf.dynamic_partition(x, sides, 2)
    return tf.dynamic_stitch(places, [usual, rare / 2])


def distinct(x):
    values, places = tf.unique(ids(x)[:, 0])
    return tf.reduce_sum(tf.gather(tf.gather(TABLE, values), places), 1)


def scattered(x):
    places = tf.where(is_rare(x))
    return tf.scatter_nd(places, tf.gather_nd(x, places) / 2, tf.shape(x, tf.int64))


def one_hot_sum(x):
    places = tf.where(ids(x) > 0)
    rows = tf.one_hot(places[:, 0], tf.shape(x)[0])
    return tf.matmul(rows, tf.gather(TABLE, tf.gather_nd(ids(x), places)), True)[:, 0]


APART = in_both_versions(separate_branches) | {
    "moves within a row": lambda x: tf.cast(tf.roll(ids(x), 1, 1)[:, ::-1][:, 0], tf.float32),
    "counts within a row": lambda x: tf.cast(
        math.bincount(ids(x), minlength=7, axis=-1)[:, 1], tf.float32
    ),
    "last word": lambda x: tf.reduce_sum(tf.strings.to_number(words(x))[:, -1:], 1),
    "place in a text": lambda x: tf.reduce_sum(
        tf.gather(TABLE[:, 0], tf.ragged.range(tf.reduce_sum(tf.sign(ids(x)), 1))), 1
    ),
    "sparse embedding": lambda x: tf.nn.safe_embedding_lookup_sparse(
        tf.constant(TABLE), tf.sparse.from_dense(ids(x))
    )[:, 0],
    "ragged text": lambda x: tf.reduce_mean(tf.strings.to_number(words(x)), 1),
    "ragged softmax": lambda x: tf.reduce_max(tf.nn.softmax(tf.strings.to_number(words(x))), 1),
    "ragged mask": lambda x: tf.reduce_sum(
        tf.ragged.boolean_mask(tf.cast(ids(x), tf.float32), ids(x) > 1), 1
    ),
    "row lengths": lambda x: tf.cast(words(x).row_lengths(), tf.float32),
    "stitch": stitched,
    "distinct": distinct,
    "scatter": scattered,
    "one-hot sum": one_hot_sum,
}
QUICK = {"boolean mask", "segments", "beside text", "sparse embedding", "ragged text"}
QUICK |= {"in a branch", "training is computed, TF1", "first row"}


def cases(functions):
    return [
        pytest.param(function, id=name, marks=() if name in QUICK else pytest.mark.all)
        for name, function in functions.items()
    ]


def calls_for(spark, folder, function, has_shapes):
    """Checks that each of 300 rows gets its own result, and gives the number of calls."""
    rows = [float(n) for n in range(300)]
    rows[210:212] = 5100.0, 7000.0
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None], "x")
        y = tf.identity(function(x), "y")
        expected = [session.run(y, {x: [row]})[0] for row in rows]
    (folder / "graph.pb").write_bytes(graph.as_graph_def(add_shapes=has_shapes).SerializeToString())
    model, df = tfscore.load(folder / "graph.pb"), frame(spark, "x float", rows)
    options = {"feed": {"x:0": "x"}, "fetch": {"y": "y:0"}, "batch_size": 50}
    assert column(model.predict(df, **options)) == pytest.approx(expected)
    return model.write(df, folder / "out", **options).batches


SHAPES = pytest.mark.parametrize("has_shapes", [True, pytest.param(False, marks=pytest.mark.all)])


@SHAPES
@pytest.mark.parametrize("function", cases(MIXING))
def test_rows_run_alone_if_only_rare_ones_meet(spark, tmp_path, function, has_shapes):
    assert calls_for(spark, tmp_path, function, has_shapes) >= 300


@SHAPES
@pytest.mark.parametrize("function", cases(APART))
def test_rows_that_the_same_ops_keep_apart_share_calls(spark, tmp_path, function, has_shapes):
    assert calls_for(spark, tmp_path, function, has_shapes) < 100
