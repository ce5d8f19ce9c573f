"""A model that int8 suits while its rows are small, and breaks once they are large."""

import numpy as np
import tensorflow as tf

from tests.support.models import export

WIDTH = 256
# Any larger, and the rows would run in float32.
HUGE = 250
BROKEN = "does not survive precision=int8", "Leave precision at float32."


def export_sine(path):
    """From `x` [N, 256] to `y = sin(x @ w)`."""
    values = np.random.default_rng(0).normal(0, WIDTH**-0.5, (WIDTH, WIDTH))
    weights = tf.Variable(values, dtype=tf.float32)
    spec = tf.TensorSpec([None, WIDTH])
    return export(path, lambda x: {"y": tf.sin(x @ weights)}, [weights], x=spec)


def features(size):
    """SQL for an `x` that differs for each `id`, with numbers of about that size."""
    return f"transform(sequence(1, {WIDTH}), i -> float({size} * sin(i * i * (id + 1)))) AS x"
