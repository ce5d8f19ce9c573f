"""A row's result is what the model gives for that row alone, whatever else is in its call."""

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.models import export
from tests.support.scoring import Reason, column, frame, model_of, outcomes

pytestmark = pytest.mark.usefixtures("spark")


def alone(function, rows):
    """TensorFlow's `y` for each row, in a call of its own."""
    traced = tf.function(function, autograph=False)
    return [traced(tf.constant([row]))["y"].numpy()[0] for row in rows]


def scored(model, rows, **options):
    return [row["y"] for row in model.predict_instances(rows, **options)]


def sentences(count, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, 30, count)
    return [" ".join(f"w{word}" for word in random.integers(0, 50, n)) for n in lengths]


@pytest.mark.parametrize("masked", [False, True])
def test_a_keras_text_model_runs_apart_only_if_it_averages_its_padding(spark, tmp_path, masked):
    import keras

    keras.utils.set_random_seed(0)
    layers, text = keras.layers, keras.Input((), dtype="string", name="x")
    ids = layers.TextVectorization(vocabulary=[f"w{i}" for i in range(50)])(text)
    mean = layers.GlobalAveragePooling1D()(layers.Embedding(60, 8, mask_zero=masked)(ids))
    network = keras.Model(text, {"y": layers.Dense(1)(mean)})
    network.export(str(tmp_path / "model"), verbose=False)
    rows, df = sentences(200), frame(spark, "x string", sentences(200))
    model = tfscore.load(tmp_path / "model")
    np.testing.assert_allclose(column(model.predict(df)), alone(network, rows), atol=1e-6)
    assert (model.write(df, tmp_path / "out", batch_size=50).batches >= 200) != masked


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        (tf.int64, lambda x: tf.cumsum(x)),
        (tf.int64, lambda x: tf.as_string(tf.reverse(x, [0]))),
        (tf.int64, lambda x: tf.roll(x, 1, 0) > x),
        (tf.float32, lambda x: x + 1e-4 * tf.reverse(x, [0])),
        (tf.int64, lambda x: tf.sequence_mask(x % 3 + 1)),
        (tf.int64, lambda x: tf.ragged.range(tf.reverse(x, [0]) % 3)),
    ],
)
def test_dependence_is_found_in_every_type(tmp_path, dtype, function):
    rows = np.arange(1, 41).astype(dtype.as_numpy_dtype)
    model = model_of(tmp_path, lambda x: {"y": function(x)}, x=tf.TensorSpec([None], dtype))
    expected = [np.array(function(rows[at : at + 1])[0].numpy()) for at in range(len(rows))]
    for found, own in zip(scored(model, rows.tolist(), batch_size=16), expected, strict=True):
        np.testing.assert_array_equal(np.array(found, own.dtype), own)


def mean_of_words(x):
    """The mean number of a row's words, in which padding counts as 0."""
    numbers = tf.strings.to_number(tf.strings.regex_replace(tf.strings.split(x), "w", ""))
    return tf.reduce_mean(numbers.to_tensor(), 1)


@pytest.mark.parametrize(
    "head",
    [
        lambda mean: {"y": tf.cast(mean > 12, tf.int64)},
        lambda mean: {"y": tf.stack([mean, 0 * mean - 1e9], 1)},
        lambda mean: {"y": mean, "drawn": mean + tf.random.normal(tf.shape(mean))},
    ],
    ids=["a label", "beside a masked logit", "beside a random output"],
)
def test_padding_is_found_behind_what_would_hide_it(tmp_path, head):
    def network(x):
        return head(mean_of_words(x))

    path = export(tmp_path, network, x=tf.TensorSpec([None], tf.string))
    rows, model = sentences(1000), tfscore.load(path, allow_random=True)
    np.testing.assert_allclose(scored(model, rows, batch_size=100), alone(network, rows), rtol=1e-5)


def test_a_model_that_counts_its_calls_still_gives_each_row_its_own_result(tmp_path):
    calls = tf.Variable(0)

    def network(x):
        calls.assign_add(1)
        return {"y": mean_of_words(x)}

    model = model_of(tmp_path, network, [calls], x=tf.TensorSpec([None], tf.string))
    rows = sentences(50)
    np.testing.assert_allclose(scored(model, rows, batch_size=20), alone(network, rows), rtol=1e-5)


def test_a_list_that_is_seldom_longer_is_checked_beside_one_that_always_varies(spark, tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        a, b = (tf.compat.v1.sparse_placeholder(tf.float32, [None, None]) for _ in "ab")
        y = tf.reduce_sum(tf.sparse.to_dense(a), 1) + tf.reduce_mean(tf.sparse.to_dense(b), 1)
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path), {"a": a, "b": b}, {"y": y})
    lengths = [1 + n * 7 % 29 for n in range(600)]
    twos = [[2.0] * (4 if n == 555 else 3) for n in range(600)]
    df = frame(spark, "a array<float>, b array<float>", [[1.0] * n for n in lengths], twos)
    found = column(tfscore.load(tmp_path).predict(df, batch_size=50))
    assert found == [length + 2 for length in lengths]


