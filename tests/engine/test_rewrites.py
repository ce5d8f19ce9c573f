"""Results that depend on what an optimiser rewrites, against TensorFlow with Grappler on."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.engine.cases import Graph
from tests.engine.test_ops import is_ordinary

v1, math = tf.compat.v1, tf.math
WIDTH = 8
NUMBERS = [41.0, 3.0, 7.0, 0.1, 49.0, 255.0, -5.0, 1.0]
ORDINARY = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-9, -1e-9, 3e-5, 1e-30, 90.0, -435.0, 2.0**24]
EXTREME = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e20]


def number(g):
    """A scalar or a vector, in one of the forms that Grappler tells apart."""
    value = np.float32(g.pick(g.pick(*NUMBERS), g.random.choice(NUMBERS, WIDTH)))
    return g.pick(
        lambda: tf.constant(value),
        lambda: tf.constant(value) * 2.0,
        lambda: tf.Variable(value),
        lambda: tf.Variable(value) * 2.0,
        lambda: tf.Variable(value) / tf.sqrt(9.0),
        lambda: v1.placeholder_with_default(value, value.shape),
    )()


def literal(g):
    return g.pick(*NUMBERS)


# Every bit of these is determined.
EXACT = [
    lambda g, x, y: x / number(g),
    lambda g, x, y: x / number(g),
    lambda g, x, y: (x - number(g)) / number(g),
    lambda g, x, y: x * number(g),
    lambda g, x, y: x + number(g),
    lambda g, x, y: x / literal(g) * literal(g),
    lambda g, x, y: literal(g) - (x - literal(g)),
    lambda g, x, y: x + literal(g) - literal(g),
    lambda g, x, y: x // literal(g),
    lambda g, x, y: x ** g.pick(2, 3),
    lambda g, x, y: g.pick(tf.add, tf.subtract, tf.multiply, tf.maximum)(x, y),
    lambda g, x, y: math.divide_no_nan(x, y),
    lambda g, x, y: tf.where(~g.pick(tf.less, tf.greater_equal)(x, number(g)), y, 2.0),
    lambda g, x, y: tf.where(math.is_finite(x), x, 0.0),
    lambda g, x, y: x - tf.reduce_max(y, 1, keepdims=True),
]
# Grappler reorders chains of sums, and of products, by the names of their nodes. These end a chain.
BETWEEN = [tf.abs, tf.floor, tf.round, math.ceil, tf.nn.relu, lambda x: tf.minimum(x, 1e6)]
# These round, so they come last. Each has its absolute tolerance.
ROUNDED = [
    (lambda g, x, y: math.log(tf.nn.softmax(x)), 1e-6),
    (lambda g, x, y: math.log(1 + tf.abs(x)), 0),
    (lambda g, x, y: math.log(1 + tf.exp(tf.minimum(x, 30.0))), 1e-37),
    (lambda g, x, y: tf.exp(tf.minimum(x, 30.0)) - 1, 0),
    (lambda g, x, y: x / tf.sqrt(tf.abs(y) + 2), 0),
    (lambda g, x, y: (tf.abs(x) + 2) ** g.pick(0.5, -0.5, -1, 1.5), 0),
    (lambda g, x, y: tf.reduce_max(math.log(tf.abs(x) + 2), 1), 0),
    (lambda g, x, y: tf.argmax(tf.sqrt(x + 2), 1), 0),
    (lambda g, x, y: tf.sigmoid(x), 1e-37),
    (lambda g, x, y: g.pick(tf.tanh, tf.nn.softplus, tf.nn.elu, math.erf)(x), 1e-6),
    (lambda g, x, y: tf.abs(x) @ tf.Variable(np.abs(g.weights(WIDTH, 3))), 1e-37),
    (lambda g, x, y: tf.cast(tf.clip_by_value(x, -1e6, 1e6), tf.int32), 0),
    (lambda g, x, y: x, 0),
]


def edge_row(g, values):
    multiples = np.float32(g.random.choice(NUMBERS, WIDTH)) * g.values([WIDTH], "int32", -9, 30)
    is_edge = g.random.random(WIDTH) < g.pick(0.15, 0.5)
    return np.float32([np.where(is_edge, g.random.choice(values, WIDTH), multiples)])


def translate(translator, folder, x, outputs, rows):
    """Saves the default graph. Gives the stages, and each row's results from us and TensorFlow."""
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        outputs = [tf.identity(output) for output in outputs]
        expected = [session.run(outputs, {x: row}) for row in rows]
        v1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": outputs[0]})
    names, calls = [output.name for output in outputs], [[row] for row in rows]
    stages, found = translator.run(folder / "model", [x.name], names, calls, mustPay=False)
    assert [stage["engine"] for stage in stages] == ["onnxruntime"], stages
    return stages, found, expected


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.all) for seed in range(6, 80))]
)
def test_a_random_graph_equals_tensorflow_on_edge_values(seed, translator, tmp_path):
    g = Graph(seed)
    rows = [edge_row(g, ORDINARY + EXTREME * (at % 4 == 0)) for at in range(60)]
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, WIDTH])
        # Grappler trusts no placeholder's shape, and some of its rewrites need one.
        values = [tf.reshape(x, [-1, WIDTH])]
        for _ in range(g.between(2, 6)):
            step = g.pick(*EXACT)(g, g.pick(values[0], *values), g.pick(*values))
            values.append(g.pick(*BETWEEN)(step))
        heads = [g.pick(*ROUNDED) for _ in range(3)]
        outputs = [head(g, g.pick(*values), g.pick(*values)) for head, _ in heads]
        _, found, expected = translate(translator, tmp_path, x, [*outputs, *values[1:]], rows)
        declined = [{x: row} for row, ours in zip(rows, found) if isinstance(ours, str)]
        assert not any(is_ordinary(declined))

    tolerances = [(1e-5, absolute) for _, absolute in heads] + [(0, 0)] * len(values)
    assert len(declined) < len(rows)
    for row, ours, theirs in zip(rows, found, expected, strict=True):
        for at in range(0 if isinstance(ours, str) else len(theirs)):
            np.testing.assert_allclose(ours[at], theirs[at], *tolerances[at], err_msg=f"{at} {row}")


