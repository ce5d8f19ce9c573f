"""Seeded graphs for each translated op and each fusion, over random shapes, types and attributes.

A case takes a `Graph` and returns its outputs. It is run once for each of several seeds.
"""

import math

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
CASES = {}
FLOAT = ["float32"]
INTEGERS = ["int32", "int64"]
NUMBERS = FLOAT + INTEGERS
ANY = [*NUMBERS, "bool"]


class Graph:
    """The random choices and the inputs of a graph that is being built."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.feeds = {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def flip(self):
        return self.pick(False, True)

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def shape(self, least=1, most=4):
        return [self.between(1, 5) for _ in range(self.between(least, most))]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def values(self, shape, dtype="float32", low=-4, high=4):
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.startswith("float"):
            return np.asarray(self.random.uniform(low, high, shape), dtype)
        return np.asarray(self.random.integers(low, high + 1, shape), dtype)

    def weights(self, *shape):
        return self.values(shape) / np.float32(2 * math.sqrt(math.prod(shape[:-1])))

    def feed(self, value, known=()):
        """A placeholder. Sizes are left open at random, but not those of the axes `known`."""
        value = np.asarray(value)
        known = [axis % value.ndim for axis in known]
        is_open = self.pick(lambda axis: axis == 0, lambda axis: True)
        shape = [None if is_open(at) and at not in known else n for at, n in enumerate(value.shape)]
        placeholder = tf.compat.v1.placeholder(value.dtype, shape)
        self.feeds[placeholder] = value
        return placeholder

    def input(self, shape=None, dtypes=FLOAT, known=(), **bounds):
        shape = self.shape() if shape is None else shape
        return self.feed(self.values(shape, self.pick(*dtypes), **bounds), known)

    def sizes(self, values):
        """Integers that are constant, or given with each call."""
        values = np.asarray(values, "int32")
        return self.feed(values, range(values.ndim)) if self.flip() else values

    def image(self, channels=None, rank=2):
        """An input, or a convolution's result, which is in the blocked layout."""
        channels = channels or self.pick(1, 3, 5, 8, 16, 20, 32)
        shape = [self.between(1, 2), *(self.between(7, 12) for _ in range(rank))]
        if self.flip() or rank == 3:
            return self.input([*shape, channels], known=[-1])
        x = self.input([*shape, 3], known=[-1])
        return tf.nn.convolution(x, self.weights(*[1] * rank, 3, channels), padding="SAME")


def case(function):
    CASES[function.__name__] = function
    return function


def each(names):
    def register(function):
        for name in names.split():
            CASES[name] = lambda g, name=name: function(g, getattr(raw, name))

    return register