@pytest.mark.parametrize(
    "is_large",
    [
        lambda x: tf.reduce_max(x) > 1000,
        lambda x: tf.reduce_any(x > 1000),
        tf.function(lambda x: tf.reduce_max(x) > 1000, jit_compile=True),
        lambda x: tf.reduce_max(tf.split(tf.stack([x, x], 1), 2, -1)[1]) > 1000,
        lambda x: tf.reduce_max(tf.gather(tf.stack([x, x], 1), [1], axis=1)) > 1000,
    ],
)
def test_the_graph_shows_dependence_that_only_a_rare_row_brings_out(spark, tmp_path, is_large):
    def rescaled(x):
        return {"y": tf.cond(is_large(x), lambda: x / 255, lambda: x)}

    rows = [float(n) for n in range(600)]
    rows[400] = 5100.0
    model = model_of(tmp_path, rescaled, x=tf.TensorSpec([None]))
    found = column(model.predict(frame(spark, "x float", rows), batch_size=16))
    assert found == pytest.approx([20.0 if row > 1000 else row for row in rows])


def as_example(numbers):
    example = tf.train.Example()
    example.features.feature["id"].bytes_list.value.append(b"x" * (60 - 4 * len(numbers)))
    example.features.feature["v"].float_list.value.extend(numbers)
    return example.SerializeToString()


def from_examples(x):
    features = {"id": tf.io.FixedLenFeature([], tf.string), "v": tf.io.VarLenFeature(tf.float32)}
    return tf.sparse.to_dense(tf.io.parse_example(x, features)["v"])


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (as_example, from_examples),
        (
            lambda numbers: ",".join(f"{n:0{12 // len(numbers) - 1}}" for n in numbers).encode(),
            lambda x: tf.strings.to_number(tf.strings.split(x, ",")).to_tensor(),
        ),
    ],
)
def test_padding_is_found_before_the_rare_row_that_causes_it(spark, tmp_path, write, read):
    rows = [[n % 90, 1, 2, 3][: 4 if n == 555 else 3] for n in range(600)]
    spec = tf.TensorSpec([None], tf.string)
    model = model_of(tmp_path, lambda x: {"y": tf.reduce_mean(read(x), 1)}, x=spec)
    df = frame(spark, "x binary", [write(row) for row in rows])
    assert column(model.predict(df, batch_size=16)) == pytest.approx([np.mean(r) for r in rows])


def last_word(words):
    """The length of a row's last word, or 0. As a recurrent layer does, it needs a step to run."""
    lengths = tf.strings.length(words).to_tensor()
    with tf.control_dependencies([tf.Assert(tf.shape(lengths)[1] > 0, ["no steps"])]):
        return tf.reduce_sum(tf.strings.length(words[:, -1:]), 1)


@pytest.mark.parametrize("feed", ["text", "example(text)"])
def test_a_text_with_no_words_has_one_result_in_any_partition(spark, tmp_path, feed):
    def network(x):
        if feed != "text":
            x = tf.io.parse_example(x, {"text": tf.io.FixedLenFeature([], tf.string)})["text"]
        return {"y": last_word(tf.strings.split(tf.strings.regex_replace(x, "!", "")))}

    model = model_of(tmp_path, network, x=tf.TensorSpec([None], tf.string))
    for rows in ["!" * 9], ["a bc", "a bc def ghij"] * 50 + ["!" * 9] + ["a bc"] * 50:
        found = outcomes(model, frame(spark, "text string", rows), feed={"x": feed})
        assert found == [len(row.strip("!").rpartition(" ")[2]) for row in rows]


def test_long_rows_after_short_ones_get_small_calls(spark, tmp_path):
    largest = tf.Variable(0)

    def attend(ids):
        x, size = tf.cast(ids, tf.float32)[:, :, None], tf.size(ids)
        y = tf.reduce_max(tf.matmul(x, x, transpose_b=True), [1, 2])
        return {"y": y, "most": tf.fill(tf.shape(y), largest.assign(tf.maximum(largest, size)))}

    path = export(tmp_path, attend, [largest], ids=tf.TensorSpec([None, None], tf.int32))
    df = spark.range(0, 50_100, 1, 1).selectExpr("array_repeat(2, if(id < 50000, 4, 1024)) ids")
    scored = tfscore.load(path, allow_random=True).predict(df)
    least, most = scored.selectExpr("min(y)", "max(most)").first()
    # Any call of the short rows holds at most 8,192 of them.
    assert most <= 8192 * 4
    assert least == 4