def test_each_rewrite_that_changes_a_result_is_followed(translator, tmp_path):
    g = Graph(0)
    rows = [edge_row(g, ORDINARY) for _ in range(20)] + [np.float32([NUMBERS])]
    with tf.Graph().as_default():
        fed = v1.placeholder(tf.float32, [None, WIDTH])
        x, numbers = tf.reshape(fed, [-1, WIDTH]), np.float32(NUMBERS)
        divisors = numbers, tf.Variable(numbers), v1.placeholder_with_default(numbers, [WIDTH])
        exact = [*(x / divisor for divisor in divisors), x / 255 * 7, 3 - (x - 0.1), x**3]
        missing = tf.where(x > 50, np.nan, x)
        exact += [~(missing < 3), tf.argmax(tf.sqrt(x), 1)]
        close = [math.log(tf.nn.softmax(x)), math.log(1 + tf.abs(x)), tf.exp(-tf.abs(x)) - 1]
        _, found, expected = translate(translator, tmp_path, fed, exact + close, rows)
    for ours, theirs in zip(found, expected, strict=True):
        assert not isinstance(ours, str), ours
        for at in range(len(theirs)):
            tolerances = (0, 0) if at < len(exact) else (1e-5, 1e-6 * (at == len(exact)))
            np.testing.assert_allclose(ours[at], theirs[at], *tolerances, err_msg=str(at))


def test_a_pad_of_zeros_wins_a_max_pool_of_negative_numbers(translator, tmp_path):
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, 4, 4, 4, 2])
        y = tf.nn.conv3d(x, np.ones([3, 3, 3, 2, 16], "float32"), [1] * 5, "SAME")
        y = tf.nn.max_pool3d(tf.pad(y, [[0, 0], *[[1, 1]] * 3, [0, 0]]), 3, 2, "VALID")
        rows = [-np.ones([1, 4, 4, 4, 2], "float32")]
        _, found, expected = translate(translator, tmp_path, x, [y], rows)
    np.testing.assert_array_equal(found, expected)


def test_dropout_that_a_constant_switches_off_leaves_no_op(translator, tmp_path):
    def floored(x, keep):
        return x / keep * tf.floor(keep + (tf.random.uniform(tf.shape(x)) * (1 - tf.zeros([])) + 0))

    def compared(x, rate):
        return x * (1 / (1 - rate)) * tf.cast(tf.random.uniform(tf.shape(x)) >= rate, tf.float32)

    g = Graph(0)
    with tf.Graph().as_default():
        y = x = v1.placeholder(tf.float32, [None, WIDTH])
        for fixed in tf.constant, lambda value: v1.placeholder_with_default(value, []):
            for dropout, value in (floored, 1.0), (compared, 0.0), (tf.nn.dropout, 0.0):
                y = dropout(y @ g.weights(WIDTH, WIDTH), fixed(value))
        stages, found, expected = translate(translator, tmp_path, x, [y], [g.values([3, WIDTH])])
    assert stages[0]["ops"] == {"Linear": 6}
    np.testing.assert_allclose(found, expected, atol=1e-5)


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) >> 10


@pytest.mark.all
@pytest.mark.parametrize("use", ["matmul", "transposed", "computed", "convolution"])
def test_a_weight_that_is_used_150_times_is_held_once(use, new_translator, tmp_path):
    g, peaks = Graph(0), []
    for uses in 2, 150:
        with tf.Graph().as_default():
            y = x = v1.placeholder(tf.float32, [None, 1000])
            weights = tf.Variable(g.weights(1000, 1000))
            for _ in range(uses):
                if use == "convolution":
                    y = tf.nn.conv2d(y[:, None, None], weights[None, None], 1, "SAME")[:, 0, 0]
                else:
                    operand = tf.transpose(weights) * 0.9 if use == "computed" else weights
                    y = tf.matmul(y, operand, transpose_b=use == "transposed")
                y = tf.tanh(y * 0.5)
            (tmp_path / str(uses)).mkdir()
            rows = [g.values([1, 1000])]
            _, found, expected = translate(new_translator, tmp_path / str(uses), x, [y], rows)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        peaks.append(peak_megabytes(new_translator.process))
    print(use, peaks)
    # A copy for each use would take 600.
    assert peaks[1] - peaks[0] < 100