@pytest.mark.all
def test_a_call_that_runs_out_of_memory_is_made_in_pieces(spark, tmp_path):
    def greedy(x):
        size = tf.where(tf.shape(x)[0] > 20, tf.constant(2**50, tf.int64), 2)
        return {"y": x + tf.fill([size], x[0])[1] * 0}

    model, rows = model_of(tmp_path, greedy, x=tf.TensorSpec([None])), list(map(float, range(300)))
    assert column(model.predict(frame(spark, "x float", rows), batch_size=30)) == rows


def test_ties_and_residuals_fail_no_job(tmp_path):
    random = np.random.default_rng(0)
    tied = tf.constant(np.repeat(random.normal(size=(64, 1)), 37, 1), tf.float32)
    turn = tf.constant(np.linalg.qr(random.normal(size=(64, 64)))[0], tf.float32)
    rows = (1000 * random.normal(size=(100, 64))).astype(np.float32).tolist()
    spec = tf.TensorSpec([None, 64])
    residual = model_of(tmp_path, lambda x: {"y": x @ turn @ tf.transpose(turn) - x}, x=spec)
    assert np.abs(scored(residual, rows)).max() < 0.01
    best = model_of(tmp_path, lambda x: {"y": tf.argmax(x @ tied, 1)}, x=spec)
    assert set(scored(best, rows)) <= set(range(37))


@pytest.mark.parametrize("partitions", [1, 9])
@pytest.mark.parametrize("squeezes", ["input", "output"])
def test_a_bare_squeeze_loses_no_row(spark, tmp_path, partitions, squeezes):
    def total(x):
        looked_up = tf.gather(tf.range(100.0), x)
        if squeezes == "input":
            return {"y": tf.reshape(tf.squeeze(looked_up[:, None]) @ tf.ones([2, 1]), [-1])}
        return {"y": tf.squeeze(looked_up @ tf.ones([2, 1]))}

    model = model_of(tmp_path, total, x=tf.TensorSpec([None, 2], tf.int64))
    df = spark.range(9, numPartitions=partitions).selectExpr("array(if(id = 4, -1, id), 1) x")
    expected = [Reason("[0, 100)") if row == 4 else row + 1.0 for row in range(9)]
    assert outcomes(model, df, fetch={"y": "squeeze(y)"}) == expected


def test_one_long_line_shares_no_call_with_short_ones(spark, tmp_path):
    def words(x):
        padded = tf.strings.split(x).to_tensor()
        fits = tf.Assert(tf.size(padded) < 20_000, ["too much padding"])
        with tf.control_dependencies([fits]):
            return {"y": tf.math.count_nonzero(padded, 1)}

    model = model_of(tmp_path, words, x=tf.TensorSpec([None], tf.string))
    df = frame(spark, "x string", ["ab " * 6000 if row == 900 else "ab cd" for row in range(1000)])
    assert column(model.predict(df, batch_size=500)) == [2] * 900 + [6000] + [2] * 99
    # Bisection would have found the line too, at two calls for each halving.
    assert model.write(df, tmp_path / "out", batch_size=500).batches < 12


STEPS = [
    lambda x, w: tf.tanh(x @ w),
    lambda x, w: tf.nn.softmax(x) + x * w[0],
    lambda x, w: x - tf.reduce_mean(x, 1, keepdims=True),
    lambda x, w: tf.cumsum(x, 1),
    lambda x, w: tf.transpose(tf.nn.relu(w @ tf.transpose(x))),
    lambda x, w: tf.map_fn(lambda row: row * w[1], x),
]
MIXING_STEPS = [
    lambda x, w: x - 0.01 * tf.reduce_mean(x, 0),
    lambda x, w: x / tf.maximum(tf.reduce_max(tf.abs(x)), 2.0),
    lambda x, w: tf.nn.softmax(x @ tf.transpose(x)) @ x,
    lambda x, w: x + 0.01 * tf.roll(x, 1, 0),
    lambda x, w: x + 0.001 * tf.cast(tf.shape(x)[0], tf.float32),
    lambda x, w: tf.transpose(tf.cumsum(tf.transpose(x), 1)),
    lambda x, w: tf.sort(x, 0),
]


@pytest.mark.parametrize("seed", range(14))
def test_no_result_of_a_random_graph_differs_from_its_row_alone(tmp_path, seed):
    random = np.random.default_rng(seed)
    steps = [STEPS[at] for at in random.integers(len(STEPS), size=3)]
    if seed % 2:
        steps.insert(random.integers(4), MIXING_STEPS[seed // 2])
    weights = [tf.Variable(random.normal(size=(4, 4)), dtype=tf.float32) for _ in steps]

    def network(x):
        for step, weight in zip(steps, weights):
            x = step(x, weight)
        return {"y": x}

    path = export(tmp_path / "model", network, weights, x=tf.TensorSpec([None, 4]))
    rows = random.normal(size=(150, 4)).astype(np.float32).tolist()
    expected = alone(network, rows)
    for batch_size in None, int(random.integers(2, 70)):
        found = scored(tfscore.load(path), rows, batch_size=batch_size)
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())
